"""Capsule networks for Keras that classify images down a label tree."""

__version__ = "0.1.0"

from hdcaps_tf import callbacks, data, datasets, layers, losses, metrics, optimizers, plots, recipes
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.model import HDCapsNet, SoftmaxHeads
from hdcaps_tf.training import train
from hdcaps_tf.tree import LabelTree

__all__ = [
    "HDCapsNet",
    "LabelTree",
    "SoftmaxHeads",
    "TreeClassifier",
    "callbacks",
    "data",
    "datasets",
    "layers",
    "losses",
    "metrics",
    "optimizers",
    "plots",
    "recipes",
    "train",
]

"""Capsule networks for Keras that classify images down a label tree."""

__version__ = "0.1.0"

from hdcaps_tf import (
    answers,
    callbacks,
    data,
    datasets,
    layers,
    losses,
    metrics,
    optimizers,
    plots,
    recipes,
    workflow,
)
from hdcaps_tf.backbones import Backbone
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.model import HDCapsNet, SoftmaxHeads
from hdcaps_tf.training import train
from hdcaps_tf.tree import LabelTree

__all__ = [
    "Backbone",
    "HDCapsNet",
    "LabelTree",
    "SoftmaxHeads",
    "TreeClassifier",
    "answers",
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
    "workflow",
]

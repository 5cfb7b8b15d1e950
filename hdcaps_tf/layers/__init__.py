"""Capsule layers, and tuned stand-ins for Keras's convolution and batch normalisation."""

from hdcaps_tf.layers.capsules import CapsuleLength, PrimaryCapsules, SecondaryCapsules, SkipConnection
from hdcaps_tf.layers.convolution import TunedConv2D
from hdcaps_tf.layers.level_weights import LevelWeights
from hdcaps_tf.layers.normalization import FusedBatchNormalization
from hdcaps_tf.layers.scaling import PixelScaling
from hdcaps_tf.layers.squashing import squash

__all__ = [
    "CapsuleLength",
    "FusedBatchNormalization",
    "LevelWeights",
    "PixelScaling",
    "PrimaryCapsules",
    "SecondaryCapsules",
    "SkipConnection",
    "TunedConv2D",
    "squash",
]

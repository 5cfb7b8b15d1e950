"""The layers of LE-CapsNet and of its rivals. Each also works alone."""

from lecaps_tf.layers.cfc import CFC
from lecaps_tf.layers.class_capsules import ClassCapsules
from lecaps_tf.layers.decoders import ClassIndependentDecoder, DenseDecoder
from lecaps_tf.layers.dropout import CapsuleDropout
from lecaps_tf.layers.generator import PrimaryCapsuleGenerator
from lecaps_tf.layers.stem import Stem

__all__ = [
    "CFC",
    "CapsuleDropout",
    "ClassCapsules",
    "ClassIndependentDecoder",
    "DenseDecoder",
    "PrimaryCapsuleGenerator",
    "Stem",
]

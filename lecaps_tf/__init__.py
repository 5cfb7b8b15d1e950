"""LE-CapsNet: a light capsule network with three scales of features and a decoder shared by all classes."""

from lecaps_tf import layers, losses, plots, recipes
from lecaps_tf.classifier import ReconstructingClassifier
from lecaps_tf.model import LECapsNet

__all__ = ["LECapsNet", "ReconstructingClassifier", "layers", "losses", "plots", "recipes"]

"""Pictures of training and of predictions. Each function returns a Matplotlib figure, and shows nothing."""

from hdcaps_tf.plots.confidence import calibration, coverage
from hdcaps_tf.plots.curves import training_curves
from hdcaps_tf.plots.errors import confusion, tree_accuracy
from hdcaps_tf.plots.samples import couplings, predictions

__all__ = [
    "calibration",
    "confusion",
    "couplings",
    "coverage",
    "predictions",
    "training_curves",
    "tree_accuracy",
]

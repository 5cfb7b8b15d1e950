"""From a folder of images to a deployed model. Each step is one call, and one subcommand of `hdcaps`."""

from hdcaps_tf.workflow.evaluation import evaluate
from hdcaps_tf.workflow.exporting import export
from hdcaps_tf.workflow.models import load
from hdcaps_tf.workflow.prediction import predict
from hdcaps_tf.workflow.training import train

__all__ = ["evaluate", "export", "load", "predict", "train"]

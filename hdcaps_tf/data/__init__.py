"""Labelled images, and the pipeline that turns them into augmented batches."""

from hdcaps_tf.data.augment import mix, shift_images
from hdcaps_tf.data.files import FileSplit, read_images, read_labels
from hdcaps_tf.data.splits import Dataset, Split

__all__ = ["Dataset", "FileSplit", "Split", "mix", "read_images", "read_labels", "shift_images"]

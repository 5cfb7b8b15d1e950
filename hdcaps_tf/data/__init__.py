"""Labelled images, and the pipeline that turns them into augmented batches."""

from hdcaps_tf.data.augment import mix, shift_images
from hdcaps_tf.data.splits import Dataset, Split

__all__ = ["Dataset", "Split", "mix", "shift_images"]

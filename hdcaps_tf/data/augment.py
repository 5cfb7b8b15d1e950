"""Augmentation of whole batches in `keras.ops`. The caller draws the random numbers."""

from keras import ops

from hdcaps_tf.common import Tensor


def mix(values: Tensor, weights: Tensor) -> Tensor:
    """MixUp: blend each row of images or targets with the row before it, which gets `1 - weight`."""
    values = ops.cast(values, "float32")
    weights = ops.reshape(ops.cast(weights, "float32"), (-1,) + (1,) * (len(values.shape) - 1))
    partners = ops.concatenate([values[-1:], values[:-1]])
    return partners + weights * (values - partners)


def shift_images(images: Tensor, offsets: Tensor, mirror: Tensor = None) -> Tensor:
    """Move each image by its `(down, right)` offset in pixels: bilinear, with edge pixels repeated.

    Images for which `mirror` is true are then flipped left to right.
    """
    images, offsets = ops.cast(images, "float32"), ops.cast(offsets, "float32")
    _, height, width, _ = images.shape
    rows, columns = ops.arange(height, dtype="float32"), ops.arange(width, dtype="float32")
    if mirror is not None:
        columns = ops.where(ops.expand_dims(mirror, 1), width - 1 - columns, columns)
    images = ops.einsum("bih,bhwc->biwc", _interpolation(rows - offsets[:, :1], height), images)
    return ops.einsum("bjw,biwc->bijc", _interpolation(columns - offsets[:, 1:], width), images)


def _interpolation(positions: Tensor, size: int) -> Tensor:
    """For each of `positions`, the weight of each of `size` pixels."""
    distances = ops.expand_dims(ops.clip(positions, 0, size - 1), -1) - ops.arange(size, dtype="float32")
    return ops.relu(1 - ops.abs(distances))

"""Stock layers as the LE-CapsNet paper sets them up."""

from typing import Any

import keras

from hdcaps_tf.layers import FusedBatchNormalization, TunedConv2D, convolution


def uniform() -> keras.initializers.Initializer:
    """Uniform within `1 / sqrt(fan-in)` of zero."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


def conv(filters: int, size: int, stride: int, activation: str | None, dtype: Any) -> TunedConv2D:
    """An unpadded convolution."""
    options = {"kernel_initializer": uniform(), "data_format": "channels_last", "dtype": dtype}
    return TunedConv2D(filters, size, stride, activation=activation, **options)


def batch_norm(momentum: float, dtype: Any) -> FusedBatchNormalization:
    """Batch normalisation with PyTorch's epsilon."""
    return convolution.batch_norm(dtype, momentum=momentum, epsilon=1e-5)

"""Stock layers as the LE-CapsNet paper sets them up."""

from typing import Any

import keras

from hdcaps_tf.layers import FusedBatchNormalization, TunedConv2D

STEM_FILTERS, STEM_KERNEL = 256, 9


def uniform() -> keras.initializers.Initializer:
    """Uniform within `1 / sqrt(fan-in)` of zero."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


def conv(
    filters: int, size: int, stride: int, activation: str | None, dtype: Any, **kwargs: Any
) -> TunedConv2D:
    """An unpadded convolution."""
    options = {"kernel_initializer": uniform(), "data_format": "channels_last", "dtype": dtype, **kwargs}
    return TunedConv2D(filters, size, stride, activation=activation, **options)


def stem(dtype: Any) -> TunedConv2D:
    """The first layer of Sabour's CapsNet, which its successors keep."""
    return conv(STEM_FILTERS, STEM_KERNEL, 1, "relu", dtype, name="stem")


def batch_norm(momentum: float, dtype: Any) -> FusedBatchNormalization:
    """Batch normalisation with PyTorch's epsilon."""
    return FusedBatchNormalization(momentum=momentum, epsilon=1e-5, debias=True, dtype=dtype)

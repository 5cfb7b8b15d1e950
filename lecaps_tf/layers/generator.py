"""The primary capsule generator of LE-CapsNet."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from hdcaps_tf.common import Config, Shape, Tensor, serializable
from hdcaps_tf.layers.convolution import SharedTransform
from hdcaps_tf.optimizers import advise
from lecaps_tf.layers import blocks
from lecaps_tf.layers.cfc import CFC

_CAPSULE_DIMS = (4, 8, 12)


def _scales(dtype: Any) -> list[list[keras.layers.Layer]]:
    def ending(filters: int) -> list[keras.layers.Layer]:
        tanh = keras.layers.Activation("tanh", dtype=dtype)
        return [blocks.batch_norm(0.9, dtype), tanh, blocks.conv(filters, 3, 1, "relu", dtype)]

    padding = keras.layers.ZeroPadding2D(1, "channels_last", dtype=dtype)
    return [
        [blocks.conv(120, 9, 2, "relu", dtype)],
        [blocks.conv(16, 5, 2, None, dtype), *ending(240)],
        [padding, blocks.conv(32, 3, 2, "relu", dtype), blocks.conv(16, 3, 1, None, dtype), *ending(360)],
    ]


class ThreeScales(keras.layers.Layer):
    """The three scales of features of Xiang et al. (2018), from shallow to deep.

    Args:
        to_capsules: Makes the layer that ends a scale, given its capsule size and a `dtype`.
    """

    def __init__(self, to_capsules: Callable[..., keras.layers.Layer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        dtype = self.dtype_policy
        self.layers = [
            keras.Sequential([*layers, to_capsules(dim, dtype=dtype)], name=f"scale{i}")
            for i, (layers, dim) in enumerate(zip(_scales(dtype), _CAPSULE_DIMS, strict=True), start=1)
        ]

    def build(self, input_shape: Shape) -> None:
        for scale in self.layers:
            scale.build((None, *input_shape[1:]))
        advise(self.layers[0].layers[0].kernel, centred=True)

    def call(self, features: Tensor, training: bool = False) -> list[Tensor]:
        shared, outputs = SharedTransform(), []
        for scale in self.layers[:2]:
            first, *rest = scale.layers
            x = first(features, training=training, shared=shared)
            for layer in rest:
                x = layer(x, training=training)
            outputs.append(x)
        return [*outputs, self.layers[2](features, training=training)]


@serializable
class PrimaryCapsuleGenerator(ThreeScales):
    """Features at three scales, each turned into capsules by a `CFC` layer.

    The stem's feature map `(batch, height, width, channels)`, at least 9 pixels each way, becomes a list
    of three tensors `(batch, positions, dim)` with capsules of 4, 8 and 12 dimensions.

    Args:
        window: The window of the `CFC` layers.
    """

    def __init__(self, window: int = 1, **kwargs: Any) -> None:
        super().__init__(partial(CFC, window=window), **kwargs)
        self.window = window

    def build(self, input_shape: Shape) -> None:
        side = 7 + 2 * self.window
        if len(input_shape) != 4 or None in input_shape[1:] or min(input_shape[1:3]) < side:
            raise ValueError(
                "PrimaryCapsuleGenerator needs maps of a fixed shape (batch, height, width, channels), at "
                f"least {side} pixels each way. Received shape {tuple(input_shape)}."
            )
        super().build(input_shape)

    def get_config(self) -> Config:
        return {**super().get_config(), "window": self.window}

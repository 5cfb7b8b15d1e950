"""Decoders that draw an image from its class's capsule."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from hdcaps_tf.common import Config, Shape, Tensor, image_shape, serializable
from hdcaps_tf.optimizers import advise
from lecaps_tf.layers import blocks

_SEED_CHANNELS = 8
_FILTERS = (128, 64, 32, 16, 16, 16)
_KERNEL_SIZES = (3, 5, 5, 5, 5, 3, 3)
MIN_SIZE = 1 + sum(size - 1 for size in _KERNEL_SIZES)


class _Decoder(keras.layers.Layer):
    def __init__(self, shape: Shape, min_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.image_shape = image_shape(shape, min_size, "image_shape")

    def compute_output_spec(self, capsules: Tensor, training: bool = False) -> Tensor:
        return keras.KerasTensor((capsules.shape[0], *self.image_shape), "float32")

    def get_config(self) -> Config:
        return {**super().get_config(), "image_shape": self.image_shape}


@serializable
class ClassIndependentDecoder(_Decoder):
    """Draw an image from one capsule `(batch, dim)`, with the same weights whatever its class.

    A dense layer and batch normalisation make a small map, which seven transposed convolutions grow to
    the image; one ReLU ends it. It also takes `(batch, classes, dim)` with all capsules but one zeroed.
    It computes in float32.

    Args:
        image_shape: `(height, width, channels)`, at least 23 pixels each way.
    """

    def __init__(self, image_shape: Shape, **kwargs: Any) -> None:
        super().__init__(image_shape, MIN_SIZE, **{**kwargs, "dtype": "float32"})
        height, width, channels = self.image_shape
        self._seed_shape = (height - MIN_SIZE + 1, width - MIN_SIZE + 1, _SEED_CHANNELS)
        options = {"dtype": "float32", "data_format": "channels_last"}
        self.dense = _dense(math.prod(self._seed_shape), None, "float32")
        self.norm = blocks.batch_norm(0.2, "float32")
        self.convolutions = [
            keras.layers.Conv2DTranspose(filters, size, kernel_initializer=blocks.uniform(), **options)
            for filters, size in zip((*_FILTERS, channels), _KERNEL_SIZES, strict=True)
        ]

    def build(self, input_shape: Shape) -> None:
        self.dense.build((None, input_shape[-1]))
        self.norm.build((None, self.dense.units))
        for layer, channels in zip(self.convolutions, (_SEED_CHANNELS, *_FILTERS), strict=True):
            layer.build((None, None, None, channels))
        # Nothing normalises the convolutions, so the fast recipe's full steps would soon kill the ReLU.
        for variable in self.trainable_variables:
            advise(variable, orthogonal=False, adam_scale=0.25)

    def call(self, capsules: Tensor, training: bool = False) -> Tensor:
        capsule = ops.sum(capsules, axis=1) if len(capsules.shape) == 3 else capsules
        seed = ops.reshape(self.norm(self.dense(capsule), training=training), (-1, *self._seed_shape))
        # With no activation between them the convolutions are one, whose kernel is their response to an
        # impulse and whose bias is their response to zeros. Both are found once for the whole batch.
        response = ops.reshape(ops.eye(_SEED_CHANNELS), (_SEED_CHANNELS, 1, 1, _SEED_CHANNELS))
        # Two rows, since oneDNN on AVX2 has only slow reference code for a single image.
        bias = ops.zeros((2, *self._seed_shape))
        for layer in self.convolutions:
            response, bias = _spread(response, layer.kernel), _spread(bias, layer.kernel) + layer.bias
        return ops.relu(_superpose(seed, response) + bias[:1])


@serializable
class DenseDecoder(_Decoder):
    """The decoder of Sabour et al. (2017): dense layers of 512 and 1,024 units, then a sigmoid per pixel.

    It takes `(batch, classes, dim)` with all capsules but one zeroed, and gives float32 images.

    Args:
        image_shape: `(height, width, channels)`.
    """

    def __init__(self, image_shape: Shape, **kwargs: Any) -> None:
        super().__init__(image_shape, 1, **kwargs)
        sizes = [(512, "relu"), (1024, "relu"), (math.prod(self.image_shape), None)]
        self.stack = keras.Sequential([_dense(*size, self.dtype_policy) for size in sizes])

    def build(self, input_shape: Shape) -> None:
        self.stack.build((None, math.prod(input_shape[1:])))

    def call(self, capsules: Tensor, training: bool = False) -> Tensor:
        logits = self.stack(ops.reshape(capsules, (-1, math.prod(capsules.shape[1:]))))
        return ops.reshape(ops.sigmoid(ops.cast(logits, "float32")), (-1, *self.image_shape))


def _dense(units: int, activation: str | None, dtype: Any) -> keras.layers.Dense:
    return keras.layers.Dense(units, activation, kernel_initializer=blocks.uniform(), dtype=dtype)


def _spread(maps: Tensor, kernel: Tensor) -> Tensor:
    return ops.conv_transpose(maps, kernel, data_format="channels_last")


def _superpose(maps: Tensor, responses: Tensor) -> Tensor:
    """Sum a copy of its channel's response `(size, size, outputs)` at each pixel, weighted by that pixel.

    This is a transposed convolution, as matrix products: convolution kernels are slow at so large a size.
    """
    (_, height, width, channels), (_, size, _, outputs) = maps.shape, responses.shape
    rows, columns = (
        np.eye(side + size - 1, dtype="float32")[np.add.outer(range(side), range(size))]
        for side in (height, width)
    )
    placed = ops.reshape(ops.einsum("jbx,cabo->jcaxo", columns, responses), (width * channels, -1))
    strips = ops.matmul(ops.reshape(maps, (-1, width * channels)), placed)
    strips = ops.reshape(strips, (-1, height * size, columns.shape[-1] * outputs))
    images = ops.matmul(rows.reshape(height * size, -1).T, strips)
    return ops.reshape(images, (-1, rows.shape[-1], columns.shape[-1], outputs))

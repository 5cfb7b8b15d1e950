"""The first layer of Sabour's CapsNet, which its successors keep."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from hdcaps_tf.common import Config, Shape, Tensor, serializable
from hdcaps_tf.layers import TunedConv2D
from hdcaps_tf.optimizers import advise
from lecaps_tf.layers import blocks

_FILTERS, _SIZE = 256, 9
_OWN_ARGUMENTS = ("name", "trainable", "dtype")
_MAX_WHITENED_CHANNELS = 12
_PATCHES = 50_000
# Directions with less than this share of the pixels' variance are mostly noise, and are not raised further.
_DAMPING = 0.16


@serializable
class Stem(TunedConv2D):
    """A 9x9 convolution with 256 filters and ReLU, which can learn its kernel in whitened coordinates.

    Neighbouring pixels are so alike that a gradient step mostly changes a filter's response to brightness,
    and nothing here normalises that away. So the layer convolves with `whitening @ kernel`. The matrix is
    not trained, and is the identity until `whiten` is called. The layer remains one plain convolution.
    """

    # Those of `Conv2D` know only the kernel and the bias.
    save_own_variables = keras.layers.Layer.save_own_variables
    load_own_variables = keras.layers.Layer.load_own_variables

    def __init__(self, name: str = "stem", **kwargs: Any) -> None:
        options = {"kernel_initializer": blocks.uniform(), "data_format": "channels_last", **kwargs}
        super().__init__(_FILTERS, _SIZE, activation="relu", name=name, **options)
        self.whitening: keras.Variable | None = None

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] <= _MAX_WHITENED_CHANNELS:
            shape = (_SIZE**2 * input_shape[-1],) * 2
            self.whitening = self.add_weight(
                shape, "identity", trainable=False, autocast=False, name="whitening"
            )
        super().build(input_shape)
        advise(self.kernel, orthogonal=True)

    def whiten(self, pixels: np.ndarray) -> None:
        """Decorrelate the patches of these images, and give them a mean square of 1. Only one call acts."""
        if not self.built:
            self.build(pixels.shape)
        if self.whitening is None or not pixels.var():
            return
        values = self.whitening.shape[0]
        if not np.array_equal(self.whitening.numpy(), np.eye(values)):
            return
        windows = np.lib.stride_tricks.sliding_window_view(pixels, (_SIZE, _SIZE), axis=(1, 2))
        drawn = np.random.default_rng(0).integers(math.prod(windows.shape[:3]), size=_PATCHES)
        patches = windows[np.unravel_index(drawn, windows.shape[:3])].transpose(0, 2, 3, 1)
        patches = patches.reshape(_PATCHES, values).astype("float64")
        squares, directions = np.linalg.eigh(patches.T @ patches / _PATCHES)
        gains = 1 / (squares + _DAMPING * pixels.var())
        self.whitening.assign(directions * np.sqrt(gains / np.mean(gains * squares)) @ directions.T)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.whitening is not None:
            columns = ops.matmul(self.whitening, ops.cast(ops.reshape(kernel, (-1, _FILTERS)), "float32"))
            kernel = ops.cast(ops.reshape(columns, kernel.shape), kernel.dtype)
        return super().convolution_op(inputs, kernel)

    def get_config(self) -> Config:
        return {key: value for key, value in super().get_config().items() if key in _OWN_ARGUMENTS}

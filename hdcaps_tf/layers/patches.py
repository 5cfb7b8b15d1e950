"""A convolution as one matrix product with the patch under each of the kernel's positions."""

import math
from dataclasses import dataclass

import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from hdcaps_tf.common import Tensor


@dataclass(frozen=True)
class Patches:
    """The patch form of one convolution. It saves no products, but avoids oneDNN's slow cases."""

    taps: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    padding: int = 0

    def spectrum(self, kernel: Tensor) -> Tensor:
        """A kernel `(height, width, inputs, filters)` as a matrix with one column per filter."""
        return ops.reshape(kernel, (-1, kernel.shape[-1]))

    def convolve(self, images: Tensor, spectrum: Tensor) -> Tensor:
        """Convolve channels-last images with the kernel whose matrix is given."""
        x = ops.pad(images, ((0, 0), *[(self.padding, self.padding)] * 2, (0, 0)))
        _, height, width, channels = x.shape
        windows = sliding_window_view(np.arange(height * width).reshape(height, width), self.taps)
        pixels = windows[:: self.strides[0], :: self.strides[1]]
        # Along the first axis, the gradient of `take` adds whole rows.
        x = ops.take(
            ops.reshape(ops.transpose(x, (1, 2, 0, 3)), (height * width, -1)), pixels.ravel(), axis=0
        )
        x = ops.reshape(x, (math.prod(pixels.shape[:2]), math.prod(self.taps), -1, channels))
        y = ops.matmul(ops.reshape(ops.transpose(x, (2, 0, 1, 3)), (-1, spectrum.shape[0])), spectrum)
        return ops.reshape(y, (-1, *pixels.shape[:2], spectrum.shape[-1]))

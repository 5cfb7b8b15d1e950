"""A 3x3 "same" convolution of a small map, computed in the Fourier domain with real matrix products.

With one row and one column of zeros added, the convolution is circular, so it is one product over the
channels per frequency. Conjugate frequencies are computed once, and a complex product takes three real
ones. An 8x8 map then needs 121 products over the channels instead of 576, and a 3x3 map 22 instead of 81.
The transform is close to orthogonal, which keeps it usable in bfloat16.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from keras import ops

from hdcaps_tf.common import Tensor
from hdcaps_tf.layers.winograd import transform_taps


class Transforms(NamedTuple):
    """Matrices with one row per real product, and one column per pixel or kernel tap."""

    image: np.ndarray
    kernel: np.ndarray
    result: np.ndarray


@cache
def transforms(height: int, width: int) -> Transforms:
    """The transforms for a map of this size."""
    periods = np.array([height + 1, width + 1])
    pixels = np.indices((height, width)).reshape(2, -1)
    taps = np.indices((3, 3)).reshape(2, -1) - 1
    rows = []
    for frequency in np.ndindex(*periods):
        conjugate = tuple(-np.array(frequency) % periods)
        angles = 2j * np.pi * np.array(frequency) / periods
        x, k = np.exp(-angles @ pixels), np.exp(angles @ taps)
        y = x.conj() / periods.prod()
        if frequency == conjugate:
            rows.append((x.real, k.real, y.real))
        elif frequency < conjugate:
            # (a + ib)(c + id) = ac - bd + i((a + b)(c + d) - ac - bd); the conjugate doubles the real part.
            rows.append((x.real, k.real, 2 * (y.imag + y.real)))
            rows.append((x.imag, k.imag, 2 * (y.imag - y.real)))
            rows.append((x.real + x.imag, k.real + k.imag, -2 * y.imag))
    # Rounding turns what is zero in exact arithmetic into zero.
    return Transforms(*(np.array(part).round(12).astype("float32") for part in zip(*rows, strict=True)))


@dataclass(frozen=True)
class Fourier:
    """The Fourier form of one convolution. A `transposed` spectrum is `(products, filters, inputs)`."""

    height: int
    width: int
    transposed: bool = False
    rows_per_image: ClassVar[int] = 1

    @property
    def products(self) -> int:
        """The number of matrices in a kernel's spectrum."""
        return len(transforms(self.height, self.width).kernel)

    def spectrum(self, kernel: Tensor) -> Tensor:
        """Transform a kernel `(3, 3, inputs, filters)` to `(products, inputs, filters)`."""
        kernel = ops.transpose(kernel, (0, 1, 3, 2)) if self.transposed else kernel
        return transform_taps(transforms(self.height, self.width).kernel, kernel)

    def convolve(self, images: Tensor, spectrum: Tensor) -> Tensor:
        """Convolve channels-last images with the kernel whose spectrum is given."""
        _, height, width, channels = images.shape
        count, filters = spectrum.shape[0], spectrum.shape[1 if self.transposed else 2]
        matrices = transforms(height, width)
        x = ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (height * width, -1))
        x = ops.reshape(ops.matmul(ops.cast(matrices.image, x.dtype), x), (count, -1, channels))
        y = ops.matmul(spectrum, ops.transpose(x, (0, 2, 1))) if self.transposed else ops.matmul(x, spectrum)
        y = ops.matmul(ops.cast(matrices.result.T, y.dtype), ops.reshape(y, (count, -1)))
        if self.transposed:
            return ops.transpose(ops.reshape(y, (height, width, filters, -1)), (3, 0, 1, 2))
        return ops.transpose(ops.reshape(y, (height, width, -1, filters)), (2, 0, 1, 3))

"""A convolution by Winograd's method (Lavin and Gray 2016), with matrix products alone.

A row of `m` outputs of a kernel with `r` taps takes `m + r - 1` products. So a tile of 8x8 pixels under a
3x3 kernel needs 100 products over the channels instead of 576. A stride of `s` is the sum of `s` such
convolutions, each over every `s`-th pixel and tap. The transforms magnify rounding errors, so they run in
float32 whatever the images' dtype.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from keras import ops

from hdcaps_tf.common import Tensor

# Each further point in a tile costs about a bit of precision.
_MAX_TILE, _MAX_POINTS = 9, 12


class Axis(NamedTuple):
    """A convolution along one axis of `size` pixels, with `padding` zeros at each end."""

    size: int
    taps: int = 3
    stride: int = 1
    padding: int = 1

    @property
    def outputs(self) -> int:
        """The number of pixels in the result."""
        return (self.size + 2 * self.padding - self.taps) // self.stride + 1

    @property
    def tiles(self) -> int:
        """The number of tiles that they are computed in."""
        return math.ceil(self.outputs / min(_MAX_TILE, _MAX_POINTS + 1 - math.ceil(self.taps / self.stride)))


class Transforms(NamedTuple):
    """The matrices for one axis.

    Attributes:
        image: `(points * tiles, size)`. It also cuts the overlapping tiles and pads them.
        kernel: `(points, taps)`.
        result: `(tile, points)`.
    """

    image: np.ndarray
    kernel: np.ndarray
    result: np.ndarray


@cache
def transforms(axis: Axis) -> Transforms:
    """The transforms for an axis."""
    if axis == Axis(3):
        return _three_pixels()
    phases = (_phase(axis, first) for first in range(min(axis.stride, axis.taps)))
    image, kernel, result = map(np.concatenate, zip(*phases, strict=True))
    # Rounding turns what is zero in exact arithmetic into zero.
    return Transforms(*(m.round(12).astype("float32") for m in (image, kernel, result.T)))


def _three_pixels() -> Transforms:
    """Four products in place of five, which the zeros of the padding allow for three pixels.

    That is the size of the trunk's last map, and so of its widest layers, on 28-pixel images.
    """
    s = math.sqrt(0.5)
    image = [[0.5, 1, 0.5], [0.5, -1, 0.5], [s, 1, -s], [s, -1, -s]]
    kernel = [[0.5, 1, 0.5], [-0.5, 1, -0.5], [-s, 1, s], [s, 1, -s]]
    result = [[0.5, 0.5, s / 2, s / 2], [1, -1, -0.5, 0.5], [0.5, 0.5, -s / 2, -s / 2]]
    return Transforms(*(np.array(matrix, "float32") for matrix in (image, kernel, result)))


def _phase(axis: Axis, first: int) -> tuple[np.ndarray, ...]:
    """The rows of the three transforms that serve the taps `first`, `first + stride` and so on."""
    taps, tile = np.eye(axis.taps)[first :: axis.stride], math.ceil(axis.outputs / axis.tiles)
    points = tile + len(taps) - 1
    # Polynomials in (cos, sin) at evenly spaced angles interpolate far more stably than at whole numbers.
    angles = np.pi * np.arange(points)[:, None] / points

    def values(terms: int) -> np.ndarray:
        return np.cos(angles) ** np.arange(terms)[::-1] * np.sin(angles) ** np.arange(terms)

    pixels = axis.stride * (np.arange(points)[:, None] + tile * np.arange(axis.tiles)) + first - axis.padding
    windows = (pixels[..., None] == np.arange(axis.size)).reshape(points, -1)
    image = np.linalg.solve(values(points).T, windows).reshape(-1, axis.size)
    return image, values(len(taps)) @ taps, values(tile)


@dataclass(frozen=True)
class Winograd:
    """The Winograd form of one convolution."""

    rows: Axis
    columns: Axis

    @property
    def products(self) -> int:
        """The number of matrices in a kernel's spectrum."""
        return len(transforms(self.rows).kernel) * len(transforms(self.columns).kernel)

    @property
    def rows_per_image(self) -> int:
        """Each matrix of a spectrum meets one row of tiles from every image."""
        return self.columns.tiles

    def spectrum(self, kernel: Tensor) -> Tensor:
        """Transform a kernel `(height, width, inputs, filters)` to `(products, inputs, filters)`."""
        down, across = transforms(self.rows).kernel, transforms(self.columns).kernel
        kernel = ops.cast(kernel, "float32")
        if kernel.shape[:2] == (3, 3):
            # With so few taps, one pass over memory beats the fewer products of two.
            return transform_taps(np.kron(down, across), kernel)
        half = ops.reshape(transform_taps(down, kernel), (len(down), self.columns.taps, -1))
        return ops.reshape(ops.matmul(across, half), (-1, *kernel.shape[2:]))

    def convolve(self, images: Tensor, spectrum: Tensor) -> Tensor:
        """Convolve channels-last images with the kernel whose spectrum is given."""
        return ops.cast(self.multiply(self.transform(images), spectrum), images.dtype)

    def transform(self, images: Tensor) -> Tensor:
        """The first half of `convolve`, which does not depend on the kernel."""
        _, height, width, channels = images.shape
        rows, columns = transforms(self.rows), transforms(self.columns)
        x = ops.cast(ops.transpose(images, (1, 2, 0, 3)), "float32")
        x = ops.matmul(rows.image, ops.reshape(x, (height, -1)))
        x = ops.matmul(columns.image, ops.reshape(x, (len(rows.image), width, -1)))
        return ops.reshape(x, (len(rows.kernel), self.rows.tiles, len(columns.kernel), -1, channels))

    def multiply(self, transformed: Tensor, spectrum: Tensor) -> Tensor:
        """The second half of `convolve`. The result is float32."""
        rows, columns, filters = transforms(self.rows), transforms(self.columns), spectrum.shape[-1]
        (m, p), (n, q) = rows.result.shape, columns.result.shape
        down, across = self.rows.tiles, self.columns.tiles
        y = ops.matmul(transformed, ops.reshape(spectrum, (p, 1, q, *spectrum.shape[1:])))
        y = ops.matmul(rows.result, ops.reshape(y, (p, -1)))
        y = ops.matmul(columns.result, ops.reshape(y, (m * down, q, -1)))
        y = ops.transpose(ops.reshape(y, (m, down, n, across, -1, filters)), (4, 1, 0, 3, 2, 5))
        y = ops.reshape(y, (-1, down * m, across * n, filters))
        size = (self.rows.outputs, self.columns.outputs)
        # In TensorFlow the gradient of `y[:, :h, :w]` is far slower than that of this slice.
        return y if (down * m, across * n) == size else ops.slice(y, (0, 0, 0, 0), (-1, *size, filters))

    def transforms_like(self, other: Winograd) -> bool:
        """Whether `transform` gives the same in both forms, as for 9x9 and 5x5 kernels of stride 2."""
        pairs = (self.rows, other.rows), (self.columns, other.columns)
        return all(
            a.tiles == b.tiles and np.array_equal(transforms(a).image, transforms(b).image) for a, b in pairs
        )


def transform_taps(matrix: np.ndarray, kernel: Tensor) -> Tensor:
    """Apply a matrix `(products, taps)` to the leading axes of a convolution's kernel."""
    taps = ops.reshape(kernel, (matrix.shape[1], -1))
    return ops.reshape(ops.matmul(ops.cast(matrix, kernel.dtype), taps), (-1, *kernel.shape[2:]))

"""A 3x3 "same" convolution by Winograd's method (Lavin and Gray 2016), with matrix products alone.

A row of `m` outputs takes `m + 2` products, so a tile of 8x8 pixels needs 100 products over the channels
instead of 576. The transforms magnify rounding errors, which rules out half precision.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from keras import ops

from hdcaps_tf.common import Tensor

_MAX_TILE = 8


class Transforms(NamedTuple):
    """The matrices for one axis of a map.

    Attributes:
        image: `(points * tiles, size)`. It also cuts the overlapping tiles and pads them.
        kernel: `(points, 3)`.
        result: `(tile, points)`.
    """

    image: np.ndarray
    kernel: np.ndarray
    result: np.ndarray


def tiles(size: int) -> int:
    """The number of tiles along an axis of this many pixels."""
    return math.ceil(size / _MAX_TILE)


@cache
def transforms(size: int) -> Transforms:
    """The transforms for an axis of this many pixels."""
    count = tiles(size)
    tile = math.ceil(size / count)
    points = tile + 2
    # Polynomials in (cos, sin) at evenly spaced angles interpolate far more stably than at whole numbers.
    angles = np.pi * np.arange(points)[:, None] / points

    def values(terms: int) -> np.ndarray:
        return np.cos(angles) ** np.arange(terms)[::-1] * np.sin(angles) ** np.arange(terms)

    windows = np.eye(count * tile + 2, size, k=-1)[np.arange(points)[:, None] + tile * np.arange(count)]
    image = np.linalg.solve(values(points).T, windows.reshape(points, -1)).reshape(-1, size)
    # Rounding turns what is zero in exact arithmetic into zero.
    return Transforms(*(m.round(12).astype("float32") for m in (image, values(3), values(tile).T)))


def products(height: int, width: int) -> int:
    """The number of matrices in a kernel's spectrum."""
    return len(transforms(height).kernel) * len(transforms(width).kernel)


def kernel_spectrum(kernel: Tensor, height: int, width: int) -> Tensor:
    """Transform a kernel `(3, 3, inputs, filters)` to `(products, inputs, filters)`."""
    matrix = np.kron(transforms(height).kernel, transforms(width).kernel)
    return ops.reshape(ops.matmul(matrix, ops.reshape(kernel, (9, -1))), (-1, *kernel.shape[2:]))


def convolve(images: Tensor, spectrum: Tensor) -> Tensor:
    """Convolve channels-last images with the kernel whose `kernel_spectrum` is given."""
    _, height, width, channels = images.shape
    rows, columns, filters = transforms(height), transforms(width), spectrum.shape[-1]
    (m, p), (n, q) = rows.result.shape, columns.result.shape
    down, across = tiles(height), tiles(width)
    x = ops.matmul(rows.image, ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (height, -1)))
    x = ops.matmul(columns.image, ops.reshape(x, (p * down, width, -1)))
    y = ops.matmul(
        ops.reshape(x, (p, down, q, -1, channels)), ops.reshape(spectrum, (p, 1, q, channels, filters))
    )
    y = ops.matmul(rows.result, ops.reshape(y, (p, -1)))
    y = ops.matmul(columns.result, ops.reshape(y, (m * down, q, -1)))
    y = ops.transpose(ops.reshape(y, (m, down, n, across, -1, filters)), (4, 1, 0, 3, 2, 5))
    y = ops.reshape(y, (-1, down * m, across * n, filters))
    return y if (down * m, across * n) == (height, width) else y[:, :height, :width]

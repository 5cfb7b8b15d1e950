"""The length of a capsule, and the non-linearity that keeps it below 1."""

import keras
from keras import ops

from hdcaps_tf.common import Tensor

EPSILON = 1e-7


def squash(vectors: Tensor, axis: int = -1) -> Tensor:
    """Shrink vectors to a length below 1: `q / (1 + q) * s / sqrt(q + 1e-7)` with `q = |s|^2`.

    The result has the shape and dtype of `vectors`.
    """
    vectors = ops.convert_to_tensor(vectors)
    wide = _widen(vectors)
    squared = ops.sum(ops.square(wide), axis=axis, keepdims=True)
    squashed = wide * (squared / (1 + squared) * ops.rsqrt(squared + EPSILON))
    return ops.cast(squashed, vectors.dtype) if keras.backend.is_float_dtype(vectors.dtype) else squashed


def length(vectors: Tensor) -> Tensor:
    """`sqrt(|s|^2 + 1e-7)` over the last axis, in at least float32."""
    return ops.sqrt(ops.sum(ops.square(_widen(vectors)), axis=-1) + EPSILON)


def _widen(vectors: Tensor) -> Tensor:
    # In float16 a squared length overflows above 256 and the epsilon all but vanishes.
    return ops.cast(vectors, keras.backend.result_type(vectors.dtype, "float32"))

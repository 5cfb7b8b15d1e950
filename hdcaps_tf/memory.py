"""Estimates of a model's memory, so that one that cannot fit is refused before it allocates."""

import math
from contextlib import suppress
from pathlib import Path

import keras
import psutil

from hdcaps_tf import device
from hdcaps_tf.common import layers_within

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# An initialiser holds three float32 copies. Training holds the weight, its gradient, Adam's two moments
# and a copy in the form that the layer multiplies by.
_BYTES_TO_BUILD, _BYTES_TO_TRAIN = 12, 20
_SMALLER_MODEL = (
    "Use smaller images or `pooled=True`, fewer or narrower levels, or softmax heads "
    "(`hd.SoftmaxHeads`, --head softmax), which do not grow with the product of two levels' sizes."
)


def total() -> int:
    """The bytes of memory of this machine, or of the container that the process runs in."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text(encoding="ascii")))
    return min(limits)


def bytes_per_image(model: keras.Model) -> int:
    """What one image adds to a training step: each layer's output, and its `working_values`."""
    values = 0
    for layer in layers_within(model):
        with suppress(AttributeError):  # A layer inside another's `call` has no symbolic output.
            outputs = keras.tree.flatten(layer.output)
            values += sum(math.prod(size or 1 for size in output.shape[1:]) for output in outputs)
        values += getattr(layer, "working_values", 0)
    return 4 * max(values, 1)


def require_room_to_build(weights: int) -> None:
    """Raise if this many weights cannot even be made."""
    _require(_BYTES_TO_BUILD * weights, f"Building capsule matrices of {weights:,} weights", _SMALLER_MODEL)


def require_room_to_train(model: keras.Model, batch_size: int) -> None:
    """Raise if a step cannot fit in main memory. A GPU reports its own limit with an error."""
    if device.on_cpu():
        weights = sum(math.prod(variable.shape) for variable in model.trainable_variables)
        _require(_BYTES_TO_TRAIN * weights, f"Training {weights:,} weights", _SMALLER_MODEL)
        needed = _BYTES_TO_TRAIN * weights + batch_size * bytes_per_image(model)
        _require(
            needed, f"Training on {batch_size} images at a time", "Use a smaller batch or smaller images."
        )


def _require(needed: int, what: str, fix: str) -> None:
    if needed > (limit := total()):
        raise MemoryError(
            f"{what} needs about {needed / 1e9:,.1f} GB, and this machine has {limit / 1e9:.1f} GB. {fix}"
        )

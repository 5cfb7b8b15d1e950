"""Type names, registration and argument checks that the whole package shares."""

import importlib
import math
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import keras
import numpy as np

type Tensor = Any
"""A tensor of the active Keras backend, or anything that converts to one."""

type Shape = tuple[Any, ...]
type Config = dict[str, Any]


def serializable[T](cls: type[T]) -> type[T]:
    """Register a class so that `keras.saving.load_model` finds it."""
    return keras.saving.register_keras_serializable(package="hdcaps_tf")(cls)


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which does not import ({error}). "
            f"In the project's folder, run: pip install '.[{extra}]'"
        ) from error


def require_known_version(what: object, version: int, newest: int) -> None:
    """Raise if a stored thing has a format that this release does not know yet."""
    if version > newest:
        raise ValueError(
            f"{what} has format version {version}, and this hdcaps-tf reads up to {newest}. "
            "Upgrade hdcaps-tf to open it."
        )


def layers_within(layer: keras.layers.Layer) -> Iterator[keras.layers.Layer]:
    """The `layers` of a model or layer, and theirs in turn."""
    for inner in getattr(layer, "layers", ()):
        yield inner
        yield from layers_within(inner)


def positive_int(name: str, value: Any) -> int:
    """Return the argument `name` as an int, or raise if it is not a whole number from 1 up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a whole number of at least 1. Received: {value!r}")
    return int(value)


def positive(name: str, value: Any) -> float:
    """Return the argument `name` as a float, or raise if it is not a finite number above 0."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"`{name}` must be a number above 0. Received: {value!r}")
    return float(value)


def from_zero(name: str, value: Any, below: float = math.inf) -> float:
    """Return the argument `name` as a float, or raise if it is not a number from 0 up to `below`."""
    if not (isinstance(value, Real) and 0 <= float(value) < below):
        limit = f" and below {below}" if below < math.inf else ""
        raise ValueError(f"`{name}` must be a number of at least 0{limit}. Received: {value!r}")
    return float(value)


def look_up[T](kind: str, name: str, choices: Mapping[str, T]) -> T:
    """Return `choices[name]`, or raise an error that lists the valid names."""
    if name not in choices:
        raise ValueError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


def image_shape(shape: Any, min_size: int, name: str = "input_shape") -> Shape:
    """Return the argument `name` as `(height, width, channels)`, or raise if it is none or too small."""
    if np.shape(shape) != (3,) or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise ValueError(
            f"`{name}` must be (height, width, channels), such as (28, 28, 1). Received: {shape!r}"
        )
    if min(shape[:2]) < min_size:
        raise ValueError(
            f"Images of {shape[0]}x{shape[1]} pixels are too small: this model needs at least "
            f"{min_size}x{min_size}. Resize or pad them, and put the channels last."
        )
    return tuple(map(int, shape))

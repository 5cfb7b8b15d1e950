"""Type names, registration and argument checks that the whole package shares."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import keras

Tensor: TypeAlias = Any
"""A tensor of the active Keras backend, or anything that converts to one."""

Shape: TypeAlias = tuple[Any, ...]
Config: TypeAlias = dict[str, Any]

T = TypeVar("T")


def serializable(cls: type[T]) -> type[T]:
    """Register a class so that `keras.saving.load_model` finds it."""
    return keras.saving.register_keras_serializable(package="hdcaps_tf")(cls)


def positive_int(name: str, value: Any) -> int:
    """Return the argument `name` as an int, or raise if it is not a whole number from 1 up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a whole number of at least 1. Received: {value!r}")
    return int(value)


def look_up(kind: str, name: str, choices: Mapping[str, T]) -> T:
    """Return `choices[name]`, or raise an error that lists the valid names."""
    if name not in choices:
        raise ValueError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]

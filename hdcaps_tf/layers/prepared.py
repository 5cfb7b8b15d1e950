"""Weights in the form that a layer multiplies by, worked out once for a whole `predict` call.

Casting, transposing or transforming a kernel can cost more than applying it to a batch. A layer that
does such work offers it as `prepare`, and finds the result in `prepared(layer)` while the model predicts.
In bfloat16 a prepared kernel is a product's left operand, because oneDNN repacks the right one each time.
Nothing is kept between calls, so nothing can go stale.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import keras

from hdcaps_tf.common import Tensor, layers_within

_in_use: ContextVar[Mapping[str, Tensor] | None] = ContextVar("prepared_weights", default=None)


def prepare_all(model: keras.Model, reused: bool, batch_size: int | None = None) -> dict[str, Tensor]:
    """Call `prepare` on the model's layers. `reused` says whether more than one batch will follow."""
    layers = (layer for layer in layers_within(model) if hasattr(layer, "prepare"))
    weights = {_key(layer): layer.prepare(reused, batch_size) for layer in layers}
    return {key: tensor for key, tensor in weights.items() if tensor is not None}


@contextmanager
def using(weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Hand the result of `prepare_all` to the layers that are called inside the block."""
    token = _in_use.set(weights)
    try:
        yield
    finally:
        _in_use.reset(token)


def prepared(layer: keras.layers.Layer) -> Tensor | None:
    """What the layer's `prepare` returned, or `None` outside `using`."""
    return (_in_use.get() or {}).get(_key(layer))


def _key(layer: keras.layers.Layer) -> str:
    return f"layer_{id(layer)}"

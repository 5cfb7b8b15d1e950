"""What capsule networks with a decoder share, whatever the depth of their tree."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

import hdcaps_tf as hd
from hdcaps_tf import targets
from hdcaps_tf.common import Config, Shape, Tensor, from_zero
from hdcaps_tf.layers.squashing import length


class DecodingClassifier(hd.TreeClassifier):
    """The base of models that score classes by capsule lengths, and in training redraw the image.

    The decoder is no part of the path from images to scores, so `predict` never runs it. `compute_loss`
    does, and adds its summed squared error on the scaled pixels, times `reconstruction_weight`, to whatever
    loss was compiled.

    A subclass calls `super().__init__` with a function `encoder` and the class of a decoder. The function
    takes scaled pixels and a dtype policy, and returns each level's class capsules. The decoder gets those,
    one argument a level, each with all capsules but one zeroed.
    """

    def __init__(
        self,
        tree: hd.LabelTree | Config,
        input_shape: Shape,
        encoder: Callable[[Tensor, str], Sequence[Tensor]],
        decoder: type[keras.layers.Layer],
        min_size: int,
        reconstruction_weight: float,
        **kwargs: Any,
    ) -> None:
        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            levels = enumerate(encoder(pixels, dtype), start=1)
            return [_KeepingLength(name=f"lengths{level}")(capsules) for level, capsules in levels]

        super().__init__(tree, input_shape, network, min_size, **kwargs)
        self.reconstruction_weight = from_zero("reconstruction_weight", reconstruction_weight)
        self.decoder = decoder(self.input_shape[1:], dtype=self.policy, name="decoder")
        self.decoder(*(layer.input for layer in self._lengths()))
        self.decoder.trainable = self.trainable

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """The layers from images to scores, then the decoder."""
        return [*super().layers, *([self.decoder] if hasattr(self, "decoder") else [])]

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled loss plus the decoder's. `y_pred` must come from the model's latest call, on `x`."""
        if not self._lengths()[0].kept:
            self(x, training=training)
        labels = targets.level_ids(self.tree, y) if training else [None] * self.tree.depth
        chosen = (keep_one(layer.kept.pop(), ids) for layer, ids in zip(self._lengths(), labels, strict=True))
        images = ops.reshape(ops.cast(x, "float32"), (-1, *self.input_shape[1:]))
        pixels = (images - self.scaling.offset) / self.scaling.divisor
        error = _SummedSquares()(pixels, self.decoder(*chosen, training=training), sample_weight)
        error = self.reconstruction_weight * self._over_global_batch(error, images)
        return super().compute_loss(x, y, y_pred, sample_weight, training) + error

    def get_config(self) -> Config:
        return {**super().get_config(), "reconstruction_weight": self.reconstruction_weight}

    def _lengths(self) -> list[_KeepingLength]:
        return [self.get_layer(f"lengths{level}") for level in range(1, self.tree.depth + 1)]


def keep_one(capsules: Tensor, labels: Tensor) -> Tensor:
    """Zero all but each sample's labelled capsule; all but the longest where the label is -1 or `None`."""
    chosen = ops.argmax(length(capsules), axis=-1)
    if labels is not None:
        chosen = ops.where(labels < 0, chosen, ops.cast(labels, "int32"))
    return ops.expand_dims(ops.one_hot(chosen, capsules.shape[1]), -1) * capsules


class _KeepingLength(hd.layers.CapsuleLength):
    """Keeps the capsules of its latest call, since Keras hands `compute_loss` only the model's output."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Keras and TensorFlow would track a list as state to save.
        self.kept: deque[Tensor] = deque(maxlen=1)

    def call(self, capsules: Tensor) -> Tensor:
        self.kept.append(capsules)
        return super().call(capsules)


class _SummedSquares(keras.losses.Loss):
    def __init__(self) -> None:
        super().__init__(dtype="float32", name="reconstruction")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.sum(ops.square(y_true - y_pred), axis=(1, 2, 3))

"""What flat capsule networks with a decoder share."""

from collections import deque
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

import hdcaps_tf as hd
from hdcaps_tf import targets
from hdcaps_tf.common import Config, Shape, Tensor, from_zero
from hdcaps_tf.data import feed
from hdcaps_tf.layers.squashing import length
from hdcaps_tf.tree import as_tree
from lecaps_tf.recipes import PaperRecipe


class ReconstructingClassifier(hd.TreeClassifier):
    """The base of models that score classes by capsule lengths, and in training redraw the image from one.

    The decoder is no part of the path from images to scores, so `predict` never runs it. `compute_loss`
    does, and adds its summed squared error, times `reconstruction_weight`, to whatever loss was compiled.

    A subclass calls `super().__init__` with a function `encoder` and the class of a decoder. The function
    takes pixels in 0..1, the number of classes and a dtype policy, and returns the class capsules.
    """

    paper_recipe = PaperRecipe()

    def __init__(
        self,
        tree: int | hd.LabelTree | Config,
        input_shape: Shape,
        encoder: Callable[[Tensor, int, str], Tensor],
        decoder: type[keras.layers.Layer],
        min_size: int,
        reconstruction_weight: float = 0.0005,
        **kwargs: Any,
    ) -> None:
        tree = as_tree(tree) if isinstance(tree, hd.LabelTree | dict) else hd.LabelTree.flat(tree)
        if tree.depth > 1:
            raise ValueError(
                f"{type(self).__name__} classifies into one level, and this tree has {tree.depth}. Pass "
                "`tree.num_leaves`, or the tree of `data.flat()`; or use `hd.HDCapsNet`."
            )
        classes = tree.num_leaves

        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            return [_KeepingLength(name="lengths")(encoder(pixels, classes, dtype))]

        super().__init__(tree, input_shape, network, min_size, "unit", **kwargs)
        self.reconstruction_weight = from_zero("reconstruction_weight", reconstruction_weight)
        self.decoder = decoder(self.input_shape[1:], dtype=self.policy, name="decoder")
        self.decoder(self.get_layer("lengths").input)
        self.decoder.trainable = self.trainable

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """The layers from images to scores, then the decoder."""
        return [*super().layers, *([self.decoder] if hasattr(self, "decoder") else [])]

    def default_loss(self) -> keras.losses.Loss:
        return hd.losses.MarginLoss()

    def default_metrics(self) -> list[Any]:
        return ["accuracy"]

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled loss plus the decoder's. `y_pred` must come from the model's latest call, on `x`."""
        (labels,) = targets.level_ids(self.tree, y) if training else (None,)
        drawn = self._draw(self._latest_capsules(x, training), labels, training)
        pixels = ops.reshape(ops.cast(x, "float32"), (-1, *self.input_shape[1:])) / self.scaling.divisor
        error = _SummedSquares()(pixels, drawn, sample_weight)
        return (
            super().compute_loss(x, y, y_pred, sample_weight, training) + self.reconstruction_weight * error
        )

    def encode(self, x: Any, batch_size: int = 128) -> np.ndarray:
        """The class capsules of an array of images, `(n, classes, dim)`."""
        encoder = keras.Model(self.input, self.get_layer("lengths").input)
        return feed.by_batches(encoder, batch_size, feed.check_images(x, self.input_shape[1:]))

    def decode(self, capsules: Any, labels: Any = None, batch_size: int = 128) -> np.ndarray:
        """The images that class capsules `(n, classes, dim)` describe, in the training data's pixel range.

        Each is drawn from the capsule of its label or, without labels, from the longest.
        """
        capsules, shape = np.asarray(capsules, "float32"), self.get_layer("lengths").input.shape
        if capsules.shape[1:] != shape[1:] or not len(capsules):
            raise ValueError(
                f"Expected capsules of shape (n, {shape[1]}, {shape[2]}). Received {capsules.shape}."
            )
        if not np.isfinite(capsules).all():
            raise ValueError("The capsules hold NaN or infinite values. Pass those that `encode` gives.")
        ids = np.full(len(capsules), -1)
        if labels is not None:
            ids = np.asarray(
                targets.level_ids(self.tree, targets.as_array(self.tree, np.atleast_1d(labels)))[0]
            )
        if len(ids) != len(capsules):
            raise ValueError(f"There are {len(capsules)} images and {len(ids)} labels. Give one per image.")
        return feed.by_batches(self._draw, batch_size, capsules, ids) * float(self.scaling.divisor.numpy())

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int = 128) -> np.ndarray:
        """Images as the decoder redraws them: `decode` of `encode`."""
        return self.decode(self.encode(x, batch_size), labels, batch_size)

    def get_config(self) -> Config:
        config = {**super().get_config(), "reconstruction_weight": self.reconstruction_weight}
        del config["scaling"]
        return config

    def _latest_capsules(self, x: Tensor, training: bool) -> Tensor:
        kept = self.get_layer("lengths").kept
        if not kept:
            self(x, training=training)
        return kept.pop()

    def _draw(self, capsules: Tensor, labels: Tensor = None, training: bool = False) -> Tensor:
        """Decode each sample's labelled capsule; the longest where the label is -1 or there are none."""
        chosen = ops.argmax(length(capsules), axis=-1)
        if labels is not None:
            chosen = ops.where(labels < 0, chosen, ops.cast(labels, "int32"))
        mask = ops.expand_dims(ops.one_hot(chosen, self.tree.num_leaves), -1)
        return self.decoder(mask * capsules, training=training)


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

"""What flat capsule networks with a decoder share."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import hdcaps_tf as hd
from hdcaps_tf import targets
from hdcaps_tf.common import Config, Shape, Tensor
from hdcaps_tf.data import feed
from hdcaps_tf.tree import as_tree
from lecaps_tf.decoding import DecodingClassifier, keep_one
from lecaps_tf.recipes import PaperRecipe


class ReconstructingClassifier(DecodingClassifier):
    """The base of flat models with a decoder, on pixels in 0..1. It lets users run that decoder.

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

        def levels(pixels: Tensor, dtype: str) -> list[Tensor]:
            return [encoder(pixels, classes, dtype)]

        super().__init__(
            tree, input_shape, levels, decoder, min_size, reconstruction_weight, scaling="unit", **kwargs
        )

    def default_loss(self) -> keras.losses.Loss:
        return hd.losses.MarginLoss()

    def default_metrics(self) -> list[Any]:
        return ["accuracy"]

    def encode(self, x: Any, batch_size: int = 128) -> np.ndarray:
        """The class capsules of an array of images, `(n, classes, dim)`."""
        encoder = keras.Model(self.input, self._lengths()[0].input)
        return feed.by_batches(encoder, batch_size, feed.check_images(x, self.input_shape[1:]))

    def decode(self, capsules: Any, labels: Any = None, batch_size: int = 128) -> np.ndarray:
        """The images that class capsules `(n, classes, dim)` describe, in the training data's pixel range.

        Each is drawn from the capsule of its label or, without labels, from the longest.
        """
        capsules, shape = np.asarray(capsules, "float32"), self._lengths()[0].input.shape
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
        drawn = feed.by_batches(self._draw, batch_size, capsules, ids).clip(0, 1)
        return drawn * self.scaling.divisor.numpy() + self.scaling.offset.numpy()

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int = 128) -> np.ndarray:
        """Images as the decoder redraws them: `decode` of `encode`."""
        return self.decode(self.encode(x, batch_size), labels, batch_size)

    def get_config(self) -> Config:
        return {key: value for key, value in super().get_config().items() if key != "scaling"}

    def _draw(self, capsules: Tensor, labels: Tensor) -> Tensor:
        return self.decoder(keep_one(capsules, labels))

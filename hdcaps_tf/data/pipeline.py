"""Shuffled, augmented batches: a `tf.data.Dataset` under TensorFlow, a `keras.utils.PyDataset` under JAX.

All random numbers of an epoch are drawn at once from `(seed, epoch)`. So the two backends give the same
batches, and a resumed run sees what an unbroken one would.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Shape, Tensor, positive_int
from hdcaps_tf.data.augment import mix, shift_images
from hdcaps_tf.data.feed import without_autotuning
from hdcaps_tf.targets import level_targets
from hdcaps_tf.tree import LabelTree


class Draws(NamedTuple):
    """The random choices of an epoch, or of one batch, with one row per sample."""

    order: Any
    mix_weights: Any
    offsets: Any
    mirror: Any


@dataclass(frozen=True, eq=False)
class Pipeline:
    """How to make batches from images and labels. `Split.batches` documents the settings."""

    tree: LabelTree
    take: Callable[[Any], tuple[np.ndarray, np.ndarray]]
    count: int
    image_shape: Shape
    batch_size: int
    mixup: float
    shift: float
    whole_pixels: bool
    flip: bool
    shuffle: bool
    seed: int

    def __post_init__(self) -> None:
        positive_int("batch_size", self.batch_size)
        if not self.mixup >= 0:
            raise ValueError(f"`mixup` must be 0 or more; the paper has 0.2. Received: {self.mixup}")
        if not 0 <= self.shift < 1:
            raise ValueError(f"`shift` is a fraction of the image's size, below 1. Received: {self.shift}")

    @property
    def steps(self) -> int:
        """The number of batches in an epoch. The last may be short."""
        return math.ceil(self.count / self.batch_size)

    def draw(self, epoch: int) -> Draws:
        """Make the random choices of an epoch."""
        count = self.count
        rng = np.random.default_rng([self.seed, 1, int(epoch)])
        order = rng.permutation(count) if self.shuffle else np.arange(count)
        weights = rng.beta(self.mixup, self.mixup, count) if self.mixup else np.ones(count)
        # A blend is as likely either way round. This way no batch holds two near copies of one image.
        weights = np.maximum(weights, 1 - weights)
        reach = self.shift * np.array(self.image_shape[:2])
        if self.whole_pixels:
            limit = np.round(reach).astype(int)
            offsets = rng.integers(-limit, limit, (count, 2), endpoint=True).astype(float)
        else:
            offsets = rng.uniform(-reach, reach, (count, 2))
        # Each image is flipped in every other epoch, so that any two epochs show it both ways.
        phase = np.random.default_rng([self.seed, 2]).integers(2, size=count)
        mirror = ((phase[order] + epoch) % 2 == 1) & self.flip
        return Draws(order.astype("int32"), weights.astype("float32"), offsets.astype("float32"), mirror)

    def augment(self, images: Tensor, labels: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Turn the images and labels that `draws.order` picked into a batch."""
        images = ops.cast(images, "float32")
        if self.mixup:
            images = mix(images, draws.mix_weights)
            labels = mix(ops.concatenate(level_targets(self.tree, labels), axis=-1), draws.mix_weights)
        if self.shift or self.flip:
            images = shift_images(images, draws.offsets, draws.mirror)
        return images, labels

    def batches(self, epoch: Callable[[], int] | None) -> Any:
        """One epoch per pass: the one that `epoch` names, or with `None` a new one each time."""
        if device.on_tensorflow():
            return _tf_dataset(self, epoch or itertools.count().__next__)
        return _PyBatches(self, epoch)


def _tf_dataset(pipeline: Pipeline, epoch: Callable[[], int]) -> Any:
    import tensorflow as tf

    examples = pipeline.take([0])
    specs = [tf.TensorSpec((pipeline.count, *part.shape[1:]), part.dtype) for part in pipeline.draw(0)]

    def draws_by_batch(_: Tensor) -> Any:
        parts = tf.numpy_function(lambda: pipeline.draw(epoch()), [], [spec.dtype for spec in specs])
        draws = tuple(tf.ensure_shape(part, spec.shape) for part, spec in zip(parts, specs, strict=True))
        return tf.data.Dataset.from_tensor_slices(draws).batch(pipeline.batch_size)

    def batch(*parts: Tensor) -> tuple[Tensor, Tensor]:
        draws = Draws(*parts)
        taken = tf.numpy_function(pipeline.take, [draws.order], [each.dtype for each in examples])
        images, labels = (
            tf.ensure_shape(t, (*draws.order.shape, *e.shape[1:]))
            for t, e in zip(taken, examples, strict=True)
        )
        return pipeline.augment(images, labels, draws)

    dataset = tf.data.Dataset.range(1).flat_map(draws_by_batch).map(batch)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(pipeline.steps))
    return without_autotuning(dataset.prefetch(2))


class _PyBatches(keras.utils.PyDataset):
    def __init__(self, pipeline: Pipeline, epoch: Callable[[], int] | None) -> None:
        import jax

        super().__init__()
        self.pipeline, self.epoch, self.passes = pipeline, epoch, 0
        self._draw = lru_cache(maxsize=1)(pipeline.draw)
        self._augment = jax.jit(pipeline.augment)

    def __len__(self) -> int:
        return self.pipeline.steps

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        step = range(len(self))[index]
        rows = slice(step * self.pipeline.batch_size, (step + 1) * self.pipeline.batch_size)
        epoch = self.epoch() if self.epoch else self.passes
        draws = Draws._make(part[rows] for part in self._draw(epoch))
        return self._augment(*self.pipeline.take(draws.order), draws)

    def on_epoch_end(self) -> None:
        self.passes += 1

"""Labelled images in memory."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hdcaps_tf.common import Shape, positive_int
from hdcaps_tf.data import feed
from hdcaps_tf.data.pipeline import Pipeline
from hdcaps_tf.tree import LabelTree

_IMAGES_TO_MEASURE = 1000


class Split:
    """Images `(n, height, width, channels)` and their labels: leaf ids, paths or soft targets."""

    def __init__(self, tree: LabelTree, images: Any, labels: Any) -> None:
        images = feed.check_images(images)
        self.tree = tree
        self._images, self._labels, _ = feed.check(
            tree, images.shape[1:], images, labels, None, labelled=True
        )

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"Split({len(self)} images of shape {self.image_shape})"

    @property
    def images(self) -> np.ndarray:
        """All images."""
        return self._images

    @property
    def labels(self) -> np.ndarray:
        """All labels, as leaf ids or soft targets."""
        return self._labels

    @property
    def image_shape(self) -> Shape:
        """`(height, width, channels)`."""
        return self.images.shape[1:]

    def take(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """The images and labels at some positions."""
        return self.images[rows], self.labels[rows]

    def select(self, rows: Any) -> Split:
        """The split of the images at some positions."""
        return Split(self.tree, *self.take(rows))

    def spread(self) -> np.ndarray:
        """Up to a thousand images, evenly spaced."""
        return self.take(slice(None, None, math.ceil(len(self) / _IMAGES_TO_MEASURE)))[0]

    def to_measure(self) -> np.ndarray:
        """The images on which to measure the pixel scaling: all, if they are in memory."""
        return self.images

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The images and labels."""
        return self.images, self.labels

    def batches(
        self,
        batch_size: int,
        mixup: float = 0.0,
        shift: float = 0.0,
        seed: int = 0,
        *,
        whole_pixels: bool = False,
        flip: bool = False,
        shuffle: bool = True,
        epoch: Callable[[], int] | None = None,
    ) -> Any:
        """Batches of float32 images, in their own pixel range, and labels. No sample is dropped.

        Args:
            batch_size: Images per batch.
            mixup: MixUp draws each sample's weight from `Beta(mixup, mixup)`, and the labels become soft
                targets. 0 turns it off.
            shift: The largest random shift along each axis, as a fraction of the image's size.
            seed: Fixes the order and the augmentation.
            whole_pixels: Shift by whole pixels, which does not blur.
            flip: Mirror each image in every other epoch.
            shuffle: Take the samples in a new order in each epoch.
            epoch: Asked during each pass which epoch it is. By default each pass gives the next one.

        Returns:
            A `tf.data.Dataset`, or under JAX a `keras.utils.PyDataset`.
        """
        settings = (batch_size, mixup, shift, whole_pixels, flip, shuffle, seed)
        return Pipeline(self.tree, self.take, len(self), self.image_shape, *settings).batches(epoch)

    def partition(self, size: int, seed: int = 0) -> tuple[Split, Split]:
        """A random `size` of the images, with every leaf in proportion, and the rest."""
        if positive_int("size", size) >= len(self):
            raise ValueError(f"Cannot take {size} of {len(self)} images and leave some. Ask for fewer.")
        shuffled = np.random.default_rng(seed).permutation(len(self))
        by_leaf = shuffled[np.argsort(self._leaves()[shuffled], kind="stable")]
        taken = np.zeros(len(self), bool)
        taken[by_leaf[np.arange(size) * len(self) // size]] = True
        return self.select(taken), self.select(~taken)

    def subset(self, size: int | None, seed: int = 0) -> Split:
        """At most `size` of the images, with every leaf in proportion."""
        return self if size is None or size >= len(self) else self.partition(size, seed)[0]

    def flat(self) -> Split:
        """The same images under a tree of one level: the leaves, with their ids."""
        if self.tree.depth == 1:
            return self
        names = [path[-1] for path in self.tree.paths[-1]]
        if len(set(names)) < len(names):
            names = ["/".join(path) for path in self.tree.paths[-1]]
        labels = self.labels if self.labels.ndim == 1 else self.tree.split(self.labels)[-1]
        return Split(LabelTree.flat(names, self.tree.level_names[-1]), self.images, labels)

    def fingerprint(self) -> str:
        """A digest that changes with any pixel or label, or with their order."""
        digest = hashlib.sha256(repr((self.images.shape, self.images.dtype.name)).encode())
        for array in self.arrays():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def _leaves(self) -> np.ndarray:
        return self.labels if self.labels.ndim == 1 else self.tree.split(self.labels)[-1].argmax(axis=-1)


@dataclass(frozen=True)
class Dataset:
    """A training split and, optionally, a test split over one tree.

    Attributes:
        train: The images to learn from.
        test: The images to report on. `hd.train` never reads them.
        mirror: Whether an image's mirror image has the same label. Not so for digits or text.
    """

    train: Split
    test: Split | None = None
    mirror: bool = False

    @property
    def tree(self) -> LabelTree:
        """The label tree."""
        return self.train.tree

    @property
    def image_shape(self) -> Shape:
        """`(height, width, channels)`."""
        return self.train.image_shape

    def flat(self) -> Dataset:
        """The same images labelled by their leaves alone, for a model of one level."""
        return replace(self, train=self.train.flat(), test=self.test and self.test.flat())

    def holding_out(self, size: int) -> Dataset:
        """A data set to tune on: `size` of the training images stand in for the test split."""
        held_out, rest = self.train.partition(size)
        return replace(self, train=rest, test=held_out)

    def subset(self, train_size: int | None, test_size: int | None = None) -> Dataset:
        """At most this many images of each split, always the same ones."""
        return replace(
            self, train=self.train.subset(train_size), test=self.test and self.test.subset(test_size)
        )

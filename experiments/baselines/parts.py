"""What the HD-CapsNet paper's comparison models share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

import hdcaps_tf as hd
import lecaps_tf as le
from hdcaps_tf.common import Shape, Tensor
from hdcaps_tf.layers.convolution import batch_norm
from hdcaps_tf.tree import as_tree
from lecaps_tf.decoding import DecodingClassifier

CAPSULE_DIM = 16
# The papers weigh the margin loss by 0.9995 and the mean pixel error by 0.0005. Adam sees only the ratio.
WEIGHT_OF_MEAN_PIXEL_ERROR = 0.0005 / 0.9995


def three_levels(tree: Any) -> tuple[int, ...]:
    """The sizes of a tree that suits a model with three branches."""
    sizes = as_tree(tree).sizes
    if len(sizes) != 3:
        raise ValueError(f"This model has three branches, and the tree {len(sizes)} levels. Use HDCapsNet.")
    return sizes


def conv(x: Tensor, filters: int, size: int, stride: int, dtype: str) -> Tensor:
    """An unpadded convolution and ReLU."""
    options = {"activation": "relu", "data_format": "channels_last", "dtype": dtype}
    return hd.layers.TunedConv2D(filters, size, stride, **options)(x)


def normed_convs(x: Tensor, shapes: Sequence[tuple[int, int, int]], dtype: str) -> Tensor:
    """For each `(filters, size, stride)`: `conv`, then batch normalisation."""
    for shape in shapes:
        x = batch_norm(dtype)(conv(x, *shape, dtype))
    return x


def hidden(x: Tensor, width: int, dtype: str) -> Tensor:
    """The hidden part of a CNN's head: twice a dense layer, ReLU, batch normalisation and dropout."""
    x = layers.Flatten("channels_last", dtype=dtype)(x)
    for _ in range(2):
        x = layers.Dropout(0.5, dtype=dtype)(batch_norm(dtype)(layers.Dense(width, "relu", dtype=dtype)(x)))
    return x


def head(x: Tensor, width: int, classes: int, dtype: str) -> Tensor:
    """A CNN's head, from a feature map to probabilities."""
    return layers.Dense(classes, "softmax", dtype="float32")(hidden(x, width, dtype))


def class_capsules(features: Tensor, classes: int, dtype: str) -> Tensor:
    """Primary capsules from a feature map, routed to one capsule per class."""
    primary = hd.layers.PrimaryCapsules(8, dtype=dtype)(features)
    return hd.layers.SecondaryCapsules(classes, CAPSULE_DIM, dtype=dtype)(primary)


class MergedDecoding(DecodingClassifier):
    """Three separate levels of class capsules, whose three reconstructions are merged into one.

    A subclass passes a function `branches` from scaled pixels and a dtype policy to each level's features.
    """

    def __init__(
        self,
        tree: Any,
        input_shape: Shape,
        branches: Callable[[Tensor, str], Sequence[Tensor]],
        min_size: int,
        **kwargs: Any,
    ) -> None:
        sizes = three_levels(tree)

        def encoder(pixels: Tensor, dtype: str) -> list[Tensor]:
            pairs = zip(branches(pixels, dtype), sizes, strict=True)
            return [class_capsules(features, size, dtype) for features, size in pairs]

        values = math.prod(input_shape[:2]) * _merged_channels(input_shape)
        kwargs.setdefault("reconstruction_weight", WEIGHT_OF_MEAN_PIXEL_ERROR / values)
        super().__init__(tree, input_shape, encoder, _MergingDecoder, min_size, **kwargs)

    def default_loss(self) -> keras.losses.Loss:
        return hd.losses.HierarchicalLoss(self.tree, consistency_weight=0.0)


def _merged_channels(shape: Shape) -> int:
    """The published models draw a grey image in three channels."""
    return 3 if shape[-1] == 1 else shape[-1]


class _MergingDecoder(layers.Layer):
    def __init__(self, shape: Shape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decoders = [le.layers.DenseDecoder(shape, dtype=self.dtype_policy) for _ in range(3)]
        sizes = (4, "relu"), (_merged_channels(shape), None)
        self.merge = keras.Sequential([layers.Dense(*size, dtype="float32") for size in sizes])

    def build(self, coarse_shape: Shape, medium_shape: Shape, fine_shape: Shape) -> None:
        for decoder, shape in zip(self.decoders, (coarse_shape, medium_shape, fine_shape), strict=True):
            decoder.build(shape)
        *size, channels = self.decoders[0].image_shape
        self.merge.build((None, *size, 3 * channels))

    def call(self, coarse: Tensor, medium: Tensor, fine: Tensor, training: bool = False) -> Tensor:
        pairs = zip(self.decoders, (coarse, medium, fine), strict=True)
        return self.merge(ops.concatenate([decoder(capsules) for decoder, capsules in pairs], axis=-1))

"""CapsNet (Sabour et al. 2017), as the HD-CapsNet paper runs it: on the leaves alone.

The batch size on Marine-Tree is a guess.
"""

import math
from typing import Any

import lecaps_tf as le
from experiments.baselines import parts
from experiments.baselines.recipes import StagedRecipe
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.tree import as_tree
from lecaps_tf.decoding import DecodingClassifier


def recipe(dataset: str) -> StagedRecipe:
    """The published training."""
    batch_size, mixup = 64 if dataset == "fmnist" else 8, 0.2 if dataset in ("cub", "cars") else 0.0
    return StagedRecipe(100, batch_size, "adam", ((0, (1.0,)),), decay=0.95, mixup=mixup)


@serializable
class FlatCapsNet(DecodingClassifier):
    """Two 9x9 convolutions, whose width and strides go with the images, and one level of capsules."""

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def encoder(pixels: Tensor, dtype: str) -> list[Tensor]:
            x = parts.conv(pixels, 256, 9, 2 if min(input_shape[:2]) >= 64 else 1, dtype)
            filters, stride = (256, 2) if input_shape[-1] == 1 else (512, 3)
            return [
                parts.class_capsules(
                    parts.conv(x, filters, 9, stride, dtype), as_tree(tree).num_leaves, dtype
                )
            ]

        kwargs.setdefault("reconstruction_weight", parts.WEIGHT_OF_MEAN_PIXEL_ERROR / math.prod(input_shape))
        super().__init__(tree, input_shape, encoder, le.layers.DenseDecoder, min_size=17, **kwargs)

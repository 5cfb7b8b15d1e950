"""H-CapsNet (Noor and Robles-Kelly 2024)."""

from typing import Any

import hdcaps_tf as hd
from experiments.baselines import parts
from experiments.baselines.recipes import schedule_s
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers.convolution import MIN_SIZE, conv_block


def recipe(dataset: str) -> hd.recipes.PaperRecipe:
    """The published training."""
    return schedule_s(dataset, 32)


@serializable
class HCapsNet(parts.MergedDecoding):
    """A shared encoder, then a branch of convolutions and capsules per level. Grey images have their own."""

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        super().__init__(tree, input_shape, _grey if input_shape[-1] == 1 else _colour, MIN_SIZE, **kwargs)


def _grey(pixels: Tensor, dtype: str) -> list[Tensor]:
    shared = parts.normed_convs(pixels, [(32, 3, 1), (64, 3, 1)], dtype)
    deep = [(128, 3, 1), (256, 3, 1), (512, 3, 3)]
    return [parts.normed_convs(shared, shapes, dtype) for shapes in ([(512, 7, 3)], deep, deep)]


def _colour(pixels: Tensor, dtype: str) -> list[Tensor]:
    branches = [conv_block(pixels, 64, 2, dtype, "encoder")] * 3
    for first, filters in enumerate((128, 256, 512)):
        for level in range(first, 3):
            branches[level] = conv_block(branches[level], filters, 2, dtype, f"branch{level}_block{first}")
    return branches

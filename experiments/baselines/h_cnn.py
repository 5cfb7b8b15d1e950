"""H-CNN (Seo and Shin 2019): B-CNN's branches on VGG19.

The layers are inferred from the printed parameter counts. The training is a guess: it has the values that
are usually attributed to the paper.
"""

from typing import Any

from experiments.baselines import parts
from experiments.baselines.recipes import StagedRecipe, branch_stages
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers.convolution import MIN_SIZE, conv_block, conv_stack


def recipe(dataset: str) -> StagedRecipe:
    """The same for every data set."""
    return StagedRecipe(60, 128, "momentum", branch_stages((15, 25, 35)), ((0, 1e-3), (42, 2e-4), (52, 5e-5)))


@serializable
class HCNN(TreeClassifier):
    """Sixteen convolutions, with a head after the fourth, the eighth and the last."""

    gives_probabilities = True

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            coarse = conv_block(conv_block(pixels, 64, 2, dtype, "block1"), 128, 2, dtype, "block2")
            medium = conv_block(coarse, 256, 4, dtype, "block3")
            fine = conv_stack(conv_block(medium, 512, 4, dtype, "block4"), 512, 4, dtype, "block5")
            heads = zip((coarse, medium, fine), (256, 1024, 4096), parts.three_levels(tree), strict=True)
            return [parts.head(*head, dtype) for head in heads]

        super().__init__(tree, input_shape, network, MIN_SIZE, **kwargs)

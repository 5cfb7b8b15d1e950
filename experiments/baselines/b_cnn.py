"""B-CNN, base B (Zhu and Bain 2017). The training on Marine-Tree is a guess."""

from typing import Any

from experiments.baselines import parts
from experiments.baselines.recipes import StagedRecipe, branch_stages
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers.convolution import MIN_SIZE, TRUNK_FILTERS, conv_block


def recipe(dataset: str) -> StagedRecipe:
    """The published training."""
    epochs, batch_size = (
        {"cifar10": 60, "cifar100": 80}.get(dataset, 100),
        1400 if dataset == "fmnist" else 128,
    )
    if dataset in ("fmnist", "cifar10"):
        starts, rates = (9, 19, 29), ((0, 0.003), (41, 0.0005), (51, 0.0001))
    else:
        starts, rates = (14, 24, 34), ((0, 0.001), (56, 0.0002), (71, 0.00005))
    return StagedRecipe(epochs, batch_size, "nesterov", branch_stages(starts), rates)


@serializable
class BCNN(TreeClassifier):
    """HD-CapsNet's trunk, with a head after each of its last three blocks."""

    gives_probabilities = True

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            maps = [pixels]
            for block, filters in enumerate(TRUNK_FILTERS, start=1):
                maps.append(conv_block(maps[-1], filters, 2, dtype, f"block{block}"))
            heads = zip(maps[2:], (256, 512, 1024), parts.three_levels(tree), strict=True)
            return [parts.head(*head, dtype) for head in heads]

        super().__init__(tree, input_shape, network, MIN_SIZE, **kwargs)

"""BUH-CapsNet (Noor et al. 2023). The batch size on Marine-Tree is a guess."""

from typing import Any

import keras

import hdcaps_tf as hd
from experiments.baselines import parts
from experiments.baselines.recipes import schedule_s
from experiments.models import PHOTO_DATASETS
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers.convolution import MIN_SIZE, trunk
from hdcaps_tf.tree import as_tree


def recipe(dataset: str) -> hd.recipes.PaperRecipe:
    """The published training."""
    return schedule_s(dataset, 16 if dataset in PHOTO_DATASETS else 64)


@serializable
class BUHCapsNet(hd.TreeClassifier):
    """HD-CapsNet's trunk, then a chain of capsules from the leaves up."""

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            capsules, lengths = hd.layers.PrimaryCapsules(8, dtype=dtype)(trunk(pixels, dtype)), []
            for size in reversed(as_tree(tree).sizes):
                capsules = hd.layers.SecondaryCapsules(size, parts.CAPSULE_DIM, dtype=dtype)(capsules)
                lengths.append(hd.layers.CapsuleLength()(capsules))
            return lengths[::-1]

        super().__init__(tree, input_shape, network, MIN_SIZE, **kwargs)

    def default_loss(self) -> keras.losses.Loss:
        return hd.losses.HierarchicalLoss(self.tree, consistency_weight=0.0)

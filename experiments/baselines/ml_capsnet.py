"""ML-CapsNet (Noor et al. 2022).

Guesses: the padding, strides and batch normalisation; the merge of the decoders; two routing iterations; the
batch size; CIFAR-100's recipe for Table 2; and, from the parameter counts alone, the layers at 64 pixels.
"""

from typing import Any

from keras import layers

from experiments.baselines import parts
from experiments.baselines.recipes import StagedRecipe
from hdcaps_tf.common import Shape, Tensor, serializable

_LEVEL_WEIGHTS = {
    "fmnist": {
        0: (0.98, 0.01, 0.01),
        5: (0.10, 0.70, 0.20),
        10: (0.07, 0.10, 0.83),
        15: (0.05, 0.05, 0.90),
        25: (0.01, 0.01, 0.98),
    },
    "cifar10": {
        0: (0.90, 0.05, 0.05),
        5: (0.10, 0.70, 0.20),
        11: (0.07, 0.20, 0.73),
        17: (0.05, 0.15, 0.80),
        24: (0.05, 0.10, 0.85),
    },
    "cifar100": {
        0: (0.90, 0.08, 0.02),
        7: (0.20, 0.70, 0.10),
        15: (0.15, 0.30, 0.55),
        22: (0.10, 0.15, 0.75),
        33: (0.05, 0.15, 0.80),
    },
}


def recipe(dataset: str) -> StagedRecipe:
    """The published training."""
    stages = tuple(_LEVEL_WEIGHTS.get(dataset, _LEVEL_WEIGHTS["cifar100"]).items())
    return StagedRecipe(100, 32, "adam", stages, decay=0.995, mixup=0.0 if dataset == "fmnist" else 0.2)


@serializable
class MLCapsNet(parts.MergedDecoding):
    """One set of primary capsules, routed to each level separately."""

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def branches(x: Tensor, dtype: str) -> list[Tensor]:
            if min(input_shape[:2]) < 64:
                shapes = [(32, 3, 1), (64, 3, 1), (128, 3, 1), (256, 3, 1), (512, 3, 3)]
                return [parts.normed_convs(x, shapes, dtype)] * 3
            for filters in (64, 128, 256, 512):
                x = layers.MaxPooling2D(data_format="channels_last", dtype=dtype)(
                    parts.conv(x, filters, 3, 1, dtype)
                )
            return [x] * 3

        super().__init__(tree, input_shape, branches, min_size=11, **kwargs)

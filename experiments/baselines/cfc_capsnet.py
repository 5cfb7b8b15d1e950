"""CFC-CapsNet (Shiri and Baniasadi 2021)."""

from typing import Any

import lecaps_tf as le
from hdcaps_tf.common import Shape, Tensor, serializable
from lecaps_tf.layers import blocks, decoders


@serializable
class CFCCapsNet(le.ReconstructingClassifier):
    """CapsNet's convolutions, one primary capsule per position, and the class-independent decoder."""

    paper_recipe = le.recipes.PaperRecipe(hard_margins=(0.95, 0.05, 0.8), shift_pixels=2)

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def encoder(pixels: Tensor, classes: int, dtype: str) -> Tensor:
            features = blocks.conv(256, 9, 2, "relu", dtype)(le.layers.Stem(dtype=dtype)(pixels))
            return le.layers.ClassCapsules(classes, dtype=dtype)(le.layers.CFC(8, dtype=dtype)(features))

        super().__init__(
            tree, input_shape, encoder, le.layers.ClassIndependentDecoder, decoders.MIN_SIZE, **kwargs
        )

"""CapsNet (Sabour et al. 2017), as the LE-CapsNet paper runs it."""

from typing import Any

import hdcaps_tf as hd
import lecaps_tf as le
from hdcaps_tf.common import Shape, Tensor, serializable
from lecaps_tf.layers import blocks


@serializable
class CapsNet(le.ReconstructingClassifier):
    """Two 9x9 convolutions, 32 primary capsules per position, and the dense decoder."""

    paper_recipe = le.recipes.PaperRecipe(shift_pixels=2)

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def encoder(pixels: Tensor, classes: int, dtype: str) -> Tensor:
            features = blocks.conv(256, 9, 2, None, dtype)(le.layers.Stem(dtype=dtype)(pixels))
            return le.layers.ClassCapsules(classes, dtype=dtype)(
                hd.layers.PrimaryCapsules(8, dtype=dtype)(features)
            )

        super().__init__(tree, input_shape, encoder, le.layers.DenseDecoder, min_size=17, **kwargs)

"""MS-CapsNet (Xiang et al. 2018), as the LE-CapsNet authors rebuilt it.

Their version is unpublished. The ReLU at the end of each scale, and the lack of dropout, are guesses.
"""

from typing import Any

import hdcaps_tf as hd
import lecaps_tf as le
from hdcaps_tf.common import Shape, Tensor, serializable
from lecaps_tf.layers import generator


@serializable
class MSCapsNet(le.ReconstructingClassifier):
    """LE-CapsNet's three scales, each cut into 30 primary capsules per position, and the dense decoder."""

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def encoder(pixels: Tensor, classes: int, dtype: str) -> Tensor:
            scales = generator.ThreeScales(hd.layers.PrimaryCapsules, dtype=dtype)(
                le.layers.Stem(dtype=dtype)(pixels)
            )
            return le.layers.ClassCapsules(classes, dtype=dtype)(scales)

        super().__init__(tree, input_shape, encoder, le.layers.DenseDecoder, min_size=17, **kwargs)

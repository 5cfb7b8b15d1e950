"""LE-CapsNet."""

from typing import Any

import hdcaps_tf as hd
from hdcaps_tf.common import Config, Shape, Tensor, from_zero, serializable
from lecaps_tf.classifier import ReconstructingClassifier
from lecaps_tf.layers import (
    CapsuleDropout,
    ClassCapsules,
    ClassIndependentDecoder,
    PrimaryCapsuleGenerator,
    Stem,
    decoders,
)


@serializable
class LECapsNet(ReconstructingClassifier):
    """LE-CapsNet (Shiri and Baniasadi 2021): few primary capsules, from features at three scales.

    It maps images `(batch, height, width, channels)` to capsule lengths `(batch, classes)`.

    Args:
        tree: The number of classes, their names, or a label tree of one level.
        input_shape: `(height, width, channels)`, at least 23 pixels each way.
        dropout: The share of primary capsules to drop in training.
        routings: The number of routing iterations.
        **kwargs: `reconstruction_weight`, and `precision` as for `hd.HDCapsNet`.
    """

    def __init__(
        self,
        tree: int | hd.LabelTree | Config,
        input_shape: Shape,
        dropout: float = 0.0,
        routings: int = 3,
        name: str = "le_capsnet",
        **kwargs: Any,
    ) -> None:
        from_zero("dropout", dropout, below=1)

        def encoder(pixels: Tensor, classes: int, dtype: str) -> Tensor:
            scales = PrimaryCapsuleGenerator(dtype=dtype, name="primary")(Stem(dtype=dtype)(pixels))
            drop = CapsuleDropout(dropout, dtype=dtype, name="dropout")
            routed = ClassCapsules(classes, routings=routings, dtype=dtype, name="capsules")
            return routed([drop(capsules) for capsules in scales])

        super().__init__(
            tree, input_shape, encoder, ClassIndependentDecoder, decoders.MIN_SIZE, name=name, **kwargs
        )
        self.dropout, self.routings = dropout, routings

    def get_config(self) -> Config:
        return {**super().get_config(), "dropout": self.dropout, "routings": self.routings}

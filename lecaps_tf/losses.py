"""The margin loss as the LE-CapsNet paper applies it."""

from typing import Any

from keras import ops

from hdcaps_tf.common import Tensor, serializable
from hdcaps_tf.losses import MarginLoss


@serializable
class SoftmaxMarginLoss(MarginLoss):
    """`hd.losses.MarginLoss`, with the same arguments, on the softmax of the capsule lengths.

    Lengths lie in 0..1, so among K classes no score can pass `e / (e + K - 1)`. The paper's numbers rest on
    this loss, but it hardly learns many classes.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"name": "softmax_margin_loss", **kwargs})

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return super().call(y_true, ops.softmax(y_pred))

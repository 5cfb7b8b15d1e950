"""The rows of the tables. Keras is imported only when a model is built, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdcaps_tf import LabelTree, TreeClassifier
    from hdcaps_tf.common import Shape

RECIPES = ("paper", "fast")


@dataclass(frozen=True)
class Model:
    """A row of a table.

    Attributes:
        title: Its name in the table.
        build: Builds the model for a tree and an image shape.
        in_paper: Whether the paper has the row. The others run only when asked for.
    """

    title: str
    build: Callable[[LabelTree, Shape], TreeClassifier]
    in_paper: bool = True


def _from_library(name: str, tree: LabelTree, image_shape: Shape, **changes: Any) -> TreeClassifier:
    import hdcaps_tf

    return getattr(hdcaps_tf, name)(tree, image_shape, **changes)


_hd_capsnet = partial(_from_library, "HDCapsNet")

MODELS = {
    "hd-capsnet": Model("HD-CapsNet", _hd_capsnet),
    "hd-capsnet-no-consistency": Model(
        "HD-CapsNet without consistency loss", partial(_hd_capsnet, consistency_weight=0.0)
    ),
    "hd-capsnet-no-skip": Model(
        "HD-CapsNet without skip connections", partial(_hd_capsnet, skip_connections=False)
    ),
    "softmax-heads": Model("Softmax heads", partial(_from_library, "SoftmaxHeads"), in_paper=False),
}

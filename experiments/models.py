"""The rows of the tables. Keras is imported only when a model is built, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdcaps_tf import LabelTree, TreeClassifier
    from hdcaps_tf.common import Shape


@dataclass(frozen=True)
class Model:
    """A row: its name in the paper, and a function that builds it for a tree and an image shape."""

    title: str
    build: Callable[[LabelTree, Shape], TreeClassifier]


def _hd_capsnet(tree: LabelTree, image_shape: Shape, **changes: Any) -> TreeClassifier:
    from hdcaps_tf import HDCapsNet

    return HDCapsNet(tree, image_shape, **changes)


MODELS = {
    "hd-capsnet": Model("HD-CapsNet", _hd_capsnet),
    "hd-capsnet-no-consistency": Model(
        "HD-CapsNet without consistency loss", partial(_hd_capsnet, consistency_weight=0.0)
    ),
    "hd-capsnet-no-skip": Model(
        "HD-CapsNet without skip connections", partial(_hd_capsnet, skip_connections=False)
    ),
}

"""What the plots share. Matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hdcaps_tf import targets
from hdcaps_tf.tree import LabelTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, RED = "#0072B2", "#D55E00"
# Names are the user's text: a dollar sign in one must not start a formula.
NAME: dict[str, Any] = {"parse_math": False, "fontsize": 8}


def figure(width: float, height: float) -> Figure:
    """An empty figure of this many inches."""
    from hdcaps_tf.plots.notebook import NotebookFigure

    return NotebookFigure(figsize=(width, height), layout="constrained")


def legend(axes: Any, lines: dict[str, Any]) -> None:
    """Name lines by the user's text."""
    for text in axes.legend(lines.values(), lines, frameon=False).get_texts():
        text.set(**NAME)


def names(tree: LabelTree, level: int) -> list[str]:
    """The name of each node. Below the end of a short branch it is that of the last named node."""
    return [path[-1] for path in tree.paths[level]]


def in_tree_order(tree: LabelTree, level: int) -> np.ndarray:
    """A level's node ids, with siblings next to each other."""
    rows = np.unique(tree.ancestors[:, : level + 1], axis=0)
    return rows[:, -1]


def true_and_predicted(tree: LabelTree, y_true: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    """Node ids `(n, depth)`: the labels', with -1 where unknown, and those of each best path."""
    true = targets.id_table(tree, y_true)
    predicted = tree.decode(scores)
    if true.shape != predicted.shape:
        raise ValueError(
            f"Expected one row of scores per label. Received {len(true)} and {np.shape(scores)}."
        )
    return true, predicted


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Channels-last images with three channels: their own if they have three, and otherwise their mean."""
    return pixels if pixels.shape[-1] == 3 else pixels.mean(axis=-1, keepdims=True).repeat(3, axis=-1)

"""Whether confidences can be trusted. Both plots take node ids `(n, depth)` and one answer per image."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hdcaps_tf.answers import Answers, calibration_bins
from hdcaps_tf.plots import canvas
from hdcaps_tf.tree import LabelTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def calibration(tree: LabelTree, true: np.ndarray, answers: Answers) -> Figure:
    """Each level's accuracy against its confidence. A dot's area goes with its share of the images."""

    def draw(axes: Any, confidences: np.ndarray, right: np.ndarray) -> Any:
        share, confidence, accuracy = 100 * calibration_bins(confidences, right).T
        (line,) = axes.plot(confidence, accuracy, linewidth=1)
        axes.scatter(confidence, accuracy, 4 + 3 * share, color=line.get_color(), clip_on=False)
        return line

    figure = _by_level(tree, true, answers, draw, "Confidence, %")
    figure.axes[0].plot([0, 100], [0, 100], ":", color="0.5", zorder=0)
    return figure


def coverage(tree: LabelTree, true: np.ndarray, answers: Answers) -> Figure:
    """Each level's accuracy on the images that it is surest of, against their share."""

    def draw(axes: Any, confidences: np.ndarray, right: np.ndarray) -> Any:
        counts = np.arange(1, len(right) + 1)
        accuracy = np.cumsum(right[np.argsort(-confidences, kind="stable")]) / counts
        return axes.plot(100 * counts / len(right), 100 * accuracy)[0]

    return _by_level(tree, true, answers, draw, "Images answered, %")


def _by_level(
    tree: LabelTree, true: np.ndarray, answers: Answers, draw: Callable[..., Any], xlabel: str
) -> Figure:
    figure = canvas.figure(6.5, 4)
    axes, lines = figure.subplots(), {}
    for name, ids, answered, confidences in zip(
        tree.level_names, true.T, answers.ids.T, answers.confidences.T, strict=True
    ):
        if (known := ids >= 0).any():
            lines[name] = draw(axes, confidences[known], (ids == answered)[known])
    canvas.legend(axes, lines)
    axes.set(xlabel=xlabel, ylabel="Accuracy, %", xlim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    return figure

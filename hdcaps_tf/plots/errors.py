"""Where in the tree a model goes wrong. Both plots judge each sample's best path."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from hdcaps_tf.plots import canvas
from hdcaps_tf.tree import LabelTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_NODES = 1000
_MAX_NAMED, _MAX_NUMBERED = 60, 20


def confusion(tree: LabelTree, y_true: Any, scores: Any, level: int | str = -1) -> Figure:
    """One level's confusion matrix, in percent of each true class, with a box around each family of siblings.

    Beyond 60 classes the axes name the parents. The limit is 1,000 classes.
    """
    level = tree.level_index(level)
    size, order = _limited(tree.sizes[level]), canvas.in_tree_order(tree, level)
    true, predicted = (ids[:, level] for ids in canvas.true_and_predicted(tree, y_true, scores))
    counts = np.bincount((true * size + predicted)[true >= 0], minlength=size**2).reshape(size, size)
    shares = (100 * counts / counts.sum(axis=1, keepdims=True).clip(1))[np.ix_(order, order)]
    side = min(3.5 + 0.2 * size, 11)
    figure = canvas.figure(side + 1, side)
    axes = figure.subplots()
    image = axes.imshow(shares, "Blues", vmin=0, vmax=100, extent=(0, size, size, 0))
    figure.colorbar(image, label="% of the true class", shrink=0.7)
    parents = tree.parents[level - 1][order] if level else np.zeros(size, int)
    edges = np.flatnonzero(np.diff(parents, prepend=-1, append=-1))
    for start, end in pairwise(edges):
        axes.fill([start, end, end, start], [start, start, end, end], fill=False, edgecolor=canvas.RED)
    ticks, labels = np.arange(size) + 0.5, np.take(canvas.names(tree, level), order)
    if size > _MAX_NAMED and level:
        ticks, labels = (
            (edges[1:] + edges[:-1]) / 2,
            np.take(canvas.names(tree, level - 1), parents[edges[:-1]]),
        )
    step = 1 + (len(ticks) - 1) // _MAX_NAMED
    axes.set_xticks(ticks[::step], labels[::step], rotation=90, **canvas.NAME)
    axes.set_yticks(ticks[::step], labels[::step], **canvas.NAME)
    axes.set(xlabel="Predicted", ylabel="True")
    for row, column in np.argwhere(shares >= 0.5) if size <= _MAX_NUMBERED else ():
        share = shares[row, column]
        colour = "white" if share > 55 else "black"
        axes.text(column + 0.5, row + 0.5, f"{share:.0f}", ha="center", va="center", color=colour, fontsize=8)
    return figure


def tree_accuracy(tree: LabelTree, y_true: Any, scores: Any) -> Figure:
    """The label tree, with the share of each node's samples whose path reaches it."""
    true, predicted = canvas.true_and_predicted(tree, y_true, scores)
    leaf_rows = np.argsort(canvas.in_tree_order(tree, tree.depth - 1))
    figure = canvas.figure(1.5 + 2.4 * tree.depth, 1.2 + 0.19 * _limited(tree.num_leaves))
    axes = figure.subplots()
    rows = [np.bincount(nodes, leaf_rows) / np.bincount(nodes) for nodes in tree.ancestors.T]
    for level, size in enumerate(tree.sizes):
        known = true[true[:, level] >= 0, level]
        right = (true == predicted)[true[:, level] >= 0, level]
        counts = np.bincount(known, minlength=size)
        accuracy = 100 * np.bincount(known, right, size) / np.where(counts, counts, np.nan)
        if level:
            above = rows[level - 1][tree.parents[level - 1]]
            corners = np.repeat([[level - 1], [level - 0.12], [level - 0.12], [level]], size, axis=1)
            axes.plot(corners, [above, above, rows[level], rows[level]], color="0.8", linewidth=0.8, zorder=0)
        dots = axes.scatter([level] * size, rows[level], c=accuracy, cmap="viridis", vmin=0, vmax=100)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        for name, row, value in zip(canvas.names(tree, level), rows[level], accuracy, strict=True):
            text = f"{name}: no sample" if np.isnan(value) else f"{name} {value:.0f}%"
            axes.text(level + 0.06, row, text, va="center", bbox=backing, **canvas.NAME)
    figure.colorbar(dots, label="Accuracy, %", shrink=min(1, 20 / tree.num_leaves), anchor=(0, 1))
    axes.set_xticks(range(tree.depth), tree.level_names, parse_math=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set(xlim=(-0.15, tree.depth - 0.2), ylim=(tree.num_leaves, -1), yticks=[], frame_on=False)
    return figure


def _limited(nodes: int) -> int:
    if nodes > _MAX_NODES:
        raise ValueError(
            f"A plot holds at most {_MAX_NODES:,} classes, not {nodes:,}. Plot a coarser tree or level."
        )
    return nodes

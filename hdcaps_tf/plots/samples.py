"""Single predictions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from hdcaps_tf.common import positive_int
from hdcaps_tf.data import feed
from hdcaps_tf.model import HDCapsNet
from hdcaps_tf.plots import canvas
from hdcaps_tf.tree import LabelTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MAX_IMAGES = 6, 120
_SHOWN_CLASSES = 10


def predictions(tree: LabelTree, x: Any, scores: Any, y_true: Any = None, count: int = 12) -> Figure:
    """The first `count` images above their predicted paths. With labels, a wrong step is corrected."""
    if positive_int("count", count) > _MAX_IMAGES:
        raise ValueError(f"A figure holds at most {_MAX_IMAGES} images. Received `count={count}`.")
    images = feed.check_images(x)
    true, predicted = canvas.true_and_predicted(
        tree, np.zeros_like(scores) if y_true is None else y_true, scores
    )
    if len(images) != len(predicted):
        raise ValueError(
            f"There are {len(images)} images and {len(predicted)} rows of scores. Give one per image."
        )
    images, names = images[:count], [canvas.names(tree, level) for level in range(tree.depth)]
    columns, rows = min(len(images), _COLUMNS), math.ceil(len(images) / _COLUMNS)
    figure = canvas.figure(1.9 * columns, (1.5 + 0.17 * tree.depth) * rows)
    for i, image in enumerate(_visible(images)):
        axes = figure.add_subplot(rows, columns, i + 1)
        axes.imshow(image)
        axes.set_axis_off()
        for level, (node, answer) in enumerate(zip(true[i], predicted[i], strict=True)):
            wrong = node not in (-1, answer)
            text = names[level][answer] + f" (is {names[level][node]})" * wrong
            place: dict[str, Any] = {
                "xycoords": "axes fraction",
                "textcoords": "offset points",
                "ha": "center",
                "va": "top",
            }
            colour = canvas.RED if wrong else "black"
            axes.annotate(text, (0.5, 0), (0, -4 - 11 * level), color=colour, **place, **canvas.NAME)
    return figure


def couplings(model: HDCapsNet, image: Any) -> Figure:
    """For one image and each level: how strongly each input capsule is routed to the ten longest capsules.

    A level's inputs are the primary capsules, then the capsules of the level above. A coupling of 1 is an
    even share.
    """
    if np.size(image) != math.prod(model.input_shape[1:]):
        raise ValueError(f"Pass one image of shape {model.input_shape[1:]}. Received {np.shape(image)}.")
    tree, images = model.tree, np.reshape(image, (1, *model.input_shape[1:]))
    shown = [min(size, _SHOWN_CLASSES) + 2 for size in tree.sizes]
    figure = canvas.figure(10, 0.8 + 0.22 * sum(shown))
    grid = figure.add_gridspec(tree.depth, 2, width_ratios=(1, 5), height_ratios=shown)
    picture = figure.add_subplot(grid[:, 0])
    picture.imshow(_visible(images)[0])
    picture.set_axis_off()
    for level, (name, capsules) in enumerate(model.capsules(images).items()):
        lengths, names = np.linalg.norm(capsules.vectors[0], axis=-1), canvas.names(tree, level)
        longest, axes = np.argsort(-lengths)[:_SHOWN_CLASSES], figure.add_subplot(grid[level, 1])
        shares = len(lengths) * capsules.couplings[0].T[longest]
        figure.colorbar(
            axes.imshow(shares, "Blues", aspect="auto"), label="Coupling", aspect=shown[level], pad=0.01
        )
        axes.set_yticks(range(len(longest)), [f"{names[i]} {lengths[i]:.2f}" for i in longest], **canvas.NAME)
        axes.set_title(f"{name}: classes with their lengths", loc="left", fontsize=9, parse_math=False)
    axes.set_xlabel("Input capsule")
    return figure


def _visible(images: np.ndarray) -> np.ndarray:
    pixels = canvas.as_rgb(images.astype("float32"))
    return (pixels - pixels.min()) / (np.ptp(pixels) or 1)

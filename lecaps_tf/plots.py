"""Pictures of what a decoder draws. Each function returns a Matplotlib figure, and shows nothing itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hdcaps_tf.common import positive_int
from hdcaps_tf.data import feed
from hdcaps_tf.plots import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lecaps_tf.classifier import ReconstructingClassifier

_MAX_COLUMNS = 20
_INCHES_PER_IMAGE = 0.8


def reconstructions(model: ReconstructingClassifier, x: Any, count: int = 10) -> Figure:
    """The first `count` images above their reconstructions, under the names of their predicted classes."""
    images = feed.check_images(x, model.input_shape[1:])[: _columns("count", count)]
    capsules = model.encode(images)
    predicted = np.linalg.norm(capsules, axis=-1).argmax(axis=-1)
    names = [model.tree.paths[0][leaf][0] for leaf in predicted]
    return _grid(model, np.stack([images, model.decode(capsules)]), ["image", "redrawn"], names)


def dimensions(model: ReconstructingClassifier, image: Any, span: float = 0.25, steps: int = 11) -> Figure:
    """One image, redrawn with one number of its longest capsule changed at a time, by up to `span`."""
    if np.size(image) != np.prod(model.input_shape[1:]):
        raise ValueError(f"Pass one image of shape {model.input_shape[1:]}. Received {np.shape(image)}.")
    (capsules,) = model.encode(np.asarray(image)[None])
    leaf, dim = np.linalg.norm(capsules, axis=-1).argmax(), capsules.shape[-1]
    changes = np.linspace(-span, span, _columns("steps", steps))
    varied = np.tile(capsules, (dim * steps, 1, 1))
    varied[:, leaf] += np.kron(np.eye(dim), changes[:, None])
    drawn = model.decode(varied, np.full(len(varied), leaf)).reshape(dim, steps, *model.input_shape[1:])
    return _grid(model, drawn, [f"dim. {i}" for i in range(dim)], [f"{change:+.2f}" for change in changes])


def _columns(name: str, count: int) -> int:
    if positive_int(name, count) > _MAX_COLUMNS:
        raise ValueError(f"A figure holds at most {_MAX_COLUMNS} columns. Received `{name}={count}`.")
    return count


def _grid(model: ReconstructingClassifier, images: np.ndarray, rows: list[str], columns: list[str]) -> Figure:
    """Lay out images `(rows, columns, height, width, channels)` as one picture."""
    pixels = canvas.as_rgb(
        np.clip((images - model.scaling.offset.numpy()) / model.scaling.divisor.numpy(), 0, 1)
    )
    framed = np.pad(pixels, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1)
    height, width = framed.shape[2:4]
    size = (_INCHES_PER_IMAGE * len(columns) + 0.8, _INCHES_PER_IMAGE * len(rows) * height / width + 0.4)
    figure = canvas.figure(*size)
    axes = figure.subplots()
    axes.imshow(
        np.vstack([np.hstack(row) for row in framed]),
        extent=(0, len(columns), len(rows), 0),
        aspect=height / width,
    )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **canvas.NAME)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, fontsize=8)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)
    return figure

"""Running a classifier over arrays, splits and image files, a bounded number of images at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hdcaps_tf import memory
from hdcaps_tf.answers import Question
from hdcaps_tf.data import Split, decoding

if TYPE_CHECKING:
    import pandas as pd

    from hdcaps_tf.classifier import TreeClassifier

_PIXELS_PER_BATCH, _BYTES_PER_BATCH, _BATCH_SIZES = 1 << 18, 1 << 31, (16, 128)


def batch_size_for(model: TreeClassifier) -> int:
    """A batch that is large enough to be fast, and small enough for memory."""
    by_pixels = _PIXELS_PER_BATCH // math.prod(model.input_shape[1:3])
    return int(np.clip(min(by_pixels, _BYTES_PER_BATCH // memory.bytes_per_image(model)), *_BATCH_SIZES))


def scores(model: TreeClassifier, x: Any, batch_size: int | None = None) -> np.ndarray:
    """`predict`, without a progress bar, for a `Split` too."""
    size = batch_size or batch_size_for(model)
    if not isinstance(x, Split):
        return model.predict(x, size, verbose=0)
    step = decoding.chunk_size(x.image_shape)
    return np.concatenate(
        [scores(model, x.take(slice(i, i + step))[0], size) for i in range(0, len(x), step)]
    )


def classify_files(
    model: TreeClassifier, files: Sequence[Path], question: Question, batch_size: int | None = None
) -> pd.DataFrame:
    """The answers under a `file` column. If any file is unreadable, an `error` column says why."""
    import pandas as pd

    model.scaling.require_bytes()
    table = pd.concat(_tables(model, files, question, batch_size))
    return table if table["error"].notna().any() else table.drop(columns="error")


def _tables(
    model: TreeClassifier, files: Sequence[Path], question: Question, batch_size: int | None
) -> Iterator[pd.DataFrame]:
    start = 0
    for images, errors in decoding.chunks(files, model.input_shape[1:]):
        table = question.table(question.answer(scores(model, images, batch_size), model.confidence_weights))
        reasons = np.array([error or None for error in errors], object)[table.index]
        unreadable = reasons.astype(bool)
        table.loc[unreadable, table.columns.drop("path_rank", errors="ignore")] = None
        table.index += start
        table.insert(0, "file", [str(files[image]) for image in table.index])
        yield table.assign(error=reasons)[~(unreadable & table.index.duplicated())]
        start += len(images)

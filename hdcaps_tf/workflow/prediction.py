"""Answers for image files, as a CSV table."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.data import files
from hdcaps_tf.files import replacing
from hdcaps_tf.workflow import models

if TYPE_CHECKING:
    import pandas as pd

# A lone sign and a signed number are no formulas.
_FORMULA = re.compile(r"(?![+-][\d.]*\Z)[=+\-@\t\r]")


def predict(
    model: TreeClassifier | str | Path,
    images: str | Path | Iterable[str | Path],
    output: str | Path,
    **options: Any,
) -> pd.DataFrame:
    """Classify image files, folders or tables of them, write the answers to `output`, and return them.

    The options are those of `TreeClassifier.classify`. An unreadable file gets a row with its `error`.
    """
    sources, output = [images] if isinstance(images, str | Path) else list(images), Path(output).expanduser()
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise ValueError(f"The output must be a file whose name ends in .csv. Received: {output}")
    if output.resolve() in (Path(source).expanduser().resolve() for source in sources):
        raise ValueError(f"{output} is the input, and would be overwritten. Choose another output.")
    paths = files.list_images(sources)
    with replacing(output) as temporary:
        table = models.load(model).classify(paths, **options)
        shown = table.rename(columns=_inert)
        for name in shown.select_dtypes(exclude="number"):
            shown[name] = shown[name].map(_inert, na_action="ignore")
        shown.to_csv(temporary, index=False, float_format="%.6f", errors="backslashreplace")
    return table


def _inert(text: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would run it."""
    return f"'{text}" if _FORMULA.match(text) else text

"""The evaluation report: one HTML page with its pictures inside."""

import base64
import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hdcaps_tf import plots
from hdcaps_tf.answers import Answers
from hdcaps_tf.common import Config
from hdcaps_tf.data import decoding, folders
from hdcaps_tf.data.files import FileSplit

_MISTAKES, _CONFUSIONS, _THUMBNAIL = 24, 15, (144, 144, 3)
_MAX_DRAWN_CLASSES = 300


def render(split: FileSplit, answers: Answers, summary: Config, calibrated: bool) -> str:
    """The page for one answer per image of `split`."""
    import jinja2

    tree, true = split.tree, split.ids
    names = [[" › ".join(path) for path in level] for level in tree.paths]  # noqa: RUF001
    drawn = [level for level, size in enumerate(tree.sizes) if size <= _MAX_DRAWN_CLASSES]
    upper = tree.top(len(drawn)) if drawn else None
    shown = [upper.encode_ids(ids[:, drawn]) for ids in (true, answers.ids)] if upper else []
    wrong = (true >= 0) & (true != answers.ids)
    depths = (true >= 0).sum(axis=1) - 1
    mistaken = np.flatnonzero(wrong.any(axis=1))
    # The confidence in a path's first wrong step, which is the highest among its wrong steps.
    sureness = (answers.confidences * wrong).max(axis=1)
    pairs = {
        row: (names[depths[row]][true[row, depths[row]]], names[-1][answers.ids[row, -1]]) for row in mistaken
    }
    worst, files = mistaken[np.argsort(-sureness[mistaken], kind="stable")[:_MISTAKES]], split.files
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda share: "none" if share is None else f"{100 * share:.1f}%"
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))
    return template.render(
        **summary,
        calibrated=calibrated,
        sizes=dict(zip(tree.level_names, tree.sizes, strict=True)),
        undrawn=tree.level_names[len(drawn) :],
        tree=upper and _figure(plots.tree_accuracy(upper, *shown)),
        matrices={
            tree.level_names[level]: _figure(plots.confusion(upper, shown[0], shown[1], level))
            for level in drawn
            if upper and tree.sizes[level] > 1
        },
        confusions=Counter(pairs.values()).most_common(_CONFUSIONS),
        calibration=_figure(plots.calibration(tree, true, answers)),
        coverage=_figure(plots.coverage(tree, true, answers)),
        mistakes=[
            (_photo(files[row]), folders.clean(files[row].name), *pairs[row], sureness[row]) for row in worst
        ],
    )


def _figure(figure: Any) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return _address(content, "png")


def _photo(file: Path) -> str:
    content = io.BytesIO()
    Image.fromarray(decoding.decode(file, _THUMBNAIL)).save(content, "JPEG", quality=85)
    return _address(content, "jpeg")


def _address(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"

"""Scoring a model on labelled image files."""

from collections.abc import Sequence
from pathlib import Path

from hdcaps_tf import answers, inference, metrics
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Config
from hdcaps_tf.data import files
from hdcaps_tf.files import write_text
from hdcaps_tf.workflow import models, page


def evaluate(
    model: TreeClassifier | str | Path,
    source: str | Path,
    report: str | Path | None = None,
    *,
    min_confidence: float = 0.9,
    levels: Sequence[str] | None = None,
    skip_unreadable: bool = False,
) -> Config:
    """Score a model on images that it has not trained on.

    Args:
        model: A model or its file.
        source: Nested folders or a table, as for `train`. Every label must be in the model's tree.
        report: A folder in which to write `report.html`, a page that needs no other file.
        min_confidence: The threshold at which to count the answers.
        levels: For a table, the columns that hold the levels.
        skip_unreadable: Leave out missing and damaged files, where by default an error names them all.

    Returns:
        The count of `images`, the scores of `hd.answers.quality`, and under `paper` those of `report`.
    """
    listing, model = files.read_labels(source, levels), models.load(model)
    question = answers.Question(model.tree, min_confidence)
    model.scaling.require_bytes()
    if report is not None:
        report = Path(report).expanduser()
        report.mkdir(parents=True, exist_ok=True)
    split = files.read_images(listing, model.input_shape[1:], model.tree, skip_unreadable)
    scores = inference.scores(model, split)
    given = question.answer(scores, model.confidence_weights)
    summary = {
        "images": len(split),
        **answers.quality(model.tree, split.ids, given, min_confidence),
        "paper": metrics.report(model.tree, split.labels, scores),
    }
    if report is not None:
        write_text(report / "report.html", page.render(split, given, summary, model.calibration is not None))
    return summary

"""Paths with their confidences: what `classify` says about each image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from keras import ops

from hdcaps_tf import calibration
from hdcaps_tf.common import positive_int
from hdcaps_tf.data import feed
from hdcaps_tf.tree import LabelTree

if TYPE_CHECKING:
    import pandas as pd

_SCORES_AT_ONCE = 1 << 22


class Answers(NamedTuple):
    """The node ids of paths, and the confidence in each of their steps: both `(rows, depth)`."""

    ids: np.ndarray
    confidences: np.ndarray


@dataclass(frozen=True)
class Question:
    """What to say about each image. `TreeClassifier.classify` documents the settings."""

    tree: LabelTree
    min_confidence: float = 0.0
    top_k: int = 1
    within: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        positive_int("top_k", self.top_k)
        if not 0 <= self.min_confidence <= 1:
            raise ValueError(
                f"`min_confidence` must lie in 0..1, such as 0.9. Received: {self.min_confidence}"
            )
        columns = ["file", "error", "path_rank", *self._columns()]
        for name in (name for name in columns if columns.count(name) > 1):
            raise ValueError(
                f"A level cannot be named {name!r}, which is a column of the answers. Rename it."
            )
        self._allowed()

    def answer(self, scores: np.ndarray, weights: Any) -> Answers:
        """Each image's likeliest paths, in order, under calibration weights."""
        allowed, rows = self._allowed(), max(1, _SCORES_AT_ONCE // self.tree.num_nodes)
        return feed.by_batches(lambda some: self._answer(some, weights, allowed), rows, scores)

    def _answer(self, scores: np.ndarray, weights: Any, allowed: np.ndarray) -> Answers:
        tree = self.tree
        if not np.isfinite(scores).all():
            raise ValueError("The scores contain NaN, so there is no answer. Check the images and the model.")
        logits = np.where(
            allowed, ops.convert_to_numpy(calibration.leaf_logits(tree, scores, weights)), -np.inf
        )
        count = min(self.top_k, allowed.sum())
        best = logits.argmax(axis=1)[:, None] if count == 1 else np.argsort(-logits, kind="stable")[:, :count]
        ids = tree.ancestors[best]
        levels = tree.split(ops.convert_to_numpy(calibration.node_probabilities(tree, logits)))
        steps = [np.take_along_axis(level, ids[..., i], axis=1) for i, level in enumerate(levels)]
        # Rounding must not lift a child above its parent.
        confidences = np.minimum.accumulate(np.stack(steps, axis=-1), axis=-1)
        return Answers(ids.reshape(-1, tree.depth), confidences.reshape(-1, tree.depth).astype("float64"))

    def table(self, answers: Answers) -> pd.DataFrame:
        """Names and confidences by level, empty below the last sure step. The index counts the images."""
        import pandas as pd

        cells, count = [], min(self.top_k, self._allowed().sum())
        for names, ids, confidences in zip(
            self.tree.names, answers.ids.T, answers.confidences.T, strict=True
        ):
            named = np.array(names, object)[ids]
            given = pd.notna(named) & (confidences >= self.min_confidence)
            cells += [np.where(given, named, None), np.where(given, confidences, np.nan)]
        image, rank = np.divmod(np.arange(len(answers.ids)), count)
        ranks = {"path_rank": rank + 1} if self.top_k > 1 else {}
        table = pd.DataFrame({**ranks, **dict(zip(self._columns(), cells, strict=True))}, index=image)
        if count == 1:
            return table
        # A path that backs off to a part of a likelier one would say nothing new.
        news = [
            (confidences >= self.min_confidence) & ~pd.MultiIndex.from_arrays([image, ids]).duplicated()
            for ids, confidences in zip(answers.ids.T, answers.confidences.T, strict=True)
        ]
        return table[(rank == 0) | np.any(news, axis=0)]

    def _columns(self) -> list[str]:
        return [name + end for name in self.tree.level_names for end in ("", "_confidence")]

    def _allowed(self) -> np.ndarray:
        """Which leaves lie under `within`."""
        path = self.within
        if isinstance(path, str):
            # A name may itself hold a slash.
            nodes = (node for level in self.tree.paths for node in level)
            path = next((node for node in nodes if "/".join(node) == path.strip("/")), path.split("/"))
        (ids,) = self.tree.node_ids([tuple(path)])
        return ((self.tree.ancestors == ids) | (ids < 0)).all(axis=1)


def calibration_bins(confidences: np.ndarray, right: np.ndarray, bins: int = 15) -> np.ndarray:
    """For each equal span of confidence that holds an answer: their share, mean confidence and accuracy."""
    spans = np.minimum((confidences * bins).astype(int), bins - 1)
    counts, *sums = (np.bincount(spans, values, bins) for values in (None, confidences, right))
    used = counts > 0
    return np.stack([counts[used] / len(spans), *(each[used] / counts[used] for each in sums)], axis=1)


def quality(tree: LabelTree, true: np.ndarray, answers: Answers, min_confidence: float) -> dict[str, Any]:
    """How well one answer per image fits the labels `true`, which have -1 at unknown levels.

    Returns:
        `exact_match`; by level the `accuracy`, the expected `calibration_error` and the share `answered`
        at `min_confidence`; the share `answered` at any depth; and `answers_right`, the share of those
        answers that are right as far as they go.
    """
    known, right, sure = true >= 0, true == answers.ids, answers.confidences >= min_confidence
    levels = {}
    for i, name in enumerate(tree.level_names):
        if (rows := known[:, i]).any():
            share, confidence, accuracy = calibration_bins(answers.confidences[rows, i], right[rows, i]).T
            levels[name] = {
                "images": int(rows.sum()),
                "accuracy": float(right[rows, i].mean()),
                "calibration_error": float(share @ np.abs(confidence - accuracy)),
                "answered": float(sure[rows, i].mean()),
            }
    sound = (right | ~known | ~sure).all(axis=1)[sure[:, 0]]
    return {
        "exact_match": float((right | ~known).all(axis=1).mean()),
        "min_confidence": min_confidence,
        "answered": len(sound) / len(true),
        "answers_right": float(sound.mean()) if len(sound) else None,
        "levels": levels,
    }

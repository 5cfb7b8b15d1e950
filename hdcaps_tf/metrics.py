"""The HD-CapsNet paper's metrics: as streaming Keras metrics, and all at once in `report`.

Each level predicts its own argmax. For hP, hR and hF1 a sample's predicted set is those nodes and all
their ancestors, and its true set is the true path. Levels whose label is unknown are left out.
"""

from collections.abc import Callable
from functools import cached_property
from statistics import harmonic_mean
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from hdcaps_tf import targets
from hdcaps_tf.common import Config, Tensor, look_up, serializable
from hdcaps_tf.tree import LabelTree, as_tree

Ratio = tuple[Tensor, Tensor]
"""A numerator and a denominator per sample. A metric divides their sums."""


class _Comparison:
    """Predicted against true node ids, each a list with one `(batch,)` tensor per level."""

    def __init__(self, tree: LabelTree, true: list[Tensor], predicted: list[Tensor]) -> None:
        self.tree, self.true, self.predicted = tree, true, predicted
        self.known = [_count(ids >= 0) for ids in true]
        self.right = [_count(ops.equal(t, p)) for t, p in zip(true, predicted, strict=True)]

    def accuracy(self, level: int) -> Ratio:
        return self.right[level], self.known[level]

    def exact_match(self) -> Ratio:
        labelled = _count(sum(self.known) > 0)
        return _count(ops.equal(sum(self.right), sum(self.known))) * labelled, labelled

    def consistency(self) -> Ratio:
        everyone = consistent = ops.ones_like(self.known[0])
        for level in range(1, self.tree.depth):
            parents = targets.parents_of(self.tree, level, self.predicted[level])
            consistent = consistent * _count(ops.equal(parents, self.predicted[level - 1]))
        return consistent, everyone

    def precision(self) -> Ratio:
        return self._overlap

    def recall(self) -> Ratio:
        return self._overlap[0], sum(self.known)

    def f1(self) -> Ratio:
        shared, predicted = self._overlap
        return 2 * shared, predicted + sum(self.known)

    @cached_property
    def _overlap(self) -> Ratio:
        """The size of the intersection of the two sets, and the size of the predicted set."""
        shared = size = 0
        from_below: list[Tensor] = []
        for level in reversed(range(self.tree.depth)):
            own = ops.where(self.known[level] > 0, self.predicted[level], -1)
            nodes = [own, *from_below]
            for i, node in enumerate(nodes):
                new = _count(node >= 0)
                for earlier in nodes[:i]:
                    new = new * _count(ops.not_equal(node, earlier))
                size = size + new * self.known[level]
                shared = shared + new * _count(ops.equal(node, self.true[level]))
            if level:
                from_below = [ops.where(n >= 0, targets.parents_of(self.tree, level, n), -1) for n in nodes]
        return shared, size


def _count(condition: Tensor) -> Tensor:
    return ops.cast(condition, "float32")


def _per_sample(ratio: Ratio) -> Ratio:
    return ops.divide_no_nan(*ratio), _count(ratio[1] > 0)


_AVERAGES: dict[str, Callable[[Ratio], Ratio]] = {"samples": _per_sample, "pooled": lambda ratio: ratio}


class _TreeMetric(keras.metrics.Metric):
    default_name: ClassVar[str]

    def __init__(self, tree: LabelTree | Config, name: str | None = None, dtype: Any = "float32") -> None:
        # A level's name may hold characters that the backends refuse in a variable's scope.
        super().__init__(name=self.default_name, dtype=dtype)
        self.tree = as_tree(tree)
        self.total = self.add_variable((), "zeros", name="total")
        self.count = self.add_variable((), "zeros", name="count")
        self.name = name or self.default_name
        self._direction = "up"

    def ratio(self, comparison: _Comparison) -> Ratio:
        raise NotImplementedError

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        predicted = [ops.argmax(level, axis=-1) for level in self.tree.split(ops.convert_to_tensor(y_pred))]
        ratio = self.ratio(_Comparison(self.tree, targets.level_ids(self.tree, y_true), predicted))
        weight = 1.0 if sample_weight is None else ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        for variable, values in zip((self.total, self.count), ratio, strict=True):
            variable.assign_add(ops.cast(ops.sum(values * weight), variable.dtype))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)

    def get_config(self) -> Config:
        return {**super().get_config(), "tree": self.tree.get_config()}


@serializable
class LevelAccuracy(_TreeMetric):
    """The accuracy of one level's argmax, logged as `<level name>_accuracy`.

    Args:
        tree: The label tree.
        level: A level's name or position. The default is the leaves.
    """

    default_name = "accuracy"

    def __init__(self, tree: LabelTree | Config, level: int | str = -1, **kwargs: Any) -> None:
        super().__init__(tree, **kwargs)
        self.level = self.tree.level_index(level)
        self.name = kwargs.get("name") or f"{self.tree.level_names[self.level]}_accuracy"

    def ratio(self, comparison: _Comparison) -> Ratio:
        return comparison.accuracy(self.level)

    def get_config(self) -> Config:
        return {**super().get_config(), "level": self.level}


class _SetMetric(_TreeMetric):
    def __init__(self, tree: LabelTree | Config, average: str = "samples", **kwargs: Any) -> None:
        super().__init__(tree, **kwargs)
        self.average = average
        self._average = look_up("average", average, _AVERAGES)

    def get_config(self) -> Config:
        return {**super().get_config(), "average": self.average}


@serializable
class HierarchicalPrecision(_SetMetric):
    """hP: the share of the predicted set that lies on the true path.

    Args:
        tree: The label tree.
        average: `"samples"` averages each sample's value, as the paper's tables do. `"pooled"` divides
            the totals, as its Eqs. 8 to 10 do.
    """

    default_name = "hP"

    def ratio(self, comparison: _Comparison) -> Ratio:
        return self._average(comparison.precision())


@serializable
class HierarchicalRecall(_SetMetric):
    """hR: the share of the true path that lies in the predicted set. Arguments as for hP."""

    default_name = "hR"

    def ratio(self, comparison: _Comparison) -> Ratio:
        return self._average(comparison.recall())


@serializable
class HierarchicalF1(_SetMetric):
    """hF1: the harmonic mean of hP and hR. Arguments as for hP."""

    default_name = "hF1"

    def ratio(self, comparison: _Comparison) -> Ratio:
        return self._average(comparison.f1())


@serializable
class Consistency(_TreeMetric):
    """The share of samples whose predictions form a real path, right or wrong."""

    default_name = "consistency"

    def ratio(self, comparison: _Comparison) -> Ratio:
        return comparison.consistency()


@serializable
class ExactMatch(_TreeMetric):
    """The share of samples that are right at every level."""

    default_name = "exact_match"

    def ratio(self, comparison: _Comparison) -> Ratio:
        return comparison.exact_match()


def level_accuracies(tree: LabelTree) -> list[LevelAccuracy]:
    """One `LevelAccuracy` per level."""
    return [LevelAccuracy(tree, level) for level in range(tree.depth)]


def paper_metrics(tree: LabelTree) -> list[keras.metrics.Metric]:
    """Every column of the paper's tables that can be streamed, which is all but mAP."""
    others = (HierarchicalPrecision, HierarchicalRecall, HierarchicalF1, Consistency, ExactMatch)
    return [*level_accuracies(tree), *(metric(tree) for metric in others)]


def report(
    tree: LabelTree, y_true: Any, scores: ArrayLike, average: str = "samples", best_path: bool = False
) -> dict[str, float]:
    """Every column of the paper's tables, as fractions.

    Args:
        tree: The label tree.
        y_true: Leaf ids, paths or soft targets.
        scores: A model's output, `(n, num_nodes)`.
        average: How hP, hR and hF1 are averaged: `"samples"` or `"pooled"`.
        best_path: Predict by `tree.decode` instead of each level's argmax. mAP is the same either way.

    Returns:
        One accuracy per level name, then `mAP`, `hP`, `hR`, `hF1`, `consistency` and `exact_match`.
        mAP is the harmonic mean over levels of the mean average precision of the classes that occur.
    """
    averaged = look_up("average", average, _AVERAGES)
    labels, scores = targets.as_array(tree, y_true), np.asarray(scores)
    levels = tree.split(scores)
    if scores.ndim != 2 or len(scores) != len(labels) or not len(labels):
        raise ValueError(f"Expected one row of scores per label. Received {len(labels)} and {scores.shape}.")
    if np.isnan(scores).any():
        raise ValueError("The scores contain NaN. Check the images and the model's training loss.")
    true = targets.level_ids(tree, labels)
    predicted = tree.decode(scores).T if best_path else [level.argmax(axis=-1) for level in levels]
    comparison = _Comparison(tree, true, [ops.convert_to_tensor(ids, "int32") for ids in predicted])
    precisions = [_mean_average_precision(np.asarray(t), s) for t, s in zip(true, levels, strict=True)]
    return {
        **{name: _divide(comparison.accuracy(i)) for i, name in enumerate(tree.level_names)},
        "mAP": float(harmonic_mean([p for p in precisions if not np.isnan(p)] or [np.nan])),
        "hP": _divide(averaged(comparison.precision())),
        "hR": _divide(averaged(comparison.recall())),
        "hF1": _divide(averaged(comparison.f1())),
        "consistency": _divide(comparison.consistency()),
        "exact_match": _divide(comparison.exact_match()),
    }


def _divide(ratio: Ratio) -> float:
    total, count = (np.asarray(values).sum(dtype="float64") for values in ratio)
    return float(total / count) if count else np.nan


def _mean_average_precision(true: np.ndarray, scores: np.ndarray) -> float:
    """The mean over classes of the precision at each positive's score. Ties count together."""
    known = true >= 0
    true, columns = true[known], scores[known].T
    averages = []
    for node in np.unique(true):
        everyone, positives = np.sort(columns[node]), np.sort(columns[node][true == node])
        hits = len(positives) - np.searchsorted(positives, positives)
        averages.append(np.mean(hits / (len(everyone) - np.searchsorted(everyone, positives))))
    return float(np.mean(averages)) if averages else np.nan

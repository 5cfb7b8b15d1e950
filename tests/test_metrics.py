from statistics import harmonic_mean

import keras
import numpy as np
import pytest
import reference
from helpers import trees
from hiclass import metrics as hiclass
from hypothesis import given
from sklearn.metrics import average_precision_score

import hdcaps_tf as hd


def test_report_equals_the_authors(authors, tree):
    expected = dict(zip(tree.level_names, authors["accuracy"], strict=True))
    expected |= {key: float(authors[key]) for key in ("mAP", "hP", "hR", "hF1", "consistency", "exact_match")}
    found = hd.metrics.report(tree, authors["leaves"], authors["scores"])
    assert list(found) == list(expected)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("soft", [False, True])
def test_streaming_over_uneven_batches_equals_the_authors(authors, tree, soft):
    labels = tree.encode(authors["leaves"]) if soft else authors["leaves"]
    expected = [
        *authors["accuracy"],
        *(authors[k] for k in ("hP", "hR", "hF1", "consistency", "exact_match")),
    ]
    for metric, value in zip(hd.metrics.paper_metrics(tree), expected, strict=True):
        metric = keras.metrics.deserialize(keras.metrics.serialize(metric))
        for rows in (slice(7), slice(7, 8), slice(8, None)):
            metric.update_state(labels[rows], authors["scores"][rows])
        assert float(metric.result()) == pytest.approx(value)


@given(trees())
def test_report_equals_a_loop_and_scikit_learn(tree):
    rng = np.random.default_rng(0)
    leaves, scores = rng.integers(tree.num_leaves, size=20), rng.random((20, tree.num_nodes)).round(1)
    expected = reference.set_metrics(tree, leaves, scores)
    levels = zip(tree.split(tree.encode(leaves)), tree.split(scores), strict=True)
    expected["mAP"] = harmonic_mean(
        [
            np.mean([average_precision_score(t[:, k], s[:, k]) for k in np.flatnonzero(t.any(0))])
            for t, s in levels
        ]
    )
    found = hd.metrics.report(tree, leaves, scores)
    assert {key: found[key] for key in expected} == pytest.approx(expected)


@given(trees())
def test_pooled_metrics_equal_hiclass(tree):
    rng = np.random.default_rng(0)
    leaves, scores = rng.integers(tree.num_leaves, size=30), rng.random((30, tree.num_nodes))

    def paths(nodes):
        """Several paths per sample, which is how HiClass takes a prediction that is no single path."""
        rows = [sorted(reference.with_ancestors(tree, level, node)) for level, node in nodes]
        return [[f"{level}:{node}" for level, node in row] + [""] * (tree.depth - len(row)) for row in rows]

    true = np.array([paths([(tree.depth - 1, leaf)] * tree.depth) for leaf in leaves])
    predicted = np.array([paths(enumerate(level.argmax() for level in tree.split(row))) for row in scores])
    found = hd.metrics.report(tree, leaves, scores, average="pooled")
    for cls, function in [
        (hd.metrics.HierarchicalPrecision, hiclass.precision),
        (hd.metrics.HierarchicalRecall, hiclass.recall),
        (hd.metrics.HierarchicalF1, hiclass.f1),
    ]:
        metric, expected = cls(tree, average="pooled"), function(true, predicted)
        assert float(metric(leaves, scores)) == pytest.approx(expected)
        assert found[metric.name] == pytest.approx(expected)


def test_the_best_path_is_consistent(authors, tree):
    found = hd.metrics.report(tree, authors["leaves"], authors["scores"], best_path=True)
    right = np.mean(tree.decode(authors["scores"])[:, -1] == authors["leaves"])
    assert (found["consistency"], found["exact_match"], found["fine"]) == pytest.approx((1, right, right))


def test_a_sample_weight_repeats_a_sample(authors, tree):
    leaves, scores, counts = authors["leaves"], authors["scores"], np.arange(60) % 3
    for weighted, repeated in zip(
        hd.metrics.paper_metrics(tree), hd.metrics.paper_metrics(tree), strict=True
    ):
        expected = float(repeated(leaves.repeat(counts), scores.repeat(counts, axis=0)))
        assert float(weighted(leaves, scores, sample_weight=counts)) == pytest.approx(expected)


def test_unknown_levels_are_left_out():
    tree = hd.LabelTree.from_paths([("a", "x"), ("a", "y"), ("b", "z")])
    found = hd.metrics.report(tree, [("a",), ("a", "x"), ()], tree.encode([1, 1, 2]))
    expected = {"coarse": 1, "fine": 0, "hP": 0.75, "hR": 0.75, "exact_match": 0.5}
    assert {key: found[key] for key in expected} == expected


def test_errors(authors, tree):
    with pytest.raises(ValueError, match="one row of scores per label"):
        hd.metrics.report(tree, [0, 1], authors["scores"])
    with pytest.raises(ValueError, match="samples, pooled"):
        hd.metrics.HierarchicalF1(tree, average="macro")
    with pytest.raises(ValueError, match="Unknown level 'top'"):
        hd.metrics.LevelAccuracy(tree, "top")

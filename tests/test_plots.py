import numpy as np
import pytest
from helpers import random_data, tree_of
from sklearn.metrics import confusion_matrix, recall_score

import hdcaps_tf as hd

TREE = hd.LabelTree.from_paths([("a", r"$\nothing$"), ("b", "x"), ("a", "y"), ("c",)], [r"$\no$", "_kind"])
PREDICTED, TRUE = np.random.default_rng(0).integers(4, size=(2, 60))
SCORES = TREE.encode(PREDICTED)


def drawn(figure):
    figure.draw_without_rendering()
    return figure.axes


def test_confusion_puts_siblings_together():
    axes = drawn(hd.plots.confusion(TREE, TRUE, SCORES))[0]
    expected = confusion_matrix(TRUE, PREDICTED, labels=[0, 2, 1, 3], normalize="true")
    np.testing.assert_allclose(axes.images[0].get_array(), 100 * expected)
    assert [label.get_text() for label in axes.get_yticklabels()] == [r"$\nothing$", "y", "x", "c"]
    assert len(axes.patches) == 3


def test_tree_accuracy_is_each_nodes_recall():
    axes = drawn(hd.plots.tree_accuracy(TREE, TRUE, SCORES))[0]
    for dots, nodes in zip(axes.collections, TREE.ancestors.T, strict=True):
        expected = recall_score(nodes[TRUE], nodes[PREDICTED], average=None)
        np.testing.assert_allclose(dots.get_array(), 100 * expected)


def test_predictions_name_the_right_class_beside_a_wrong_one():
    x, scores = random_data(TREE, 2)[0], TREE.encode([1, 2])
    texts = [
        [t.get_text() for t in axes.texts] for axes in drawn(hd.plots.predictions(TREE, x, scores, [1, 0]))
    ]
    assert texts == [["b", "x"], ["a", r"y (is $\nothing$)"]]
    assert drawn(hd.plots.predictions(TREE, x, scores))[1].texts[1].get_text() == "y"


def test_training_curves_show_what_the_history_has():
    history = {"loss": [2, 1], "val_loss": [3, 2], r"$\no$_weight": [0.4, 0.3], "seconds": [9, 9]}
    panels = drawn(hd.plots.training_curves(history))
    assert [[list(line.get_ydata()) for line in axes.lines] for axes in panels] == [
        [[2, 1], [3, 2]],
        [[0.4, 0.3]],
    ]


def test_couplings_are_sorted_by_length():
    model, x = hd.HDCapsNet(TREE, (16, 16, 1)), random_data(TREE, 1, (16, 16, 1))[0]
    shown = [axes.images[0].get_array() for axes in drawn(hd.plots.couplings(model, x[0])) if axes.images]
    vectors, couplings = model.capsules(x)["_kind"]
    order = np.linalg.norm(vectors[0], axis=-1).argsort()[::-1]
    np.testing.assert_allclose(shown[-1], 4 * couplings[0][:, order].T, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hd.plots.confusion(TREE, TRUE[:5], SCORES), "one row of scores per label"),
        (lambda: hd.plots.tree_accuracy(tree_of(1001), [0], np.ones((1, 1001))), "at most 1,000"),
        (lambda: hd.plots.training_curves({}), "no epoch"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()

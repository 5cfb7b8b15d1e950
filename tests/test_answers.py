"""Confidences, calibration and `classify`."""

from functools import partial

import keras
import numpy as np
import pytest
from helpers import Tiny, random_data, trees
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.calibration import calibration_curve

import hdcaps_tf as hd
from hdcaps_tf import calibration
from hdcaps_tf.answers import Answers, Question, quality

BIRDS = hd.LabelTree.from_paths(
    [("gull", "herring"), ("gull", "ivory"), ("tern", "arctic"), ("a/b",)], ["kind", "species"]
)
BY_LEAVES = [[0, 0], [0, 1]]


def ask(leaves, **options):
    question, scores = Question(BIRDS, **options), np.array([[1, 1, 1, *leaves]], "float32")
    return (
        question.table(question.answer(scores, BY_LEAVES))
        .astype(object)
        .fillna("")
        .map(_rounded)
        .values.tolist()
    )


def _rounded(cell):
    return round(cell, 3) if isinstance(cell, float) else cell


def test_answers_back_off_rank_and_keep_within_a_subtree():
    leaves = [0.5, 0.4, 0.07, 0.03]
    assert ask(leaves) == [["gull", 0.9, "herring", 0.5]]
    assert ask(leaves, min_confidence=0.8) == [["gull", 0.9, "", ""]]
    assert ask(leaves, min_confidence=0.95) == [["", "", "", ""]]
    assert ask(leaves, top_k=9)[2:] == [[3, "tern", 0.07, "arctic", 0.07], [4, "a/b", 0.03, "", ""]]
    assert ask(leaves, top_k=9, min_confidence=0.95) == [[1, "", "", "", ""]]
    assert [row[0] for row in ask(leaves, top_k=9, min_confidence=0.45)] == [1]
    assert [row[0] for row in ask([0.9, 0.01, 0.06, 0.03], top_k=9, min_confidence=0.05)] == [1, 2]
    assert ask(leaves, within="tern") == ask(leaves, within=["tern"]) == [["tern", 1, "arctic", 1]]
    assert ask(leaves, within="a/b") == [["a/b", 1, "", ""]]
    assert ask(leaves, within="gull", top_k=3) == [
        [1, "gull", 1, "herring", 0.556],
        [2, "gull", 1, "ivory", 0.444],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_confidence": 90}, "0..1"),
        ({"top_k": 0}, "top_k"),
        ({"within": "Gull"}, "outside the tree.*most alike is ..gull"),
    ],
)
def test_a_bad_question(options, message):
    with pytest.raises(ValueError, match=message):
        Question(BIRDS, **options)


@pytest.mark.both
@given(trees(), st.integers(0, 100))
def test_confidences_are_sums_over_leaves_along_a_real_path(tree, seed):
    rng = np.random.default_rng(seed)
    scores, weights = rng.random((4, tree.num_nodes), "float32"), 3 * rng.random((tree.depth, 2))
    ids, confidences = Question(tree).answer(scores, weights)
    for row, levels in enumerate(zip(*tree.split(scores), strict=True)):
        odds = np.ones(tree.num_leaves)
        for leaf, path in enumerate(tree.ancestors):
            for level, node, (linear, power) in zip(levels, path, weights, strict=True):
                odds[leaf] *= np.exp(linear * level[node]) * level[node] ** power
        assert ids[row].tolist() == tree.ancestors[odds.argmax()].tolist()
        np.testing.assert_allclose(
            confidences[row], odds @ (tree.ancestors == ids[row]) / odds.sum(), atol=1e-5
        )
    assert (np.diff(confidences) <= 0).all()


def test_calibration_recovers_the_odds_that_drew_the_labels(tree, rng):
    scores = rng.random((6000, tree.num_nodes), "float32")
    logits = 9 * tree.split(scores)[-1]
    true = tree.ancestors[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    partial = np.where((np.arange(6000) % 3 == 0)[:, None] & (np.arange(3) > 0), -1, true)
    start = calibration.default_weights(tree, None)
    weights = calibration.fit_weights(tree, scores[:3000], partial[:3000], start)
    before, after = (
        quality(tree, true[3000:], Question(tree).answer(scores[3000:], w), 0.9)["levels"]
        for w in (start, weights)
    )
    assert weights[-1, 0] == pytest.approx(9, abs=1) and weights[:-1].max() < 0.4
    assert (
        max(level["calibration_error"] for level in after.values())
        < 0.03
        < before["coarse"]["calibration_error"]
    )


def test_a_few_right_answers_do_not_make_a_model_certain():
    tree = hd.LabelTree.flat(2)
    scores = np.array([[0.8, 0.2], [0.2, 0.8]] * 2, "float32")
    weights = calibration.fit_weights(tree, scores, np.array([[0], [1]] * 2), np.array([[0.0, 1.0]]))
    assert Question(tree).answer(scores, weights).confidences == pytest.approx(11 / 12, abs=0.01)


def test_quality_against_scikit_learn(rng):
    tree, confidences = hd.LabelTree.flat(2), rng.random(500)
    right = rng.random(500) < confidences**2
    found = quality(
        tree, right[:, None].astype(int), Answers(np.ones((500, 1), int), confidences[:, None]), 0.8
    )
    accuracy, confidence = calibration_curve(right, confidences, n_bins=15, strategy="uniform")
    expected = np.histogram(confidences, 15, (0, 1))[0] @ np.abs(accuracy - confidence) / 500
    assert found["levels"]["label"]["calibration_error"] == pytest.approx(expected)
    assert found["answers_right"] == right[confidences >= 0.8].mean()
    assert found["answered"] == (confidences >= 0.8).mean()


@pytest.mark.both
def test_calibration_is_saved_and_training_clears_it(tree, tmp_path):
    model, (x, y) = Tiny(tree), random_data(tree, 40)
    with pytest.warns(UserWarning, match="not calibrated"):
        raw = model.classify(x)
    assert raw["fine"].tolist() == [tree.names[-1][leaf] for leaf in tree.decode(model.predict(x))[:, -1]]
    data = hd.data.Dataset(hd.data.Split(tree, x, y))
    hd.train(
        model, data, "fast", 1, validation=hd.data.Split(tree, *random_data(tree, 40, seed=1)), verbose=0
    )
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.calibration is not None and loaded.classify(x).equals(model.classify(x))
    loaded.compile()
    loaded.fit(x, y, verbose=0)
    assert loaded.calibration is None


@pytest.mark.filterwarnings("ignore:The confidences")
def test_divided_pixels_are_refused_by_a_model_of_bytes(tree):
    model, (x, y) = Tiny(tree), random_data(tree, 4)
    model.adapt(x)
    model.compile()
    assert len(model.classify(x.astype("float32"))) == 4
    for call in (model.classify, model.predict, partial(model.evaluate, y=y), partial(model.fit, y=y)):
        with pytest.raises(ValueError, match="without dividing"):
            call(x / 255)
    model.adapt(x / 255)
    assert len(model.classify(x / 255)) == 4


@pytest.mark.filterwarnings("ignore:The confidences")
def test_pillow_images_count_as_arrays(tree):
    model, (x, _) = Tiny(tree), random_data(tree, 2)
    pictures = [Image.fromarray(image[..., 0]) for image in x]
    assert model.classify(pictures).equals(model.classify(x))
    with pytest.raises(ValueError, match="Add a batch axis"):
        model.classify(pictures[0])

import json
import math

import numpy as np
import pandas as pd
import pytest
from helpers import trees
from hypothesis import given

from hdcaps_tf import LabelTree

PATHS = [("cat", "other"), ("dog", "pug"), ("dog", "other"), ("fish",)]


def test_from_parents_keeps_the_ids(tree):
    assert (tree.sizes, tree.num_nodes, tree.level_names) == ((2, 6, 10), 18, ("coarse", "medium", "fine"))
    assert np.flatnonzero(tree.encode([7])[0]).tolist() == [1, 2 + 5, 8 + 7]


def test_namesakes_under_different_parents_differ():
    tree = LabelTree.from_paths(PATHS * 2 + [("dog",)], level_names=["kind", "breed"])
    assert tree.sizes == (3, 4)
    assert tree.paths[-1] == tuple(PATHS)
    assert tree.node_ids(PATHS).tolist() == [[0, 0], [1, 1], [1, 2], [2, 3]]


def test_a_short_path_is_a_leaf_or_a_partial_label():
    tree = LabelTree.from_paths(PATHS)
    assert tree.encode([("fish",), ("dog",), ()]).tolist() == [
        [0, 0, 1, 0, 0, 0, 1],
        [0, 1] + [0] * 5,
        [0] * 7,
    ]


def test_paths_from_a_table():
    table = pd.DataFrame([*PATHS[:3], ("fish", None)], columns=["kind", "breed"])
    tree = LabelTree.from_paths(table)
    assert tree.paths == LabelTree.from_paths(PATHS).paths
    assert tree.node_ids(table)[:, -1].tolist() == [0, 1, 2, 3]


def test_from_ids_finds_the_parents(tree):
    assert LabelTree.from_ids(tree.ancestors[::-1]) == tree


@given(trees())
def test_decode_is_the_best_of_all_paths(tree):
    scores = np.random.default_rng(0).random((8, tree.num_nodes))
    for row, found in zip(scores, tree.decode(scores), strict=True):
        paths = [[leaf] for leaf in range(tree.num_leaves)]
        for parents in reversed(tree.parents):
            paths = [[parents[path[0]], *path] for path in paths]
        levels = tree.split(row)
        best = max(paths, key=lambda path: math.prod(s[i] for s, i in zip(levels, path, strict=True)))
        assert found.tolist() == best


@given(trees())
def test_round_trips(tree):
    leaves = np.arange(tree.num_leaves)
    assert tree.decode(tree.encode(leaves))[:, -1].tolist() == leaves.tolist()
    np.testing.assert_array_equal(tree.encode(list(tree.paths[-1])), tree.encode(leaves[:, None]))
    assert LabelTree.from_config(json.loads(json.dumps(tree.get_config()))) == tree


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: LabelTree.from_ids([[0, 0], [1, 1], [1, 0]]), "Node 0 of level 'fine' has two parents"),
        (lambda t: LabelTree.from_parents([[0, [0, 1], 1]]), "Node 1 has two parents"),
        (lambda t: LabelTree.from_parents([[0, 2, 2]]), "Node 1 of level 'coarse' has no child"),
        (lambda t: LabelTree.from_parents([[0, 1], [0, 1, 2]]), "Parent 2 is not in level 'medium'"),
        (lambda t: LabelTree.from_parents([[0, -1]]), "Parent -1"),
        (lambda t: LabelTree.from_parents([0, 0, 1]), "one list per level"),
        (lambda t: LabelTree.from_paths([]), "at least one level"),
        (lambda t: LabelTree.from_paths([("a", None, "c")]), "skips a level"),
        (lambda t: LabelTree.from_paths(PATHS, level_names=["a", "a"]), "2 different names"),
        (lambda t: LabelTree.flat(["a", "a"]), "share a name"),
        (lambda t: t.encode([0, 10]), r"Label 10 \(row 1\) is outside the tree"),
        (lambda t: t.encode([-1]), "outside the tree"),
        (lambda t: t.encode([1.5]), "outside the tree"),
        (lambda t: t.encode([("0", "5")]), "outside the tree"),
        (lambda t: t.split(np.zeros((2, 10))), "Expected 18 scores"),
        (lambda t: t.decode(np.full((1, 18), np.nan)), "NaN"),
    ],
)
def test_errors(tree, call, message):
    with pytest.raises(ValueError, match=message):
        call(tree)


def test_a_data_frame_names_the_levels():
    frame = pd.DataFrame([("cat", "siamese"), ("dog", "pug")], columns=["kind", "breed"])
    assert LabelTree.from_paths(frame).level_names == ("kind", "breed")


def test_decoding_keeps_the_known_levels_of_a_partial_label():
    tree = LabelTree.from_paths([("cat", "siamese"), ("dog", "pug")])
    assert tree.decode(tree.encode([("dog",)])).tolist() == [[1, 1]]


def test_numbers_that_are_not_the_ids_are_refused_as_names():
    with pytest.raises(ValueError, match="as strings"):
        LabelTree.flat([1, 2, 3])


def test_classes_may_be_renamed_but_not_reordered():
    pets = LabelTree.flat(["cat", "dog"])
    pets.require_same_ids(LabelTree.flat(2), "one", "two")
    with pytest.raises(ValueError, match=r"leaf 0 is \('cat',\) in one and \('dog',\) in two"):
        pets.require_same_ids(LabelTree.flat(["dog", "cat"]), "one", "two")

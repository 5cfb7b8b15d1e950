import keras
import numpy as np
import pytest
import reference
from helpers import numpy, tree_of, trees
from hypothesis import given

import hdcaps_tf as hd
from hdcaps_tf import device

pytestmark = pytest.mark.both


@pytest.mark.parametrize(("targets", "key"), [("leaves", "loss_hard"), ("mixed_targets", "loss_mixed")])
@pytest.mark.parametrize(("share", "suffix"), [(0.2, ""), (0, "_no_consistency")])
def test_loss_equals_the_authors(authors, tree, targets, key, share, suffix):
    loss = hd.losses.HierarchicalLoss(tree, consistency_weight=share)
    np.testing.assert_allclose(numpy(loss.level_weights), authors["initial_level_weights"], rtol=1e-6)
    assert float(loss(authors[targets], authors["scores"])) == pytest.approx(authors[key + suffix], rel=1e-5)


@given(trees())
def test_loss_equals_a_loop(tree):
    rng = np.random.default_rng(0)
    first, second = (tree.encode(rng.integers(tree.num_leaves, size=9)) for _ in range(2))
    targets, scores, weights = 0.7 * first + 0.3 * second, rng.random(first.shape), rng.random(tree.depth)
    tree.split(targets)[-1][:3] = 0
    found = hd.losses.HierarchicalLoss(tree, 0.3, weights, reduction=None)(targets, scores)
    expected = reference.hierarchical_losses(tree, targets, scores, weights, 0.3)
    np.testing.assert_allclose(numpy(found), expected, rtol=1e-4)


def test_margin_loss_by_hand():
    lengths = np.array([[0.5, 0.3, 0.0]])
    assert float(hd.losses.MarginLoss()([0], lengths)) == pytest.approx(0.4**2 + 0.5 * 0.2**2)
    loss = hd.losses.MarginLoss.from_config(hd.losses.MarginLoss(0.95, 0.05, 1).get_config())
    assert float(loss([[1, 0, 0]], lengths)) == pytest.approx(0.45**2 + 0.25**2)


def test_large_ids_survive_a_bfloat16_policy():
    tree = tree_of(3, 1000)
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        assert float(hd.losses.HierarchicalLoss(tree)(np.array([777]), tree.encode([777]))) == 0
    finally:
        keras.config.set_dtype_policy("float32")


def test_a_label_outside_the_tree_is_never_a_plain_number(tree):
    loss, scores = hd.losses.HierarchicalLoss(tree), np.full((1, 18), 0.5)
    if device.fused_kernels():
        with pytest.raises(Exception, match="outside the tree"):
            loss([10], scores)
    else:
        assert np.isnan(float(loss([10], scores)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: hd.losses.HierarchicalLoss(t, level_weights=[1, 1]), "must be 3 numbers"),
        (lambda t: hd.losses.HierarchicalLoss(t, consistency_weight=2), "must lie in 0..1"),
        (lambda t: hd.losses.HierarchicalLoss(t)(np.zeros((2, 10)), np.zeros((2, 18))), r"shape \(n, 18\)"),
        (lambda t: hd.losses.MarginLoss(0.1, 0.9), "lower < upper"),
    ],
)
def test_errors(tree, call, message):
    with pytest.raises(ValueError, match=message):
        call(tree)

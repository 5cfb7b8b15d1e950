"""From a model's scores to probabilities that agree with the tree, and with how often it is right.

A leaf's logit is a weighted sum, over its path, of each node's score and of that score's logarithm. A node's
probability is the sum of its leaves', so it can never rise with depth. Calibration fits the weights.
"""

from typing import Any

import numpy as np
from keras import ops

from hdcaps_tf.common import Tensor
from hdcaps_tf.losses import LevelCrossEntropy
from hdcaps_tf.tree import LabelTree

_TINY = 1e-12
_MAX_ROWS, _MAX_VALUES = 20_000, 200_000_000
_PULL_TO_START = 0.02


def default_weights(tree: LabelTree, loss: Any) -> np.ndarray:
    """Weights `(depth, 2)` before calibration: the loss's logits, or else the product along a path."""
    weights = np.zeros((tree.depth, 2))
    if isinstance(loss, LevelCrossEntropy):
        weights[-1] = (0, 1) if loss.scale is None else (loss.scale, 0)
    else:
        weights[:, 1] = 1
    return weights


def leaf_logits(tree: LabelTree, scores: Tensor, weights: Any) -> Tensor:
    """The logit of each leaf, `(n, num_leaves)`."""
    pairs = zip(np.ravel(weights), _terms(tree, scores), strict=True)
    return sum(float(weight) * term for weight, term in pairs if weight)


def node_probabilities(tree: LabelTree, logits: Tensor) -> Tensor:
    """The probability of every node, `(n, num_nodes)`, in operations that every export format has."""
    leaves, order = ops.softmax(logits), np.lexsort(tree.ancestors.T[::-1])
    running = ops.pad(ops.cumsum(ops.take(leaves, order, axis=1), axis=1), ((0, 0), (1, 0)))
    levels = []
    for nodes in tree.ancestors[order].T[:-1]:
        _, starts, counts = np.unique(nodes, return_index=True, return_counts=True)
        levels.append(ops.take(running, starts + counts, axis=1) - ops.take(running, starts, axis=1))
    return ops.clip(ops.concatenate([*levels, leaves], axis=1), 0, 1)


def fit_weights(tree: LabelTree, scores: np.ndarray, ids: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The weights under which labels `ids`, with -1 at unknown levels, are the most likely.

    As in Platt's scaling, the labels are softened by `1 / (n + 2)`, so that a few images that are all
    right do not make the model certain.
    """
    from scipy import optimize, special

    labelled = np.flatnonzero(ids[:, 0] >= 0)
    if not len(labelled):
        raise ValueError("No image has a label, so there is nothing to calibrate on.")
    rows = labelled[:: 1 + len(labelled) // min(_MAX_ROWS, _MAX_VALUES // (tree.num_leaves * start.size))]
    terms = np.stack([ops.convert_to_numpy(term) for term in _terms(tree, scores[rows])], axis=-1)
    deepest = (ids[rows] >= 0).sum(axis=1) - 1
    allowed = tree.ancestors.T[deepest] == ids[rows, deepest][:, None]
    doubt, mean_terms = 1 / (len(rows) + 2), terms.mean(axis=1).sum(axis=0)

    def normalised(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-sum-exp and the softmax of each row, from one pass of `exp`."""
        shares = special.softmax(logits, axis=1)
        return logits.max(axis=1) - np.log(shares.max(axis=1)), shares

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (terms @ weights.astype("float32")).astype("float64")
        (total, shares), (label, own_shares) = map(normalised, (logits, np.where(allowed, logits, -np.inf)))
        slopes = shares - (1 - doubt) * own_shares
        gap = weights - start.ravel()
        value = total.sum() - (1 - doubt) * label.sum() - doubt * logits.mean(axis=1).sum()
        gradient = np.tensordot(slopes.astype("float32"), terms, 2) - doubt * mean_terms
        return value + _PULL_TO_START / 2 * gap @ gap, gradient + _PULL_TO_START * gap

    # No weight is negative, so that a higher score never makes a class less likely.
    bounds = [(0, None)] * (start.size - 1) + [(1e-3, None)]
    return optimize.minimize(cost, start.ravel(), jac=True, bounds=bounds).x.reshape(start.shape)


def _terms(tree: LabelTree, scores: Tensor) -> list[Tensor]:
    levels = zip(tree.split(ops.convert_to_tensor(scores, "float32")), tree.ancestors.T, strict=True)
    return [
        ops.take(each, nodes, axis=1) for level, nodes in levels for each in (level, ops.log(level + _TINY))
    ]

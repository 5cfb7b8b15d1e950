"""The margin loss, and losses that weigh the levels of a label tree."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hdcaps_tf.common import Config, Tensor, from_zero, positive, serializable
from hdcaps_tf.layers.level_weights import LevelWeights, initial_level_weights
from hdcaps_tf.targets import bad_label_alarm, level_targets, parents_of
from hdcaps_tf.tree import LabelTree, as_tree

_TINY = 1e-30


def margin_loss(
    targets: Tensor, lengths: Tensor, upper: float = 0.9, lower: float = 0.1, absent_weight: float = 0.5
) -> Tensor:
    """`t * max(0, upper - v)^2 + absent_weight * (1 - t) * max(0, v - lower)^2`, summed over classes."""
    present = targets * ops.square(ops.relu(upper - lengths))
    absent = (1 - targets) * ops.square(ops.relu(lengths - lower))
    return ops.sum(present + absent_weight * absent, axis=-1)


@serializable
class MarginLoss(keras.losses.Loss):
    """The margin loss of Sabour et al. (2017) on capsule lengths `(batch, classes)`.

    Targets are class ids `(batch,)` or soft targets of the lengths' shape.

    Args:
        upper: The length that a present class should reach.
        lower: The length that an absent class should stay under.
        absent_weight: The weight of the absent classes.
    """

    def __init__(
        self, upper: float = 0.9, lower: float = 0.1, absent_weight: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**{"name": "margin_loss", "dtype": "float32", **kwargs})
        if not 0 <= lower < upper <= 1 or absent_weight < 0:
            raise ValueError(
                "MarginLoss needs 0 <= lower < upper <= 1 and absent_weight >= 0. "
                f"Received: lower={lower}, upper={upper}, absent_weight={absent_weight}"
            )
        self.margins = {"upper": upper, "lower": lower, "absent_weight": absent_weight}

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        tree = LabelTree.flat(y_pred.shape[-1])
        (targets,) = level_targets(tree, y_true)
        return margin_loss(targets, y_pred, **self.margins) + bad_label_alarm(tree, y_true)

    def get_config(self) -> Config:
        return {**super().get_config(), **self.margins}


class TreeLoss(keras.losses.Loss):
    """The base of losses that are a weighted sum over a tree's levels. Override `level_loss`.

    Targets are leaf ids `(batch,)` or soft targets `(batch, num_nodes)`. A level whose targets are all
    zero is unknown and adds no loss.

    Args:
        tree: The label tree.
        level_weights: One number per level, a model's `LevelWeights` layer, or `None` for the
            paper's starting weights.

    Attributes:
        level_weights: The variable that the loss reads at each step.
    """

    def __init__(
        self,
        tree: LabelTree | Config,
        level_weights: Sequence[float] | LevelWeights | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.tree = as_tree(tree)
        self.bound_to: LevelWeights | None = None
        self._has_own_weights = False
        if isinstance(level_weights, LevelWeights):
            self.bind(level_weights)
            return
        self._has_own_weights = level_weights is not None
        weights = np.asarray(initial_level_weights(self.tree) if level_weights is None else level_weights)
        if weights.shape != (self.tree.depth,) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(
                f"`level_weights` must be {self.tree.depth} numbers from 0 up, one per level. "
                f"Received: {level_weights}"
            )
        self.level_weights = keras.Variable(weights, dtype="float32", trainable=False, name="level_weights")

    def bind(self, layer: LevelWeights) -> None:
        """Read the weights from a model's layer from now on. Weights given to the loss move into it."""
        self.tree.require_same_ids(layer.tree, "the loss", "the model")
        if self._has_own_weights:
            layer.values.assign(self.level_weights)
        self.level_weights, self.bound_to, self._has_own_weights = layer.values, layer, False

    def level_loss(self, level: int, targets: list[Tensor], scores: list[Tensor]) -> Tensor:
        """One level's loss per sample, given the targets and scores of every level."""
        raise NotImplementedError

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets, scores = level_targets(self.tree, y_true), self.tree.split(y_pred)
        losses = [self.level_loss(i, targets, scores) * _known(targets[i]) for i in range(self.tree.depth)]
        total = ops.sum(ops.stack(losses, axis=-1) * self.level_weights, axis=-1)
        return total + bad_label_alarm(self.tree, y_true)

    def get_config(self) -> Config:
        weights = ops.convert_to_numpy(self.level_weights).tolist()
        return {**super().get_config(), "tree": self.tree.get_config(), "level_weights": weights}


@serializable
class HierarchicalLoss(TreeLoss):
    """`w1 * M1 + sum over i > 1 of wi * ((1 - c) * Mi + c * Ci)`: Eqs. 4 to 7 of the HD-CapsNet paper.

    `Mi` is the margin loss of level i. `Ci` is 0 when the level's argmax is a child of the argmax above
    it. Otherwise it is the mass that the softmax of the level's lengths puts outside the children of
    the true parent.

    Args:
        tree: The label tree.
        consistency_weight: `c`. The paper's ablation sets it to 0.
        level_weights: `w`, as for `TreeLoss`.
    """

    def __init__(
        self,
        tree: LabelTree | Config,
        consistency_weight: float = 0.2,
        level_weights: Sequence[float] | LevelWeights | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(tree, level_weights, **{"name": "hierarchical_loss", **kwargs})
        if not 0 <= consistency_weight <= 1:
            raise ValueError(f"`consistency_weight` must lie in 0..1. Received: {consistency_weight}")
        self.consistency_weight = consistency_weight

    def level_loss(self, level: int, targets: list[Tensor], scores: list[Tensor]) -> Tensor:
        margin = margin_loss(targets[level], scores[level])
        if level == 0 or self.consistency_weight == 0:
            return margin
        implied_parent = parents_of(self.tree, level, ops.argmax(scores[level], axis=-1))
        inconsistent = ops.not_equal(implied_parent, ops.argmax(scores[level - 1], axis=-1))
        true_parent = ops.argmax(targets[level - 1], axis=-1)
        outside = ops.not_equal(self.tree.parents[level - 1], true_parent[:, None])
        stray = ops.sum(ops.where(outside, ops.softmax(scores[level]), 0.0), axis=-1)
        penalty = ops.where(inconsistent, stray, 0.0) * _known(targets[level - 1])
        return (1 - self.consistency_weight) * margin + self.consistency_weight * penalty

    def get_config(self) -> Config:
        return {**super().get_config(), "consistency_weight": self.consistency_weight}


@serializable
class LevelCrossEntropy(TreeLoss):
    """The weighted sum of each level's cross-entropy: the loss of the fast recipe.

    A consistency term draws the levels to the same answer: an upper node's probability should be the sum
    of its leaves'. The term is the variance, over a level's nodes, of the logarithm of their ratio,
    averaged over the upper levels.

    Args:
        tree: The label tree.
        scale: The logits are `scale` times the capsule lengths. `None` is for scores that are
            probabilities already.
        label_smoothing: The share of each target that is spread evenly over the level.
        level_weights: As for `TreeLoss`.
        consistency_weight: The weight of the consistency term.
    """

    def __init__(
        self,
        tree: LabelTree | Config,
        scale: float | None = 10.0,
        label_smoothing: float = 0.1,
        level_weights: Sequence[float] | LevelWeights | None = None,
        consistency_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(tree, level_weights, **{"name": "level_cross_entropy", **kwargs})
        self.scale = None if scale is None else positive("scale", scale)
        self.label_smoothing = from_zero("label_smoothing", label_smoothing, below=1)
        self.consistency_weight = from_zero("consistency_weight", consistency_weight)

    def level_loss(self, level: int, targets: list[Tensor], scores: list[Tensor]) -> Tensor:
        smooth = (1 - self.label_smoothing) * targets[level] + self.label_smoothing / self.tree.sizes[level]
        return -ops.sum(smooth * ops.log_softmax(self._logits(scores[level])), axis=-1)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        loss = super().call(y_true, y_pred)
        if not self.consistency_weight:
            return loss
        *upper, leaves = self.tree.split(self._logits(y_pred))
        shares = ops.transpose(ops.softmax(leaves))
        for logits, ancestors, targets in zip(
            upper, self.tree.ancestors.T, level_targets(self.tree, y_true), strict=False
        ):
            below = ops.transpose(ops.segment_sum(shares, ancestors, logits.shape[-1]))
            gaps = ops.log(below + _TINY) - logits
            loss += self.consistency_weight / len(upper) * ops.var(gaps, axis=-1) * _known(targets)
        return loss

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "scale": self.scale,
            "label_smoothing": self.label_smoothing,
            "consistency_weight": self.consistency_weight,
        }

    def _logits(self, scores: Tensor) -> Tensor:
        return ops.log(scores + _TINY) if self.scale is None else self.scale * scores


def _known(targets: Tensor) -> Tensor:
    return ops.cast(ops.max(targets, axis=-1) > 0, targets.dtype)

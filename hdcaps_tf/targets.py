"""The two forms of a target, leaf ids and soft targets, as every loss and metric reads them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Shape, Tensor
from hdcaps_tf.tree import LabelTree


def is_soft(tree: LabelTree, shape: Shape) -> bool:
    """Tell soft targets `(batch, num_nodes)` from leaf ids `(batch,)` or `(batch, 1)`."""
    shape = tuple(shape)
    if len(shape) == 1 or shape[1:] == (1,):
        return False
    if shape[1:] == (tree.num_nodes,):
        return True
    raise ValueError(
        f"Targets must be leaf ids of shape (n,) or soft targets of shape (n, {tree.num_nodes}). "
        f"Received shape {shape}. Use `tree.encode(paths)` for paths, and the last column for ids by level."
    )


def as_array(tree: LabelTree, labels: Any) -> np.ndarray:
    """Check labels in memory. Leaf ids and soft targets keep their form; paths become soft targets."""
    first = next(iter(labels), None) if isinstance(labels, list | tuple) else np.asarray(labels)[:1]
    if np.asarray(first).dtype.kind not in "biuf":
        return tree.encode(labels)
    array = np.asarray(labels)
    if not is_soft(tree, array.shape):
        return tree.leaf_ids(array)
    if array.size and not (array.min() >= 0 and array.max() <= 1 + 1e-5):
        raise ValueError(f"Soft targets must lie in 0..1. Received {array.min()} to {array.max()}.")
    return array.astype("float32", copy=False)


def level_targets(tree: LabelTree, y_true: Tensor) -> list[Tensor]:
    """One float32 tensor `(batch, level size)` per level.

    A leaf id outside the tree stops the step where the backend can do so. Elsewhere its sample is unknown
    at every level, and so leaves the weights alone; see `bad_label_alarm`.
    """
    y_true = ops.convert_to_tensor(y_true)
    if is_soft(tree, y_true.shape):
        return tree.split(ops.cast(y_true, "float32"))
    ids, valid = _ids_of_leaves(tree, y_true)
    keep = ops.cast(valid, "float32")[:, None]
    return [ops.one_hot(column, size) * keep for column, size in zip(ids, tree.sizes, strict=True)]


def bad_label_alarm(tree: LabelTree, y_true: Tensor) -> Tensor:
    """NaN for each leaf id outside the tree, else 0. Added to a loss, it changes no gradient."""
    y_true = ops.convert_to_tensor(y_true)
    return 0.0 if is_soft(tree, y_true.shape) else ops.where(_ids_of_leaves(tree, y_true)[1], 0.0, np.nan)


def level_ids(tree: LabelTree, y_true: Tensor) -> list[Tensor]:
    """One int32 tensor `(batch,)` per level: the largest target's node, or -1 if the level is unknown."""
    y_true = ops.convert_to_tensor(y_true)
    if is_soft(tree, y_true.shape):
        return [
            ops.where(ops.max(level, axis=-1) > 0, ops.argmax(level, axis=-1), -1)
            for level in tree.split(y_true)
        ]
    return _ids_of_leaves(tree, y_true)[0]


def id_table(tree: LabelTree, labels: Any) -> np.ndarray:
    """Labels of any form as node ids `(n, depth)`, with -1 at unknown levels."""
    return np.stack(level_ids(tree, as_array(tree, labels)), axis=-1)


def class_weigher(tree: LabelTree, class_weight: dict[int, float]) -> Callable[..., tuple[Tensor, ...]]:
    """A function of a batch `(x, y[, weights])` that multiplies its weights by those of its leaves."""
    # The extra last entry is the weight of a sample whose leaf is unknown, and has the id -1.
    table = np.ones(tree.num_leaves + 1, "float32")
    for leaf, weight in class_weight.items():
        if leaf not in range(tree.num_leaves):
            raise ValueError(
                f"The keys of `class_weight` must be leaf ids, 0 to {tree.num_leaves - 1}. "
                f"Received: {leaf!r}. `tree.paths[-1].index(path)` gives a path's id."
            )
        table[int(leaf)] = weight

    def weigh(x: Tensor, y: Tensor, weights: Tensor = None) -> tuple[Tensor, ...]:
        by_class = ops.take(table, level_ids(tree, y)[-1])
        if weights is None:
            return x, y, by_class
        return x, y, by_class * ops.reshape(ops.cast(weights, "float32"), (-1,))

    return weigh


def parents_of(tree: LabelTree, level: int, nodes: Tensor) -> Tensor:
    """The parents of `nodes`, which belong to `level`."""
    return ops.take(tree.parents[level - 1], nodes)


def _ids_of_leaves(tree: LabelTree, y_true: Tensor) -> tuple[list[Tensor], Tensor]:
    given = ops.cast(ops.reshape(y_true, (-1,)), "float32")
    leaves = ops.clip(ops.cast(given, "int32"), 0, tree.num_leaves - 1)
    valid = ops.equal(given, ops.cast(leaves, "float32"))
    if device.fused_kernels():
        from hdcaps_tf import tf_kernels

        message = f"A label is outside the tree, whose leaf ids are 0 to {tree.num_leaves - 1}."
        leaves = tf_kernels.guarded(leaves, ops.all(valid), message)
    return [ops.take(column, leaves) for column in tree.ancestors.T], valid

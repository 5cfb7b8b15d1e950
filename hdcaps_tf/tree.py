"""The label tree that feeds the model, the losses, the metrics and decoding."""

import difflib
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hdcaps_tf.common import Config, Tensor, positive_int

type Path = tuple[str, ...]

_LEVEL_NAMES = {1: ("label",), 2: ("coarse", "fine"), 3: ("coarse", "medium", "fine")}
_METRIC_NAMES = ("mAP", "hP", "hR", "hF1", "consistency", "exact_match")


class LabelTree:
    """A tree of classes with one or more levels, coarse to fine.

    Nodes are numbered from 0 within each level, and the ids of the last level are the *leaf ids*.
    A node is identified by its path, so `cat/other` and `dog/other` differ. A branch that ends early
    is carried down to the last level by nameless nodes, so every leaf has an id at every level.

    Build one with `from_paths`, `from_parents`, `from_ids` or `flat`.

    Attributes:
        level_names: One name per level.
        sizes: The number of nodes in each level.
        names: For each level, the name of each node; `None` below the end of a short branch.
        parents: For each level but the first, each node's parent in the level above.
    """

    def __init__(
        self,
        names: Sequence[Sequence[str | None]],
        parents: Sequence[ArrayLike],
        level_names: Sequence[str] | None = None,
    ) -> None:
        self.names = tuple(tuple(None if name is None else str(name) for name in level) for level in names)
        self.sizes = tuple(len(level) for level in self.names)
        self.parents = tuple(_parent_ids(level) for level in parents)
        if not self.sizes or 0 in self.sizes:
            raise ValueError("A label tree needs at least one level, and a class in every level.")
        self.level_names = _level_names(level_names, self.depth)
        self._check_structure()

    @classmethod
    def from_paths(
        cls, paths: Iterable[Sequence[Any]], level_names: Sequence[str] | None = None
    ) -> LabelTree:
        """Build a tree from paths of names, such as `("clothes", "tops", "shirt")`.

        Ids follow the order of first appearance, so with one path per class, path `i` is leaf `i`.
        Paths may repeat, and may be the rows of a DataFrame, whose columns then name the levels.
        A short path is a leaf unless another path continues it.
        """
        rows = np.asarray(paths) if hasattr(paths, "columns") else paths
        unique = dict.fromkeys(_as_path(path) for path in rows)
        inner = {path[:end] for path in unique for end in range(len(path))}
        leaves = [path for path in unique if path and path not in inner]
        depth = max(map(len, leaves), default=0)
        ids = [
            {path: i for i, path in enumerate(dict.fromkeys(leaf[: level + 1] for leaf in leaves))}
            for level in range(depth)
        ]
        names = [
            [path[level] if level < len(path) else None for path in ids[level]] for level in range(depth)
        ]
        parents = [[ids[level - 1][path[:level]] for path in ids[level]] for level in range(1, depth)]
        columns = list(getattr(paths, "columns", ()))[:depth]
        if level_names is None and columns and all(isinstance(column, str) for column in columns):
            level_names = columns
        return cls(names, parents, level_names)

    @classmethod
    def from_parents(
        cls,
        parents: Sequence[ArrayLike],
        level_names: Sequence[str] | None = None,
        names: Sequence[Sequence[str]] | None = None,
    ) -> LabelTree:
        """Build a tree that keeps your ids: `parents[k][i]` is the parent of node `i` of level `k + 1`.

        Nodes are named by their ids unless `names` gives one list of names per level.
        """
        ids = [_parent_ids(level) for level in parents]
        if not ids:
            raise ValueError("`parents` is empty. For a tree of one level use `LabelTree.flat(classes)`.")
        sizes = [min(int(ids[0].max()), len(ids[0])) + 1, *map(len, ids)]
        return cls(names or [[str(i) for i in range(size)] for size in sizes], ids, level_names)

    @classmethod
    def from_ids(cls, ids: ArrayLike, level_names: Sequence[str] | None = None) -> LabelTree:
        """Build a tree that keeps your ids, from labels of shape `(samples, levels)`."""
        table = np.asarray(ids)
        if table.ndim != 2 or table.size == 0 or table.dtype.kind not in "iu":
            raise ValueError(f"`ids` must be integers of shape (samples, levels). Received: {table.shape}")
        titles = _level_names(level_names, table.shape[1])
        for title, column in zip(titles, table.T, strict=True):
            if not np.array_equal(seen := np.unique(column), np.arange(len(seen))):
                raise ValueError(f"The ids of level {title!r} must run from 0 without gaps.")
        parents = []
        for level in range(1, table.shape[1]):
            child, parent = np.unique(table[:, [level, level - 1]], axis=0).T
            for i in np.flatnonzero(np.diff(child) == 0)[:1]:
                raise ValueError(
                    f"Node {child[i]} of level {titles[level]!r} has two parents, {parent[i]} and "
                    f"{parent[i + 1]}. Correct the labels, or give each of the two classes its own id."
                )
            parents.append(parent)
        return cls.from_parents(parents, titles) if parents else cls.flat(table.max() + 1, titles[0])

    @classmethod
    def flat(cls, classes: int | Sequence[str], level_name: str = "label") -> LabelTree:
        """Build a tree of one level from a class count or from class names."""
        if isinstance(classes, str):
            raise ValueError(f"Give a class count or a list of names, not the one string {classes!r}.")
        names = list(classes if isinstance(classes, Iterable) else range(positive_int("classes", classes)))
        if any(isinstance(name, int | np.integer) and name != i for i, name in enumerate(names)):
            raise ValueError(
                f"A whole number as a label is always an id, counted from 0, so {names!r:.60} cannot be the "
                "names. Give the names, and your labels, as strings."
            )
        return cls([[str(name) for name in names]], [], [level_name])

    @property
    def depth(self) -> int:
        """The number of levels."""
        return len(self.sizes)

    @property
    def num_nodes(self) -> int:
        """The number of nodes in all levels: the width of scores and soft targets."""
        return sum(self.sizes)

    @property
    def num_leaves(self) -> int:
        """The number of nodes in the last level."""
        return self.sizes[-1]

    @cached_property
    def ancestors(self) -> np.ndarray:
        """Each leaf's node id at every level, shape `(num_leaves, depth)`."""
        columns = [np.arange(self.num_leaves, dtype="int32")]
        for parents in reversed(self.parents):
            columns.insert(0, parents[columns[0]])
        return np.stack(columns, axis=1)

    @cached_property
    def paths(self) -> tuple[tuple[Path, ...], ...]:
        """For each level, the path of each node. `paths[-1][leaf_id]` names a leaf."""
        levels: list[tuple[Path, ...]] = []
        for level, names in enumerate(self.names):
            above = [levels[-1][i] for i in self.parents[level - 1]] if level else [()] * len(names)
            levels.append(tuple(p if n is None else (*p, n) for p, n in zip(above, names, strict=True)))
        return tuple(levels)

    def top(self, depth: int) -> LabelTree:
        """The tree of the first `depth` levels, with the same ids."""
        return LabelTree(self.names[:depth], self.parents[: depth - 1], self.level_names[:depth])

    def require_same_ids(self, other: LabelTree, owner: str, other_owner: str) -> None:
        """Raise unless an id means the same in both trees. Classes may be renamed, but not reordered."""
        ours, theirs = self.paths[-1], other.paths[-1]
        if self.sizes != other.sizes:
            difference = f"{owner} has {self} and {other_owner} {other}"
        else:
            moved = (self.ancestors != other.ancestors).any(axis=-1)
            if set(ours) == set(theirs):
                moved |= [a != b for a, b in zip(ours, theirs, strict=True)]
            if not moved.any():
                return
            leaf = moved.argmax()
            difference = f"leaf {leaf} is {ours[leaf]} in {owner} and {theirs[leaf]} in {other_owner}"
        raise ValueError(f"The trees differ: {difference}. Give both the same tree.")

    def level_index(self, level: int | str) -> int:
        """The position of a level, given its name or its position (which may be negative)."""
        if isinstance(level, str) and level in self.level_names:
            return self.level_names.index(level)
        if not isinstance(level, str) and -self.depth <= level < self.depth:
            return int(level) % self.depth
        raise ValueError(f"Unknown level {level!r}. The tree's levels are {self.level_names}.")

    def split(self, scores: Tensor) -> list[Tensor]:
        """Cut an array or tensor of shape `(..., num_nodes)` into one per level."""
        if not hasattr(scores, "shape"):
            scores = np.asarray(scores)
        if tuple(scores.shape)[-1:] != (self.num_nodes,):
            raise ValueError(
                f"Expected {self.num_nodes} scores per sample, the levels {self.sizes} side by side. "
                f"Received shape {tuple(scores.shape)}."
            )
        return [scores[..., start:end] for start, end in pairwise(accumulate(self.sizes, initial=0))]

    def node_ids(self, labels: Any) -> np.ndarray:
        """Turn leaf ids or paths into node ids of shape `(n, depth)`; -1 marks an unknown level."""
        rows = labels if isinstance(labels, list | tuple) else np.asarray(labels)
        if len(rows) and isinstance(rows[0], Iterable) and not _is_id_column(rows):
            return np.array([self._ids_of_path(_as_path(row)) for row in rows], "int32")
        return self.ancestors[self.leaf_ids(rows)]

    def leaf_ids(self, labels: ArrayLike) -> np.ndarray:
        """Check leaf ids of shape `(n,)` or `(n, 1)`, and return them as a flat integer array."""
        ids = np.asarray(labels)
        if ids.dtype.kind not in "biuf" or ids.ndim == 0 or ids.shape[1:] not in ((), (1,)):
            raise ValueError(f"Expected numeric leaf ids of shape (n,). Received: {ids.dtype} {ids.shape}")
        ids = ids.reshape(-1)
        for row in np.flatnonzero(~np.isin(ids, np.arange(self.num_leaves)))[:1]:
            raise ValueError(
                f"Label {ids[row]} (row {row}) is outside the tree, whose leaf ids are the whole numbers "
                f"from 0 to {self.num_leaves - 1}. Correct the label, or add its class to the tree."
            )
        return ids.astype("int32")

    def encode(self, labels: Any) -> np.ndarray:
        """Turn leaf ids or paths into 0/1 targets of shape `(n, num_nodes)`.

        A path that stops at an inner node leaves the levels below all zero, which means unknown.
        """
        return self.encode_ids(self.node_ids(labels))

    def encode_ids(self, ids: np.ndarray) -> np.ndarray:
        """As `encode`, for what `node_ids` gives."""
        targets = np.zeros((len(ids), self.num_nodes), "float32")
        for level, column in zip(self.split(targets), ids.T, strict=True):
            level[column >= 0, column[column >= 0]] = 1
        return targets

    def decode(self, scores: ArrayLike) -> np.ndarray:
        """Find the real path with the largest product of scores; returns node ids `(n, depth)`.

        A level whose scores are all zero is unknown, and leaves the choice to the others.
        """
        product = np.ones(1)
        for level, parents in zip(
            self.split(np.asarray(scores)), (np.zeros(1, int), *self.parents), strict=True
        ):
            # Indexing would give a column-major result, over which the product and `argmax` crawl.
            product = product.take(parents, axis=-1) * (level + ~level.any(axis=-1, keepdims=True))
        if np.isnan(product).any():
            raise ValueError("The scores contain NaN, so they have no best path. Check the images and model.")
        return self.ancestors[product.argmax(axis=-1)]

    def get_config(self) -> Config:
        """The tree as plain JSON values."""
        return {
            "names": [list(level) for level in self.names],
            "parents": [level.tolist() for level in self.parents],
            "level_names": list(self.level_names),
        }

    @classmethod
    def from_config(cls, config: Config) -> LabelTree:
        """The inverse of `get_config`."""
        return cls(**config)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelTree) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        return f"LabelTree({dict(zip(self.level_names, self.sizes, strict=True))})"

    @cached_property
    def _ids_by_path(self) -> dict[Path, list[int]]:
        table: dict[Path, list[int]] = {(): [-1] * self.depth}
        for ids in self.ancestors.tolist():
            for level, node in enumerate(ids):
                table[self.paths[level][node]] = ids[: level + 1] + [-1] * (self.depth - level - 1)
        return table

    def _ids_of_path(self, path: Path) -> list[int]:
        if path not in self._ids_by_path:
            known = {"/".join(each): each for each in self._ids_by_path if each}
            like = difflib.get_close_matches("/".join(map(str, path)), known, 1, cutoff=0)[0]
            raise ValueError(
                f"Label {path} is outside the tree, whose paths run from the first level down. "
                f"The most alike is {known[like]}."
            )
        return self._ids_by_path[path]

    def _check_structure(self) -> None:
        if tuple(map(len, self.parents)) != self.sizes[1:]:
            raise ValueError(
                f"The levels have {self.sizes} names, but those below the first have "
                f"{tuple(map(len, self.parents))} parents. Give each such node one name and one parent."
            )
        for parents, size, title in zip(self.parents, self.sizes, self.level_names, strict=False):
            for node in np.setdiff1d(np.arange(size), parents)[:1]:
                raise ValueError(
                    f"Node {node} of level {title!r} has no child. Number the nodes from 0 without gaps, "
                    "or use `LabelTree.from_paths` for branches of unequal depth."
                )
            for node in np.setdiff1d(parents, np.arange(size))[:1]:
                raise ValueError(f"Parent {node} is not in level {title!r}, whose ids are 0 to {size - 1}.")
        for paths, title in zip(self.paths, self.level_names, strict=True):
            if len(set(paths)) < len(paths):
                raise ValueError(f"Two nodes of level {title!r} share a name and a parent. Rename one.")


def as_tree(tree: LabelTree | Config) -> LabelTree:
    """Accept a tree, or the config that a saved Keras object holds in its place."""
    if isinstance(tree, LabelTree):
        return tree
    if isinstance(tree, dict) and "parents" in tree:
        return LabelTree.from_config(tree)
    raise TypeError(f"`tree` must be a LabelTree, such as `LabelTree.flat(10)`. Received: {tree!r:.80}")


def _is_id_column(rows: Any) -> bool:
    first = np.asarray(rows[0])
    return first.shape == (1,) and first.dtype.kind in "biuf"


def _as_path(path: Any) -> Path:
    """A tuple of names, without the `None` or NaN cells that pad a short row of a table."""
    cells = [path] if isinstance(path, str) or not isinstance(path, Iterable) else list(path)
    blank = [cell is None or (isinstance(cell, float) and np.isnan(cell)) for cell in cells]
    if blank != sorted(blank):
        raise ValueError(f"The path {tuple(cells)} skips a level. Only its last levels may be empty.")
    return tuple(str(cell) for cell in cells[: blank.count(False)])


def _parent_ids(level: Any) -> np.ndarray:
    if not isinstance(level, Iterable):
        raise ValueError("`parents` must hold one list per level below the first, such as [[0, 0, 1]].")
    for node, parent in enumerate(level):
        if np.size(parent) > 1:
            raise ValueError(f"Node {node} has two parents or more, {parent}. In a tree it has exactly one.")
    ids = np.asarray(level)
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise ValueError(f"The parents of a level must be a list of integers. Received: {level!r:.80}")
    return ids.astype("int32")


def _level_names(names: Sequence[str] | None, depth: int) -> tuple[str, ...]:
    if names is None:
        return _LEVEL_NAMES.get(depth) or tuple(f"level_{i + 1}" for i in range(depth))
    titles = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(titles) != depth or len(set(titles) - set(_METRIC_NAMES)) != depth:
        raise ValueError(
            f"`level_names` must be {depth} different names, none of them a metric's "
            f"({', '.join(_METRIC_NAMES)}). Received: {titles}"
        )
    return titles

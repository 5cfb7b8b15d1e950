"""A user's labelled images: decoded once into a temporary file, and streamed from there."""

import hashlib
import math
import shutil
import tempfile
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from hdcaps_tf.common import Shape, image_shape
from hdcaps_tf.data import decoding, folders, tables
from hdcaps_tf.data.folders import Listing
from hdcaps_tf.data.splits import Split
from hdcaps_tf.tree import LabelTree

MAX_DEPTH, MAX_CLASSES, MAX_SIDE = 12, 50_000, 1024
_FILES_TO_MEASURE = 50
_MAX_ALL_SINGLE = 20


def read_labels(source: str | Path, levels: Sequence[str] | None = None) -> Listing:
    """The labelled images of a folder tree or a table, in an order that depends on neither's own."""
    source = _existing(source)
    if source.is_dir():
        listing = folders.read_folder(source)._replace(level_names=list(levels) if levels else None)
    elif source.suffix.lower() in tables.SUFFIXES:
        listing = tables.read_table(source, levels)
    else:
        raise ValueError(
            f"{source} is neither a folder nor a table. Tables end in {', '.join(tables.SUFFIXES)}."
        )
    labels: dict[Path, tuple[str, ...]] = {}
    for file, path in zip(listing.files, listing.labels, strict=True):
        if labels.setdefault(file, path) != path:
            raise ValueError(f"{source} labels {file} as both {labels[file]} and {path}. Keep one row.")
    unlabelled = [file for file, path in labels.items() if not path]
    if len(unlabelled) == len(labels):
        raise ValueError(f"No image in {source} has a label. Put each class in a subfolder, or give a table.")
    if unlabelled:
        warnings.warn(
            f"Left out {len(unlabelled)} image(s) without a label, such as {unlabelled[0]}.", stacklevel=2
        )
    files = sorted((file for file in labels if labels[file]), key=lambda file: (labels[file], str(file)))
    return Listing(files, [labels[file] for file in files], listing.level_names)


def list_images(source: str | Path | Iterable[str | Path]) -> list[Path]:
    """The images of one or more folders, tables and image files, in order."""
    if not isinstance(source, str | Path):
        return [file for each in source for file in list_images(each)]
    path = Path(source).expanduser()
    if path.is_dir():
        return folders.find_images(path)
    if path.suffix.lower() in tables.SUFFIXES:
        return tables.read_table(_existing(path), labelled=False).files
    return [path if folders.is_image_name(path.name) else _existing(path)]


def names_files(x: Any) -> bool:
    """Whether an argument is a path, or a sequence of them, and not pixels."""
    sequence = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    return isinstance(next(iter(x), None) if sequence else x, str | Path)


def typical_side(files: Sequence[Path]) -> int:
    """The median of the longer side of some of the images. 0 if none of those can be opened."""
    sides = []
    for file in files[:: math.ceil(len(files) / _FILES_TO_MEASURE)]:
        with suppress(Exception), decoding.opened(file) as image:  # `read_images` will say what is wrong.
            sides.append(max(image.size))
    return int(np.median(sides or [0]))


def read_images(
    source: str | Path | Listing,
    shape: int | Shape = 64,
    tree: LabelTree | None = None,
    skip_unreadable: bool = False,
) -> FileSplit:
    """Read nested folders, whose names are the tree, or a table of files with one column per level.

    Args:
        source: A folder, a CSV or Excel table, or what `read_labels` gives for one.
        shape: The side of a square colour image, or `(height, width, channels)`.
        tree: The tree that the labels belong to. By default they define it.
        skip_unreadable: Leave out missing and damaged files with a warning. Otherwise they are an error.
    """
    shape = image_shape((shape, shape, 3) if np.ndim(shape) == 0 else shape, 1, "shape")
    if max(shape[:2]) > MAX_SIDE:
        raise ValueError(f"Images are resized to at most {MAX_SIDE} pixels a side, not {max(shape[:2])}.")
    listing = source if isinstance(source, Listing) else read_labels(source)
    # Faults in the labels should not have to wait for the decoding.
    (tree or _tree(listing.labels, listing.level_names)).node_ids(sorted(set(listing.labels)))
    store = _Store(listing.files, shape)
    if faults := [
        f"{file}: {error}" for file, error in zip(listing.files, store.errors, strict=True) if error
    ]:
        message = "\n  ".join([f"{len(faults)} of {len(listing.files)} images cannot be used:", *faults])
        if not skip_unreadable or len(faults) == len(listing.files):
            raise ValueError(f"{message}\nRepair them, or pass --skip-unreadable (`skip_unreadable=True`).")
        warnings.warn(message, stacklevel=2)
    rows = np.flatnonzero([not error for error in store.errors])
    tree = tree or _tree([listing.labels[row] for row in rows], listing.level_names)
    return FileSplit(tree, store, rows, tree.node_ids([listing.labels[row] for row in rows]))


class FileSplit(Split):
    """A `Split` that keeps its images on disk. `images`, `labels` and `arrays` load them all.

    Attributes:
        ids: Each image's node at each level, with -1 below a partial label.
    """

    def __init__(self, tree: LabelTree, store: _Store, rows: np.ndarray, ids: np.ndarray) -> None:
        self.tree, self.ids, self._store, self._rows = tree, ids, store, rows
        self._partial = bool((ids < 0).any())

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def files(self) -> list[Path]:
        """The file of each image."""
        return [self._store.files[row] for row in self._rows]

    @property
    def image_shape(self) -> Shape:
        return self._store.shape

    @property
    def images(self) -> np.ndarray:
        return self._store.read(self._rows)

    @property
    def labels(self) -> np.ndarray:
        return self._targets(self.ids)

    def take(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        return self._store.read(self._rows[rows]), self._targets(self.ids[rows])

    def select(self, rows: Any) -> FileSplit:
        return FileSplit(self.tree, self._store, self._rows[rows], self.ids[rows])

    def to_measure(self) -> np.ndarray:
        return self.spread()

    def spare(self, size: int, seed: int = 0) -> tuple[FileSplit, FileSplit]:
        """Up to `size` images to validate on, with every label in proportion, and the rest.

        Each label keeps an image in the rest, and an image that has a copy is never held out.
        """
        shuffled = np.random.default_rng(seed).permutation(len(self))
        order = shuffled[np.lexsort(self.ids[shuffled].T)]
        digests = [self._store.digests[row] for row in self._rows[order]]
        copies = Counter(digests)
        later = np.r_[False, np.diff(self.ids[order], axis=0).any(axis=1) == 0]
        free = order[later & [copies[digest] == 1 for digest in digests]]
        size, held = min(size, len(free)), np.zeros(len(self), bool)
        held[free[np.arange(size) * len(free) // max(size, 1)]] = True
        return self.select(held), self.select(~held)

    def fingerprint(self) -> str:
        pixels = b"".join(self._store.digests[row] for row in self._rows)
        return hashlib.sha256(pixels + self.ids.tobytes()).hexdigest()[:16]

    def _leaves(self) -> np.ndarray:
        return self.ids[:, -1]

    def _targets(self, ids: np.ndarray) -> np.ndarray:
        return self.tree.encode_ids(ids) if self._partial else ids[:, -1]


class _Store:
    """Decoded images in a file without a name, which the system frees however the process ends."""

    def __init__(self, files: Sequence[Path], shape: Shape) -> None:
        folder, needed = (
            platformdirs.user_cache_path("hdcaps-tf", ensure_exists=True),
            len(files) * math.prod(shape),
        )
        if needed > shutil.disk_usage(folder).free:
            raise OSError(
                f"The decoded images need {needed / 1e9:.1f} GB in {folder}, which has less. "
                "Free some space, or choose a smaller image size."
            )
        self.files, self.shape, self._lock = files, shape, threading.Lock()
        self.errors: list[str] = []
        self.digests: list[bytes] = []
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for images, errors in decoding.chunks(files, shape):
            self._file.write(images.data)
            self.errors += errors
            self.digests += [hashlib.sha256(image.data).digest()[:12] for image in images]

    def read(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.shape), "uint8")
        with self._lock:
            for image, row in zip(images, rows, strict=True):
                self._file.seek(int(row) * image.size)
                self._file.readinto(image.data)
        return images


def _existing(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give a folder of images or a table of them.")
    return path


def _tree(labels: Sequence[tuple[str, ...]], level_names: Sequence[str] | None) -> LabelTree:
    paths = sorted(set(labels))
    deepest = max(paths, key=len)
    if len(deepest) > MAX_DEPTH:
        raise ValueError(
            f"A tree has at most {MAX_DEPTH} levels, and {deepest} has {len(deepest)}. Merge some."
        )
    hint = "If a column of a table is no level, name those that are with --levels (`levels=`)."
    if len(paths) > MAX_CLASSES:
        raise ValueError(f"A tree has at most {MAX_CLASSES:,} classes, not {len(paths):,}. {hint}")
    if len(paths) == len(labels) > _MAX_ALL_SINGLE:
        raise ValueError(f"Each image has a label of its own, such as {paths[0]}. {hint}")
    tree = LabelTree.from_paths(paths, level_names and level_names[: len(deepest)])
    if tree.num_leaves < 2:
        raise ValueError(f"There is only one class, {deepest}. Give images of at least two.")
    return tree

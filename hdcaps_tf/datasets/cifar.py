"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), with the trees of the HD-CapsNet paper."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hdcaps_tf.datasets import cifar_trees
from hdcaps_tf.datasets.source import Source, Splits, list_folder
from hdcaps_tf.tree import LabelTree

_PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class _Packaging:
    """One of the two official forms of a data set, binary or Python."""

    archive: str
    folder: str
    train: tuple[str, ...]
    test: str
    parse: Callable[[bytes], tuple[np.ndarray, np.ndarray]]

    def read(self, data_dir: Path) -> Splits | None:
        names = (*self.train, self.test)
        present = list_folder(data_dir)
        home = present.get(self.folder, data_dir)
        files = {name: path for name, path in list_folder(home).items() if name in names and path.is_file()}
        if len(files) < len(names) and self.archive in present:
            home = present[self.archive]
        elif not files:
            return None
        try:
            contents = (
                _unpack(home, names) if home.is_file() else {n: p.read_bytes() for n, p in files.items()}
            )
            parts = {name: self.parse(content) for name, content in contents.items()}
        except (
            ValueError,
            KeyError,
            EOFError,
            tarfile.TarError,
            zlib.error,
            pickle.UnpicklingError,
        ) as error:
            raise ValueError(f"{home} is damaged or incomplete ({error}). Download it again.") from error
        if missing := [name for name in names if name not in parts]:
            raise FileNotFoundError(f"{home} lacks {', '.join(missing)}. Download {self.archive} again.")
        return [_join([parts[name] for name in split]) for split in (self.train, [self.test])]


def _unpack(archive: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    """Read members into memory, so that an archive writes nothing to disk."""
    with tarfile.open(archive, "r|*") as members:
        return {
            name: content.read()
            for member in members
            if (name := PurePosixPath(member.name).name) in names
            and member.isfile()
            and (content := members.extractfile(member))
        }


def _join(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = map(np.concatenate, zip(*parts, strict=True))
    return np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels


def _binary_parser(label_bytes: int) -> Callable[[bytes], tuple[np.ndarray, np.ndarray]]:
    def parse(content: bytes) -> tuple[np.ndarray, np.ndarray]:
        if not content or len(content) % (label_bytes + _PIXELS):
            raise ValueError("a file does not hold a whole number of images")
        records = np.frombuffer(content, "uint8").reshape(-1, label_bytes + _PIXELS)
        return records[:, label_bytes:], records[:, label_bytes - 1]

    return parse


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and nothing else, so that a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which CIFAR's files do not")
        return allowed[name]


def _parse_pickle(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    batch = _ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()
    return batch[b"data"], np.array(batch[b"fine_labels" if b"fine_labels" in batch else b"labels"])


def _source(classes: int, tree: LabelTree, binary: _Packaging, python: _Packaging) -> Source:
    return Source(
        title=f"CIFAR-{classes}",
        tree=tree,
        image_shape=(32, 32, 3),
        mirror=True,
        read=lambda folder: binary.read(folder) or python.read(folder),
        files=f"{binary.archive} or {python.archive}, as it is or unpacked",
        url=f"https://www.cs.toronto.edu/~kriz/{binary.archive}",
        tfds_name=f"cifar{classes}:3.0.2",
    )


_BATCHES = tuple(f"data_batch_{i}" for i in range(1, 6))

CIFAR10 = _source(
    10,
    cifar_trees.CIFAR10,
    _Packaging(
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        tuple(f"{name}.bin" for name in _BATCHES),
        "test_batch.bin",
        _binary_parser(label_bytes=1),
    ),
    _Packaging("cifar-10-python.tar.gz", "cifar-10-batches-py", _BATCHES, "test_batch", _parse_pickle),
)

CIFAR100 = _source(
    100,
    cifar_trees.CIFAR100,
    _Packaging("cifar-100-binary.tar.gz", "cifar-100-binary", ("train.bin",), "test.bin", _binary_parser(2)),
    _Packaging("cifar-100-python.tar.gz", "cifar-100-python", ("train",), "test", _parse_pickle),
)

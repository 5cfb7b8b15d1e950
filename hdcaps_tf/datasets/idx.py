"""The IDX files of the MNIST family."""

import gzip
import lzma
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hdcaps_tf.datasets.source import Splits, list_folder

NAMES: tuple[str, ...] = tuple(
    f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
)

_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.decompress, ".xz": lzma.decompress, "": bytes}
_MNIST_FIRST_LABELS = (5, 0, 4, 1, 9, 2, 1, 3, 1, 4)


def read_family(folder: Path, subfolders: Sequence[str], digits: bool) -> Splits | None:
    """Read MNIST's `digits`, or a set with the same file names, from a folder or one of its subfolders."""
    present = list_folder(folder)
    for home in (*(present[name] for name in subfolders if name in present), folder):
        # torchvision keeps the files in a further folder, "raw".
        if splits := read_folder(home) or read_folder(home / "raw"):
            if np.array_equal(splits[0][1][:10], _MNIST_FIRST_LABELS) != digits:
                verb, wanted = ("does not hold", "MNIST") if digits else ("holds", "Fashion-MNIST")
                raise ValueError(
                    f"{home} {verb} MNIST's digits, whose files have the same names as Fashion-MNIST's. "
                    f"Pass the folder that has {wanted}."
                )
            return splits
    return None


def read_folder(folder: Path) -> Splits | None:
    """Read the four files, compressed or not. Returns `None` if the folder has none of them."""
    present = {name: path for name, path in list_folder(folder).items() if path.is_file()}
    paths = {name: present[name + end] for name in NAMES for end in _DECOMPRESS if name + end in present}
    if not paths:
        return None
    if missing := [f"{name}.gz" for name in NAMES if name not in paths]:
        raise FileNotFoundError(
            f"{folder} lacks {', '.join(missing)}. Put the missing files beside the others."
        )
    train_x, train_y, test_x, test_y = (read(paths[name]) for name in NAMES)
    return (train_x, train_y), (test_x, test_y)


def read(path: Path) -> np.ndarray:
    """Read one IDX file of unsigned bytes."""
    try:
        content = _DECOMPRESS[path.suffix.lower()](path.read_bytes())
        if content[:3] != b"\x00\x00\x08":
            raise ValueError("it does not start like an IDX file of bytes")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, "uint8", offset=4 + shape.nbytes).reshape(shape).copy()
    except (ValueError, IndexError, EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or incomplete ({error}). Download it again.") from error

"""The IDX files of the MNIST family."""

import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hdcaps_tf.datasets.source import Splits, list_folder

NAMES = tuple(
    f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
)

_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.decompress, ".xz": lzma.decompress, "": bytes}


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

"""Finding image files, and reading labels from the folders that they are in."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import UnidentifiedImageError

from hdcaps_tf.data import decoding

_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")
# These are found too, so that they are reported as unreadable and not passed over.
SUFFIXES = (*_READABLE, ".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_SPLIT_FOLDERS = {"train", "test", "val", "valid", "validation"}


class Listing(NamedTuple):
    """Image files with their label paths, and the levels' names if the source has any."""

    files: list[Path]
    labels: list[tuple[str, ...]]
    level_names: list[str] | None = None


def is_image_name(name: str) -> bool:
    """Whether a file's name ends as an image's does."""
    return name.lower().endswith(SUFFIXES)


def clean(name: str) -> str:
    """A name without outer spaces, and with its accents composed, which on macOS they may not be."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()).strip()


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and all its subfolders, sorted. Hidden files are left out."""
    files = list(_walk(folder, ()))
    if not files:
        raise ValueError(f"{folder} holds no image. Looked for {', '.join(_READABLE)} in all subfolders.")
    return files


def read_folder(folder: Path) -> Listing:
    """Label each image by the subfolders that lead to it."""
    files, depth = find_images(folder), len(folder.parts)
    paths = {parent: tuple(map(clean, parent.parts[depth:])) for parent in {file.parent for file in files}}
    tops = {path[0].lower() for path in paths.values() if path}
    if "train" in tops and tops <= _SPLIT_FOLDERS:
        raise ValueError(f"The subfolders of {folder} are splits, not classes. Give one of them instead.")
    return Listing(files, [paths[file.parent] for file in files])


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))
        elif is_image_name(entry.name) or (
            "." not in entry.name and entry.is_file() and _starts_as_image(folder / entry.name)
        ):
            yield folder / entry.name


def _starts_as_image(file: Path) -> bool:
    try:
        decoding.opened(file).close()
    except Exception as error:  # Any other fault is reported when the file is decoded.
        return not isinstance(error, UnidentifiedImageError)
    return True

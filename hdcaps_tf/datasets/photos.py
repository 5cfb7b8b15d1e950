"""Data sets of photos, which are decoded and resized once and then read from a cache."""

import csv
import hashlib
import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from hdcaps_tf.data import Dataset, Split, decoding
from hdcaps_tf.datasets.source import Source, list_folder
from hdcaps_tf.files import replacing
from hdcaps_tf.tree import LabelTree

SIZE = 64
_TEST_SHARE = 0.25


class Listing(NamedTuple):
    """What a download's label files say: each photo's path and leaf id, and the tree if they define it."""

    train: Sequence[tuple[Path, int]]
    test: Sequence[tuple[Path, int]]
    tree: LabelTree | None = None


@dataclass(frozen=True, kw_only=True)
class PhotoSource(Source):
    """A `Source` of photos. Its `read` gives a `Listing`.

    Attributes:
        count: The number of photos in the whole data set.
    """

    read: Callable[[Path], Any]
    count: int

    def load(self, data_dir: str | Path | None, partial: bool = False) -> Dataset:
        """As `Source.load`. With `partial`, take the photos that are there, and split them if need be."""
        if data_dir is None:
            return super().load(None)
        folder = Path(data_dir).expanduser()
        listing = self.read(folder)
        if listing is None:
            raise self.not_found(self.absent_from(folder))
        present = [[photo for photo in photos if photo[0].is_file()] for photos in listing[:2]]
        found = sum(map(len, present))
        if not partial and found < self.count:
            absent = next((path for path, _ in [*listing.train, *listing.test] if not path.is_file()), None)
            lacking = (
                f"{absent} is the first that is missing" if absent else "its label files list only these"
            )
            raise FileNotFoundError(
                f"The folder {folder} has {found:,} of the {self.count:,} labelled photos of {self.title}; "
                f"{lacking}. Get the rest from {self.url}, or take those that are there with `--quick` or "
                "`partial=True`."
            )
        if len(present[0]) < 2:
            raise self.not_found(f"{folder} has too few training photos of {self.title}.")
        train, *test = (_split(listing.tree or self.tree, photos) for photos in present if photos)
        if not test:
            *test, train = train.partition(max(1, round(_TEST_SHARE * len(train))))
        return Dataset(train, test[0], self.mirror)

    def from_builder(self, builder: Any) -> Any:
        import tensorflow_datasets as tfds

        splits = []
        for name in ("train", "test"):
            undecoded = {"image": tfds.decode.SkipDecoding()}
            rows = list(tfds.as_numpy(builder.as_dataset(name, decoders=undecoded, as_supervised=True)))
            images = _resized([io.BytesIO(content) for content, _ in rows], f"{builder.data_dir} {name}")
            splits.append((images, np.array([label for _, label in rows])))
        return splits


def packaged_tree(name: str) -> LabelTree:
    """A tree from `trees/`, which has one path per class, in the order of the official class ids."""
    with Path(__file__).with_name("trees").joinpath(f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return LabelTree.from_paths(list(csv.reader(file)))


def inside(folder: Path, *names: str) -> Path:
    """The folder after following each of these subfolders that is there, in any letter case."""
    for name in names:
        folder = list_folder(folder).get(name.lower(), folder)
    return folder


def _split(tree: LabelTree, photos: Sequence[tuple[Path, int]]) -> Split:
    paths, labels = zip(*photos, strict=True)
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return Split(tree, _resized(paths, repr(stamps)), np.array(labels))


def _resized(files: Sequence[Path | io.BytesIO], identity: str) -> np.ndarray:
    digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
    cache = platformdirs.user_cache_path("hdcaps-tf") / f"photos-{SIZE}-{digest}.npy"
    with suppress(FileNotFoundError, ValueError, EOFError):  # A damaged cache is made again.
        return np.load(cache)
    with ThreadPoolExecutor() as pool:
        images = np.stack(list(pool.map(_decode, files)))
    with replacing(cache) as temporary:
        np.save(temporary, images)
    return images


def _decode(file: Path | io.BytesIO) -> np.ndarray:
    try:
        return decoding.decode(file, (SIZE, SIZE, 3))
    except OSError as error:
        raise ValueError(f"{file} is damaged or incomplete ({error}). Download it again.") from error

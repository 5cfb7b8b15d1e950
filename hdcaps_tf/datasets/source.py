"""Where a data set comes from: a folder, a system package, or tensorflow-datasets."""

import importlib.util
import threading
import urllib.request
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from hdcaps_tf.common import Shape
from hdcaps_tf.data import Dataset, Split
from hdcaps_tf.tree import LabelTree

type Splits = Sequence[tuple[np.ndarray, np.ndarray]]
"""The images and labels of the training split, then of the test split."""

_SECONDS_TO_REACH_HOST = 5


@dataclass(frozen=True)
class Source:
    """A data set's description, and how to get its images.

    Attributes:
        title: The name in the paper's tables.
        tree: The paper's label tree.
        image_shape: `(height, width, channels)`.
        mirror: Whether an image's mirror image has the same label.
        read: Reads the official files in a folder; returns `None` if they are not there.
        files: What to tell users to put in that folder.
        url: The official download.
        tfds_name: The name and version in tensorflow-datasets, if it has the set.
        package: A Debian package that has the files, and the folder where it puts them.
        downloads: Whether tensorflow-datasets can download it. If not, only a copy that it has is read.
    """

    title: str
    tree: LabelTree
    image_shape: Shape
    mirror: bool
    read: Callable[[Path], Splits | None]
    files: str
    url: str
    tfds_name: str | None
    package: tuple[str, Path] | None = None
    downloads: bool = True

    def load(self, data_dir: str | Path | None, partial: bool = False) -> Dataset:
        """Read `data_dir` if it is given, and the other sources if it is not."""
        if data_dir is not None:
            folder = Path(data_dir).expanduser()
            splits, problem = self.read(folder), self.absent_from(folder)
        else:
            splits = (self.package and self.read(self.package[1])) or self._from_tfds()
            problem = f"{self.title} is not on this machine, and tensorflow-datasets cannot download it."
        if splits is None:
            raise self.not_found(problem)
        return self.dataset(splits)

    def absent_from(self, folder: Path) -> str:
        """The sentence for a folder that lacks the files."""
        return f"{self.title} is not in {folder}{'' if folder.is_dir() else ', which is no folder'}."

    def not_found(self, problem: str) -> FileNotFoundError:
        """An error that goes on to say what to get, and where."""
        install = f" Or run `apt-get install {self.package[0]}` and give no folder." if self.package else ""
        return FileNotFoundError(
            f"{problem} Put {self.files} (see {self.url}) in a folder, and pass that folder as "
            f"`--data-dir` or `data_dir=`.{install}"
        )

    def from_builder(self, builder: Any) -> Splits:
        """Read the arrays from a prepared builder of tensorflow-datasets."""
        import tensorflow_datasets as tfds

        return tfds.as_numpy(builder.as_dataset(["train", "test"], batch_size=-1, as_supervised=True))

    def dataset(self, splits: Splits) -> Dataset:
        """Check arrays against the description, and wrap them."""
        train, test = (Split(self.tree, images, labels) for images, labels in splits)
        for split in (train, test):
            if split.images.shape[1:] != self.image_shape:
                raise ValueError(f"{self.title} has images of shape {self.image_shape}, but found {split}.")
        return Dataset(train, test, self.mirror)

    def _from_tfds(self) -> Splits | None:
        if not self.tfds_name or not all(
            map(importlib.util.find_spec, ("tensorflow", "tensorflow_datasets"))
        ):
            return None
        import tensorflow_datasets as tfds

        # `tfds.builder` and the download both retry for minutes without a network, so look first.
        prepared = Path(tfds.core.constants.get_default_data_dir(), *self.tfds_name.split(":"))
        if (prepared / "dataset_info.json").exists():
            builder = tfds.builder_from_directory(prepared)
        elif self.downloads and _reachable(self.url):
            builder = tfds.builder(self.tfds_name)
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        else:
            return None
        return self.from_builder(builder)


def _reachable(url: str) -> bool:
    """Whether the host answers in time. A thread sets the limit, since a name look-up has none."""
    answered = threading.Event()

    def ask() -> None:
        request = urllib.request.Request(url, method="HEAD")
        with suppress(OSError), urllib.request.urlopen(request, timeout=_SECONDS_TO_REACH_HOST):
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_REACH_HOST)
    return answered.is_set()


def list_folder(folder: Path) -> dict[str, Path]:
    """What a folder holds, by lower-case name. Empty if there is no such folder."""
    return {path.name.lower(): path for path in sorted(folder.iterdir())} if folder.is_dir() else {}


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    try:
        yield
    except PermissionError:
        raise
    except (ValueError, LookupError, TypeError, OSError, BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or incomplete ({error!r}). Download it again.") from error

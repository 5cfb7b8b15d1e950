"""The papers' data sets and their label trees."""

from pathlib import Path

from hdcaps_tf.common import look_up
from hdcaps_tf.data import Dataset
from hdcaps_tf.datasets import affnist, cars, cifar, cub, fashion_mnist, marine, mnist, svhn
from hdcaps_tf.datasets.source import Source

_SOURCES = {
    "fmnist": fashion_mnist.SOURCE,
    "cifar10": cifar.CIFAR10,
    "cifar100": cifar.CIFAR100,
    "marine": marine.SOURCE,
    "cub": cub.SOURCE,
    "cars": cars.SOURCE,
    "mnist": mnist.SOURCE,
    "svhn": svhn.SOURCE,
    "affnist": affnist.SOURCE,
}

NAMES = tuple(_SOURCES)

__all__ = ["NAMES", "info", "load", "sample"]


def info(name: str) -> Source:
    """A data set's `title`, `tree` and `image_shape`, without reading any image."""
    return look_up("data set", name, _SOURCES)


def load(name: str, data_dir: str | Path | None = None, partial: bool = False) -> Dataset:
    """Load a data set by name.

    Args:
        name: One of `NAMES`.
        data_dir: A folder with the official files. If given, nothing else is tried. Otherwise the data
            comes from a system package if there is one, or else through tensorflow-datasets.
        partial: For a data set of photos, take those that are in `data_dir` even if some are missing.
    """
    return info(name).load(data_dir, partial)


def sample() -> Dataset:
    """5,000 training and 1,000 test images of Fashion-MNIST, which ship with the package."""
    return fashion_mnist.sample()

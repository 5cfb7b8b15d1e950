"""Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), with the tree of the HD-CapsNet paper."""

from pathlib import Path

import numpy as np

from hdcaps_tf.data import Dataset
from hdcaps_tf.datasets import idx
from hdcaps_tf.datasets.source import Source, Splits, list_folder
from hdcaps_tf.tree import LabelTree

TREE = LabelTree.from_parents(
    [[0, 0, 0, 0, 1, 1], [0, 1, 0, 2, 3, 5, 0, 5, 4, 5]],
    names=[
        ["clothes", "goods"],
        ["tops", "bottoms", "dresses", "outers", "accessories", "shoes"],
        [
            "T-shirt/top",
            "trouser",
            "pullover",
            "dress",
            "coat",
            "sandal",
            "shirt",
            "sneaker",
            "bag",
            "ankle boot",
        ],
    ],
)

_SUBFOLDERS = ("fashion-mnist", "fashion_mnist", "fashionmnist", "fmnist", "fashion")
_MNIST_FIRST_LABELS = (5, 0, 4, 1, 9, 2, 1, 3, 1, 4)


def _read(folder: Path) -> Splits | None:
    present = list_folder(folder)
    for home in (*(present[name] for name in _SUBFOLDERS if name in present), folder):
        # torchvision keeps the files in a further folder, "raw".
        if splits := idx.read_folder(home) or idx.read_folder(home / "raw"):
            if np.array_equal(splits[0][1][:10], _MNIST_FIRST_LABELS):
                raise ValueError(
                    f"{home} holds MNIST's digits, whose files have the same names as Fashion-MNIST's. "
                    "Pass the folder that has Fashion-MNIST."
                )
            return splits
    return None


SOURCE = Source(
    title="Fashion-MNIST",
    tree=TREE,
    image_shape=(28, 28, 1),
    mirror=True,
    read=_read,
    files=", ".join(f"{name}.gz" for name in idx.NAMES),
    url="http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/train-images-idx3-ubyte.gz",
    tfds_name="fashion_mnist:3.0.1",
    package=("dataset-fashion-mnist", Path("/usr/share/datasets/fashion-mnist")),
)


def sample() -> Dataset:
    """The images that ship with the package."""
    return SOURCE.load(Path(__file__).with_name("sample"))

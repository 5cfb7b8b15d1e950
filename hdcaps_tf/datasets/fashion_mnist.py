"""Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), with the tree of the HD-CapsNet paper."""

from pathlib import Path

from hdcaps_tf.data import Dataset
from hdcaps_tf.datasets import idx
from hdcaps_tf.datasets.source import Source, Splits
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


def _read(folder: Path) -> Splits | None:
    return idx.read_family(folder, _SUBFOLDERS, digits=False)


SOURCE: Source = Source(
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

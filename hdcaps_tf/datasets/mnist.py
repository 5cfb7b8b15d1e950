"""MNIST (LeCun, Cortes and Burges)."""

from functools import partial

from hdcaps_tf.datasets import idx
from hdcaps_tf.datasets.source import Source
from hdcaps_tf.tree import LabelTree

DIGITS = LabelTree.flat(10, "fine")

SOURCE: Source = Source(
    title="MNIST",
    tree=DIGITS,
    image_shape=(28, 28, 1),
    mirror=False,
    read=partial(idx.read_family, subfolders=["mnist"], digits=True),
    files=", ".join(f"{name}.gz" for name in idx.NAMES),
    url="https://storage.googleapis.com/cvdf-datasets/mnist/train-images-idx3-ubyte.gz",
    tfds_name="mnist:3.0.1",
)

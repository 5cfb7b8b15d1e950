"""The cropped Street View House Numbers (Netzer et al. 2011), without the `extra` split."""

from pathlib import Path

import numpy as np

from hdcaps_tf.datasets import matlab
from hdcaps_tf.datasets.mnist import DIGITS
from hdcaps_tf.datasets.source import Source, Splits, blaming, list_folder

_NAMES = ("train_32x32.mat", "test_32x32.mat")


def _read(folder: Path) -> Splits | None:
    present = list_folder(folder)
    present |= list_folder(present.get("svhn", folder))
    if present.keys().isdisjoint(_NAMES):
        return None
    if missing := [name for name in _NAMES if name not in present]:
        raise FileNotFoundError(f"{folder} lacks {missing[0]}. Put it beside the other file of SVHN.")
    return [_split(present[name]) for name in _NAMES]


def _split(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with blaming(path):
        content = matlab.read(path)
        # The images are on the last axis, and the digit 0 has the label 10.
        return np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2)), content["y"] % 10


SOURCE: Source = Source(
    title="SVHN",
    tree=DIGITS,
    image_shape=(32, 32, 3),
    mirror=False,
    read=_read,
    files=" and ".join(_NAMES),
    url="http://ufldl.stanford.edu/housenumbers/train_32x32.mat",
    tfds_name="svhn_cropped:3.1.0",
)

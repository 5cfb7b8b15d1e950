"""affNIST (Tieleman 2013) as Sabour et al. use it: train on moved MNIST digits, test on warped ones."""

import zipfile
from pathlib import Path

import numpy as np

from hdcaps_tf.datasets import matlab, mnist
from hdcaps_tf.datasets.source import Source, Splits, blaming, list_folder

SIZE = 40
_BATCHES = tuple(f"{number}.mat" for number in range(1, 33))


def on_canvas(digits: np.ndarray, seed: int = 0) -> np.ndarray:
    """Place each image `(n, height, width, ...)` at a random spot of a black 40x40 canvas."""
    count, height, width = digits.shape[:3]
    canvas = np.zeros((count, SIZE, SIZE, *digits.shape[3:]), digits.dtype)
    corners = np.random.default_rng(seed).integers([SIZE - height + 1, SIZE - width + 1], size=(count, 2))
    for image, digit, (top, left) in zip(canvas, digits, corners, strict=True):
        image[top : top + height, left : left + width] = digit
    return canvas


def _read(folder: Path) -> Splits | None:
    present = list_folder(folder)
    for name in ("affnist", "transformed"):
        present |= list_folder(present.get(name, folder / name))
    if "test_batches" in present:
        batches = _batches(present["test_batches"], list_folder(present["test_batches"]))
    elif path := present.get("test_batches.zip"):
        with blaming(path):
            archive = zipfile.ZipFile(path)
        with archive:
            entries = {Path(name).name.lower(): zipfile.Path(archive, name) for name in archive.namelist()}
            batches = _batches(path, entries)
    else:
        return None
    digits = mnist.SOURCE.load(folder).train
    images, labels = map(np.concatenate, zip(*batches, strict=True))
    return (on_canvas(digits.images), digits.labels), (images, labels)


def _batches(home: Path, files: dict) -> list[tuple[np.ndarray, np.ndarray]]:
    if missing := [name for name in _BATCHES if name not in files]:
        raise FileNotFoundError(f"{home} lacks {', '.join(missing)}. Download test_batches.zip again.")
    batches = []
    for name in _BATCHES:
        with blaming(home / name), files[name].open("rb") as file:
            content = matlab.read(file)["affNISTdata"]
            batches.append((content["image"].T.reshape(-1, SIZE, SIZE), content["label_int"]))
    return batches


SOURCE: Source = Source(
    title="affNIST",
    tree=mnist.DIGITS,
    image_shape=(SIZE, SIZE, 1),
    mirror=False,
    read=_read,
    files="test_batches.zip and MNIST's four files",
    url="https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/test_batches.zip",
    tfds_name=None,
)

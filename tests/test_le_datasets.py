"""The readers of the LE-CapsNet paper's data sets, on small files in the official layouts."""

import shutil

import numpy as np
import pytest
from helpers import write_digits, write_idx
from scipy.io import savemat

import hdcaps_tf as hd


def test_mnist_and_not_its_namesake(tmp_path, sample):
    written = write_digits(tmp_path / "MNIST" / "raw")
    data = hd.datasets.load("mnist", tmp_path)
    assert (data.train.fingerprint(), data.mirror) == (written.train.fingerprint(), False)
    write_idx(tmp_path / "clothes", sample.subset(20, 10))
    with pytest.raises(ValueError, match="does not hold MNIST's digits"):
        hd.datasets.load("mnist", tmp_path / "clothes")


def test_svhn(tmp_path, rng):
    images = rng.integers(256, size=(32, 32, 3, 4), dtype="uint8")
    savemat(tmp_path / "train_32x32.mat", {"X": images, "y": np.array([[1], [10], [9], [2]], "uint8")})
    with pytest.raises(FileNotFoundError, match=r"lacks test_32x32\.mat"):
        hd.datasets.load("svhn", tmp_path)
    test = tmp_path / "test_32x32.mat"
    savemat(test, {"X": images[..., :2], "y": np.array([[10], [3]], "uint8")}, do_compression=True)
    data = hd.datasets.load("svhn", tmp_path)
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 0, 9, 2], [0, 3])
    np.testing.assert_array_equal(data.train.images[2], images[..., 2])
    for content in (test.read_bytes()[:500], b"", b"<html>Not found</html>" * 20):
        test.write_bytes(content)
        with pytest.raises(ValueError, match=r"test_32x32\.mat is damaged"):
            hd.datasets.load("svhn", tmp_path)


@pytest.mark.parametrize("zipped", [False, True])
def test_affnist(tmp_path, rng, zipped):
    digits, folder = write_digits(tmp_path / "mnist"), tmp_path / "test_batches"
    images, labels = rng.integers(256, size=(32, 2, 40, 40), dtype="uint8"), rng.integers(10, size=(32, 2))
    folder.mkdir()
    for number, (x, y) in enumerate(zip(images, labels, strict=True), start=1):
        struct = {
            "matrix_for_original_to_image": np.zeros((6, 2)),
            "matrix_for_image_to_original": np.zeros((6, 2)),
            "image": x.reshape(2, 1600).T,
            "human_readable_transform": np.zeros((6, 2)),
            "label_one_of_n": np.eye(10)[y].T,
            "label_int": y[None],
        }
        savemat(folder / f"{number}.mat", {"affNISTdata": struct})
    if zipped:
        shutil.make_archive(folder, "zip", tmp_path, folder.name)
        shutil.rmtree(folder)
    data = hd.datasets.load("affnist", tmp_path)
    np.testing.assert_array_equal(data.test.images, images.reshape(64, 40, 40, 1))
    np.testing.assert_array_equal(data.test.labels, labels.ravel())
    np.testing.assert_array_equal(data.train.images.sum((1, 2, 3)), digits.train.images.sum((1, 2, 3)))
    assert set(data.train.images.any(axis=(2, 3)).argmax(axis=1)) == set(range(13))
    if not zipped:
        (folder / "7.mat").unlink()
        with pytest.raises(FileNotFoundError, match=r"lacks 7\.mat"):
            hd.datasets.load("affnist", tmp_path)


def test_flat_data_keeps_the_leaves_apart():
    tree = hd.LabelTree.from_paths([("cat", "other"), ("dog", "other")])
    flat = hd.data.Split(tree, np.zeros((2, 4, 4)), [("dog", "other"), ("cat", "other")]).flat()
    assert [flat.tree.paths[0][i] for i in flat.labels.argmax(axis=-1)] == [("dog/other",), ("cat/other",)]

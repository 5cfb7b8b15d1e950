import os
import pickle
import socket
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import write_idx

import hdcaps_tf as hd
from hdcaps_tf.datasets import source


@pytest.fixture
def small(sample):
    return sample.subset(20, 10)


def test_the_sample_is_small_balanced_and_licensed(sample, tree):
    files = list(Path(hd.datasets.__file__).with_name("sample").iterdir())
    assert sum(file.stat().st_size for file in files) < 3e6
    assert "LICENSE" in [file.name for file in files]
    np.testing.assert_array_equal(sample.tree.ancestors, tree.ancestors)
    assert [np.bincount(s.labels).tolist() for s in (sample.train, sample.test)] == [[500] * 10, [100] * 10]
    assert sample.train.images.mean() / 255 == pytest.approx(0.286, abs=0.005)


@pytest.mark.parametrize(
    ("folder", "suffix"), [(".", ".gz"), ("fashion-mnist", ""), ("FashionMNIST/raw", ".GZ")]
)
def test_fashion_mnist_from_a_folder(small, tmp_path, folder, suffix):
    write_idx(tmp_path / folder, small, suffix)
    data = hd.datasets.load("fmnist", tmp_path)
    assert (data.train.fingerprint(), data.test.fingerprint()) == (
        small.train.fingerprint(),
        small.test.fingerprint(),
    )


def test_fashion_mnist_from_the_system_package(small, tmp_path):
    write_idx(tmp_path, small)
    data = replace(hd.datasets.info("fmnist"), package=("dataset-fashion-mnist", tmp_path)).load(None)
    assert data.train.fingerprint() == small.train.fingerprint()


def test_fashion_mnist_through_tfds(small, tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")

    class FashionMnist(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("3.0.1")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(28, 28, 1)),
                "label": tfds.features.ClassLabel(num_classes=10),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("image", "label"),
            )

        def _split_generators(self, dl_manager):
            return {name: self._generate_examples(getattr(small, name)) for name in ("train", "test")}

        def _generate_examples(self, split):
            return enumerate({"image": x, "label": y} for x, y in zip(*split.arrays(), strict=True))

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds, "builder", lambda name: FashionMnist(data_dir=tmp_path))
    for online in (True, False):
        monkeypatch.setattr(source, "_reachable", lambda url, online=online: online)
        data = replace(hd.datasets.info("fmnist"), package=None).load(None)
        for found, expected in ((data.train, small.train), (data.test, small.test)):
            pairs = [{(x.tobytes(), y) for x, y in zip(*s.arrays(), strict=True)} for s in (found, expected)]
            assert pairs[0] == pairs[1]


def test_a_silent_network_gives_instructions_in_time(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url, start = f"http://127.0.0.1:{silent.getsockname()[1]}/", time.monotonic()
        with pytest.raises(FileNotFoundError, match=r"train-images-idx3-ubyte\.gz.*--data-dir"):
            replace(hd.datasets.info("fmnist"), package=None, url=url).load(None)
    assert time.monotonic() - start < 20


def test_faulty_idx_folders(small, tmp_path):
    with pytest.raises(FileNotFoundError, match="is not in"):
        hd.datasets.load("fmnist", tmp_path)
    small.train.labels[:10] = [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    write_idx(tmp_path, small)
    with pytest.raises(ValueError, match="holds MNIST's digits"):
        hd.datasets.load("fmnist", tmp_path)
    os.truncate(tmp_path / "t10k-images-idx3-ubyte.gz", 100)
    with pytest.raises(ValueError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        hd.datasets.load("fmnist", tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte.gz").unlink()
    with pytest.raises(FileNotFoundError, match="lacks t10k-images"):
        hd.datasets.load("fmnist", tmp_path)


BATCHES = [f"data_batch_{i}" for i in range(1, 6)] + ["test_batch"]
CIFAR = {
    "cifar-10-binary": ("cifar10", "cifar-10-batches-bin", [f"{name}.bin" for name in BATCHES]),
    "cifar-10-python": ("cifar10", "cifar-10-batches-py", BATCHES),
    "cifar-100-binary": ("cifar100", "cifar-100-binary", ["train.bin", "test.bin"]),
    "cifar-100-python": ("cifar100", "cifar-100-python", ["train", "test"]),
}


def write_cifar(root, packaging):
    name, folder, files = CIFAR[packaging]
    images = np.random.default_rng(0).integers(256, size=(len(files), 3, 32, 32, 3), dtype="uint8")
    labels = np.arange(3 * len(files)).reshape(-1, 3) % 10
    (root / folder).mkdir(parents=True)
    for file, x, y in zip(files, images, labels, strict=True):
        planes = np.array([np.concatenate([image[..., c].ravel() for c in range(3)]) for image in x])
        if file.endswith(".bin"):
            content = np.column_stack([y * 0] * (name == "cifar100") + [y, planes]).astype("uint8").tobytes()
        else:
            key = b"fine_labels" if name == "cifar100" else b"labels"
            content = pickle.dumps({b"data": planes, key: y.tolist()}, protocol=4)
        (root / folder / file).write_bytes(content)
    return images.reshape(-1, 32, 32, 3), labels.ravel()


@pytest.mark.parametrize("packaging", CIFAR)
@pytest.mark.parametrize("form", ["parent", "folder", "archive"])
def test_cifar_in_each_official_form(tmp_path, packaging, form):
    name, folder, _ = CIFAR[packaging]
    images, labels = write_cifar(tmp_path / "unpacked", packaging)
    with tarfile.open(tmp_path / f"{packaging}.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "unpacked" / folder, folder)
    data = hd.datasets.load(
        name, tmp_path / {"parent": "unpacked", "folder": f"unpacked/{folder}", "archive": ""}[form]
    )
    np.testing.assert_array_equal(np.concatenate([data.train.images, data.test.images]), images)
    assert ([*data.train.labels, *data.test.labels], len(data.test)) == (labels.tolist(), 3)


def test_an_archive_writes_nowhere(tmp_path):
    write_cifar(tmp_path / "unpacked", "cifar-100-binary")
    (tmp_path / "data").mkdir()
    with tarfile.open(tmp_path / "data/cifar-100-binary.tar.gz", "w:gz") as archive:
        for path in (tmp_path / "unpacked/cifar-100-binary").iterdir():
            archive.add(path, f"../escaped/{path.name}")
    before = set(tmp_path.rglob("*"))
    assert len(hd.datasets.load("cifar100", tmp_path / "data").test) == 3
    assert set(tmp_path.rglob("*")) == before


def test_faulty_cifar_files(tmp_path):
    write_cifar(tmp_path, "cifar-100-python")

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "cifar-100-python" / "test").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match=r"damaged.*mkdir"):
        hd.datasets.load("cifar100", tmp_path)
    assert not (tmp_path / "ran").exists()
    write_cifar(tmp_path, "cifar-10-binary")
    os.truncate(tmp_path / "cifar-10-batches-bin" / "data_batch_2.bin", 5000)
    with pytest.raises(ValueError, match="whole number of images"):
        hd.datasets.load("cifar10", tmp_path)
    (tmp_path / "cifar-10-batches-bin" / "data_batch_2.bin").unlink()
    with pytest.raises(FileNotFoundError, match="lacks data_batch_2"):
        hd.datasets.load("cifar10", tmp_path)


def test_cifar_trees():
    ten, hundred = (hd.datasets.info(name).tree for name in ("cifar10", "cifar100"))
    assert (ten.sizes, hundred.sizes) == ((2, 7, 10), (8, 20, 100))
    assert ten.paths[-1][7] == ("animal", "medium-sized", "horse")
    assert hundred.parents[1][:10].tolist() == [4, 1, 14, 8, 0, 6, 7, 7, 18, 3]
    assert hundred.parents[1][-10:].tolist() == [18, 1, 2, 15, 6, 0, 17, 8, 14, 13]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="fmnist, cifar10, cifar100"):
        hd.datasets.load("imagenet")

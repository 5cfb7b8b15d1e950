"""The data sets of Table 2, on small folders in their official layouts."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import Tiny
from PIL import Image

import hdcaps_tf as hd
from experiments import models, table2
from hdcaps_tf.datasets import photos

LEAVES = [0, 0, 3, 3, 7, 7, 7, 3]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(photos.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache"


def write_photos(folder, names, leaves=LEAVES):
    """Photos of several sizes, grey and colour, whose brightness is 30 times their leaf id."""
    folder.mkdir(parents=True)
    for i, (name, leaf) in enumerate(zip(names, leaves, strict=False)):
        Image.new("L", (300, 20 + 50 * i), 30 * leaf).convert("RGB" if i % 2 else "L").save(folder / name)


def write_cub(root):
    folder, names = root / "CUB_200_2011", [f"{i}.jpg" for i in range(8)]
    write_photos(folder / "images" / "birds", names)
    lists = {
        "images": [f"birds/{name}" for name in names],
        "image_class_labels": [leaf + 1 for leaf in LEAVES],
        "train_test_split": [1] * 6 + [0] * 2,
    }
    for name, values in lists.items():
        (folder / f"{name}.txt").write_text("".join(f"{3 * i} {value}\n" for i, value in enumerate(values)))


def write_annotations(path, **columns):
    rows = np.array(list(zip(*columns.values(), strict=True)), [(name, object) for name in columns])
    path.parent.mkdir(exist_ok=True)
    scipy.io.savemat(path, {"annotations": rows[None]})


def write_cars(root, splits=("train", "test")):
    tables = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for split, leaves in zip(splits, (LEAVES[:6], LEAVES[6:]), strict=False):
        names = [f"{i + 1:05}.jpg" for i in range(len(leaves))]
        write_photos(root / f"cars_{split}" / f"cars_{split}", names, leaves)
        write_annotations(root / tables[split], fname=names, **{"class": np.add(leaves, 1)})


def write_car_ims(root):
    names = [f"{i + 1:06}.jpg" for i in range(8)]
    write_photos(root / "car_ims", names)
    columns = {"relative_im_path": [f"car_ims/{name}" for name in names], "class": np.add(LEAVES, 1)}
    write_annotations(root / "cars_annos.mat", test=[0] * 6 + [1] * 2, **columns)


def write_marine(root):
    names = [f"{i}.jpg" for i in range(8)]
    write_photos(root / "marine_images", names)
    paths = {0: ("Biota", "Algae", "NA"), 3: ("Biota", "Algae", "Red, <5 cm"), 7: ("Sand", "Sand", "Sand")}
    table = pd.DataFrame([paths[leaf] for leaf in LEAVES], names).add_prefix("label_level_")
    table[:6].to_csv(root / "train_labels_comb.csv", index_label="fname")
    table[6:].to_csv(root / "test_labels_comb.csv", index_label="FNAME", sep=";", encoding="utf-8-sig")


@pytest.mark.parametrize(
    ("name", "write"),
    [("cub", write_cub), ("cars", write_cars), ("cars", write_car_ims), ("marine", write_marine)],
)
def test_each_photo_keeps_its_label_and_its_split(name, write, tmp_path):
    write(tmp_path)
    data = replace(hd.datasets.info(name), count=8).load(tmp_path)
    images = np.concatenate([data.train.images, data.test.images])
    assert images.shape == (8, 64, 64, 3) and np.abs(images.T - 30 * np.array(LEAVES)).max() <= 1
    leaves = np.unique(LEAVES, return_inverse=True)[1].tolist() if name == "marine" else LEAVES
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == (leaves[:6], leaves[6:])
    with pytest.raises(FileNotFoundError, match=r"has 8 of the [\d,]+ labelled photos.*https://"):
        hd.datasets.load(name, tmp_path)


def test_the_trees_are_the_papers():
    birds, cars = (hd.datasets.info(name).tree for name in ("cub", "cars"))
    assert (birds.sizes, cars.sizes) == ((39, 123, 200), (13, 113, 196))
    assert birds.paths[-1][0] == ("Diomedeidae", "Phoebastria", "Black_footed_Albatross")


def test_the_cache_is_used_until_a_photo_changes(tmp_path, cache, monkeypatch):
    write_cub(tmp_path)
    first = hd.datasets.load("cub", tmp_path, partial=True)
    with monkeypatch.context() as patch:
        patch.setattr(photos, "_decode", None)
        np.testing.assert_array_equal(
            hd.datasets.load("cub", tmp_path, True).train.images, first.train.images
        )
    for file in cache.iterdir():
        os.truncate(file, 200)
    np.testing.assert_array_equal(hd.datasets.load("cub", tmp_path, True).train.images, first.train.images)
    photo = tmp_path / "CUB_200_2011" / "images" / "birds" / "2.jpg"
    os.truncate(photo, 50)
    with pytest.raises(ValueError, match=r"2\.jpg is damaged"):
        hd.datasets.load("cub", tmp_path, partial=True)
    assert len(list(cache.iterdir())) == 2
    photo.unlink()
    with pytest.raises(FileNotFoundError, match=r"2\.jpg is the first that is missing"):
        hd.datasets.load("cub", tmp_path)


def test_without_test_photos_the_training_photos_are_split(tmp_path):
    write_cars(tmp_path, ["train"])
    data = hd.datasets.load("cars", tmp_path, partial=True)
    assert (len(data.train), len(data.test)) == (4, 2)


def test_quick_table2_gives_each_row_its_image_size_and_recipe(tmp_path, monkeypatch):
    write_marine(tmp_path)
    built = []
    row = replace(models.MODELS["h-cnn"], build=lambda *a, **k: built.append(Tiny(*a, **k)) or built[-1])
    monkeypatch.setitem(models.MODELS, "h-cnn", row)
    table2.main(f"--quick --models h-cnn --epochs 1 --data-dir {tmp_path} --output {tmp_path}/out".split())
    assert (built[0].input_shape[1:], built[0].scaling.mode, built[0].optimizer.momentum) == (
        (32, 32, 3),
        "unit",
        0.9,
    )
    assert pd.read_csv(tmp_path / "out" / "table2_marine.csv")["published_params_millions"].tolist() == [
        52.81
    ]
    assert (
        "have 2/2/3 classes, and the published rows 2/10/38"
        in (tmp_path / "out/table2_marine.md").read_text()
    )


def test_a_marine_table_with_other_columns_is_told_which_it_needs(tmp_path):
    (tmp_path / "train_labels_comb.csv").write_text("filename,label_level_0\n0.jpg,Biota\n")
    with pytest.raises(ValueError, match=r"no column fname\. It needs fname, label_level_0, label_level_1"):
        hd.datasets.load("marine", tmp_path)


@pytest.mark.parametrize("name", ["cub", "cars"])
def test_photos_that_tfds_has_prepared(name, tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    source, files = hd.datasets.info(name), [f"{i}.jpg" for i in range(8)]
    write_photos(tmp_path / "photos", files)
    rows = [{"image": tmp_path / "photos" / f, "label": leaf} for f, leaf in zip(files, LEAVES, strict=True)]
    title, version = source.tfds_name.split(":")

    class Photos(tfds.core.GeneratorBasedBuilder):
        name, VERSION = title, tfds.core.Version(version)

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=200)}
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("image", "label"),
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(rows[:6]), "test": self._generate_examples(rows[6:])}

        def _generate_examples(self, part):
            return enumerate(part)

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    Photos(data_dir=tmp_path).download_and_prepare()
    data = hd.datasets.load(name)
    for split, leaves in ((data.train, LEAVES[:6]), (data.test, LEAVES[6:])):
        assert (
            sorted(split.labels) == sorted(leaves) and np.abs(split.images.T - 30 * split.labels).max() <= 1
        )

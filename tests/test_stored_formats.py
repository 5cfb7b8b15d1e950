"""What format version 1 stored must open in every release. Never write these fixtures again: add new ones."""

import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import hdcaps_tf as hd
from experiments import results, tables

STORED = Path(__file__).parent / "fixtures" / "format-1"
pytestmark = pytest.mark.both


def small_run(sample, epochs, folder):
    network = keras.Sequential(
        [keras.Input((28, 28, 1)), keras.layers.Conv2D(16, 7, 7, activation="relu")], name="small"
    )
    network.set_weights(
        [np.arange(w.size).reshape(w.shape) * 37 % 101 / 250 - 0.2 for w in network.get_weights()]
    )
    model = hd.HDCapsNet(
        sample.tree, (28, 28, 1), (4, 4, 4), precision="float32", backbone=hd.Backbone(network, 1 / 255)
    )
    data = hd.data.Dataset(sample.train.select(slice(64)))
    return model, hd.train(model, data, "paper", epochs, checkpoint_dir=folder, verbose=0).history


def test_a_model_gives_its_answers(sample):
    model, expected = (
        hd.workflow.load(STORED / "model.keras"),
        json.loads((STORED / "expected.json").read_text()),
    )
    assert model.tree == sample.tree
    np.testing.assert_allclose(
        model.predict(sample.test.images[:2], verbose=0), expected["scores"], atol=1e-5
    )
    np.testing.assert_allclose(
        model.classify(sample.test.images[:2])["fine_confidence"], expected["confidences"], atol=1e-4
    )


def test_a_run_resumes(sample, tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "run")
    expected = json.loads((STORED / "expected.json").read_text())
    np.testing.assert_allclose(small_run(sample, 3, tmp_path / "run")[1]["loss"], expected["loss"], rtol=1e-4)


def test_a_result_gives_its_table():
    assert tables.from_results([results.read(STORED / "result.json")]).data.loc[0, "fine"] == pytest.approx(
        90.46
    )


@pytest.mark.parametrize("name", ["model.keras", "run/checkpoint.keras", "result.json"])
def test_a_newer_version_is_refused(name, sample, tmp_path):
    def newer(content):
        return content.replace(b'"format_version": 1', b'"format_version": 2')

    path = tmp_path / Path(name).name
    if path.suffix == ".json":
        path.write_bytes(newer((STORED / name).read_bytes()))
    else:
        with zipfile.ZipFile(STORED / name) as old, zipfile.ZipFile(path, "w") as new:
            for entry in old.namelist():
                new.writestr(entry, newer(old.read(entry)))
    opens = {
        "model": hd.workflow.load,
        "result": results.read,
        "checkpoint": lambda _: small_run(sample, 3, tmp_path),
    }
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        opens[path.stem](path)

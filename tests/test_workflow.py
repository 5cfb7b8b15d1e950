"""`hdcaps` from a folder to a report and an export."""

import csv
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import Tiny, relative_error
from PIL import Image

import hdcaps_tf as hd
from hdcaps_cli.__main__ import main

SCRIPT = "<img src=x onerror=document.title=1>"
COLOURS = {
    ("warm", "=red"): (220, 30, 30),
    ("warm", SCRIPT): (220, 200, 30),
    ("cold", "007"): (30, 30, 220),
    ("cold", "-5"): (30, 200, 200),
    ("NA",): (30, 30, 30),
}


def write_photos(folder, count, seed):
    rng = np.random.default_rng(seed)
    for path, colour in COLOURS.items():
        folder.joinpath(*path).mkdir(parents=True)
        for i in range(count):
            pixels = rng.normal(colour, 25, (10 + i, 12, 3)).clip(0, 255).astype("uint8")
            Image.fromarray(pixels).save(folder.joinpath(*path, f"{i}.png"))


def hdcaps(*arguments):
    main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    write_photos(folder / "train", 20, 0)
    write_photos(folder / "test", 4, 1)
    keras.utils.set_random_seed(0)
    layers = [keras.Input((None, None, 3)), keras.layers.Rescaling(1 / 128, -1), keras.layers.Conv2D(32, 3)]
    keras.Sequential(layers).save(folder / "backbone.keras")
    hdcaps("train", folder / "train", "--output", folder / "model.keras", *options(folder))
    return folder


def options(work):
    return "--backbone", work / "backbone.keras", "--image-size", 8, "--epochs", 12, "--no-freeze"


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_help_does_not_import_keras():
    code = (
        "import sys; sys.modules['keras'] = None; from hdcaps_cli.__main__ import main; main(['train', '-h'])"
    )
    assert "--backbone" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_predict_names_each_photo_and_escapes_only_formulas(work, tmp_path):
    hdcaps("predict", work / "model.keras", work / "test", "--output", tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert (
        list(rows[0]) == ["file", "coarse", "coarse_confidence", "fine", "fine_confidence"]
        and len(rows) == 20
    )
    for row in rows:
        coarse, fine, *_ = *Path(row["file"]).relative_to(work / "test").parts[:-1], ""
        assert (row["coarse"], row["fine"]) == (coarse, fine.replace("=", "'=", fine == "=red"))


def test_an_unreadable_file_gets_a_row_and_fails_the_command(work, tmp_path, monkeypatch):
    monkeypatch.setattr(hd.data.decoding, "_CHUNK_IMAGES", 3)
    (tmp_path / "bad.jpg").write_text("junk")
    images = [work / "test" / "NA", tmp_path / "bad.jpg", tmp_path / "gone.png", work / "test/cold/007/0.png"]
    with pytest.raises(SystemExit, match="2 could not be read"):
        hdcaps("predict", work / "model.keras", *images, "--output", tmp_path / "out.csv", "--top-k", 2)
    best = [row for row in read_csv(tmp_path / "out.csv") if row["path_rank"] == "1"]
    assert [row["coarse"] for row in best] == ["NA"] * 4 + ["", "", "cold"]
    assert [row["error"][:6] for row in best] == [""] * 4 + ["not a ", "no suc", ""]


def test_an_interrupted_run_keeps_the_old_model_and_resumes_to_the_same_one(work, tmp_path, capsys):
    def stop(epoch, logs):
        if epoch == 5:
            raise KeyboardInterrupt

    output, backbone = tmp_path / "model.keras", keras.saving.load_model(work / "backbone.keras")
    output.write_text("the old model")
    stopping = [keras.callbacks.LambdaCallback(on_epoch_end=stop)]
    with pytest.raises(KeyboardInterrupt):
        hd.workflow.train(
            work / "train",
            output,
            epochs=12,
            image_size=8,
            backbone=backbone,
            freeze=False,
            callbacks=stopping,
            verbose=0,
        )
    assert output.read_text() == "the old model"
    hdcaps("train", work / "train", "--output", output, *options(work))
    assert "epoch 5/" not in capsys.readouterr().out and list(tmp_path.iterdir()) == [output]
    found, expected = (
        hd.workflow.load(path).classify(work / "test") for path in (output, work / "model.keras")
    )
    np.testing.assert_allclose(found["coarse_confidence"], expected["coarse_confidence"], atol=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {0}/train --output {1}/model.h5", "ends in .keras"),
        ("train {0}/nowhere --output {1}/model.keras", "does not exist"),
        ("train {0} --output {1}/model.keras", "splits, not classes"),
        ("train {0}/train --output {1}/model.keras --image-size 5000", "at most 1024"),
        ("predict {0}/backbone.keras {0}/test --output {1}/out.csv", "no label tree"),
        ("predict {0}/model.keras {0}/test --output {1}/out.csv --within hot", "outside the tree"),
        ("predict {0}/model.keras {0}/a.csv --output {0}/a.csv", "would be overwritten"),
        ("evaluate {0}/model.keras {0}/test/warm", "outside the tree"),
        ("export {0}/model.keras --format savedmodel --output {0}/test", "not an earlier export"),
    ],
)
def test_bad_input_ends_in_one_message_and_writes_nothing(command, message, work, tmp_path):
    with pytest.raises(SystemExit, match=message):
        hdcaps(*command.format(work, tmp_path).split())
    assert not list(tmp_path.iterdir())


def test_a_few_images_leave_the_backbone_as_it_is_and_other_weights_never_resume(work, tmp_path):
    def stop(logs):
        raise KeyboardInterrupt

    backbone, stopping = (
        keras.saving.load_model(work / "backbone.keras"),
        keras.callbacks.LambdaCallback(on_train_end=stop),
    )
    settings = {"epochs": 1, "image_size": 8, "backbone": backbone, "head": "softmax", "verbose": 0}
    with pytest.raises(KeyboardInterrupt):
        hd.workflow.train(work / "train", tmp_path / "m.keras", callbacks=[stopping], **settings)
    trained = stopping.model.get_layer("backbone")
    np.testing.assert_array_equal(trained.get_weights()[0], backbone.get_weights()[0])
    backbone.set_weights([-weight for weight in backbone.get_weights()])
    with pytest.raises(ValueError, match="backbone was"):
        hd.workflow.train(work / "train", tmp_path / "m.keras", **settings)


def test_a_model_of_another_pixel_range_refuses_files(work, tree, rng):
    model = Tiny(tree)
    model.adapt(rng.random((9, 4, 4, 1)))
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=r"0\.\.255"):
        model.classify(work / "test")


def test_the_report_in_a_browser(work, tmp_path):
    sync_api, browser = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if not browser:
        pytest.skip("needs chromium")
    shutil.copytree(work / "test", tmp_path / "test")
    (tmp_path / "test" / "warm" / SCRIPT / "3.png").rename(tmp_path / "test" / "cold" / f"{SCRIPT}.png")
    hdcaps("evaluate", work / "model.keras", tmp_path / "test", "--report", tmp_path)
    with sync_api.sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        assert page.locator("#levels tr").nth(1).inner_text().split()[:4] == ["coarse", "3", "20", "95.0%"]
        assert page.locator("figcaption").inner_text().count(SCRIPT) == 2


def run_exported(format, path, images):
    if format == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        return session.run(None, {"images": images})[0], session.get_modelmeta().custom_metadata_map[
            "labels.json"
        ]
    if format == "litert":
        runner = (
            pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path)).get_signature_runner()
        )
        with zipfile.ZipFile(path) as archive:
            return next(iter(runner(images=images).values())), archive.read("labels.json")
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return loaded.serve(images), (path / "assets.extra" / "labels.json").read_text()


@pytest.mark.parametrize("format", ["savedmodel", "litert", "onnx"])
def test_an_export_gives_the_scores_of_keras_in_its_own_runtime(format, work, tree, tmp_path, rng):
    model, images = (
        hd.HDCapsNet(tree, (16, 16, 1), precision="float32"),
        rng.random((3, 16, 16, 1), "float32"),
    )
    model.adapt(images)
    model(images, training=True)
    hd.workflow.export(model, tmp_path / "export", format)
    scores, labels = run_exported(format, tmp_path / "export", images)
    assert (
        relative_error(scores, model.predict(images)) < 1e-4
        and len(json.loads(labels)["paths"]) == tree.num_nodes
    )

    images[1, 5, 5] = np.nan
    assert np.isnan(run_exported(format, tmp_path / "export", images)[0][1]).all()

    hdcaps(
        "export", work / "model.keras", "--format", format, "--output", tmp_path / "export", "--confidences"
    )
    images = hd.data.read_images(work / "test", 8).images.astype("float32")
    confidences, labels = run_exported(format, tmp_path / "export", images)
    expected = hd.workflow.load(work / "model.keras").classify(images)
    columns = [json.loads(labels)["paths"].index([name]) for name in expected["coarse"]]
    np.testing.assert_allclose(
        np.asarray(confidences)[range(20), columns], expected["coarse_confidence"], atol=0.02
    )

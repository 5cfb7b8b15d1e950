import subprocess
import sys
from dataclasses import replace

import keras
import pandas as pd
import pytest
from helpers import Tiny

import hdcaps_tf as hd
from experiments import models, options, published, results, table1

PUBLISHED = published.table().reset_index()


@pytest.fixture
def command(tmp_path, capsys):
    def run(arguments):
        table1.main([*arguments.split(), "--output", str(tmp_path)])
        (table,) = tmp_path.glob("*.csv")
        return pd.read_csv(table), capsys.readouterr().out

    return run


@pytest.fixture
def tiny_rows(monkeypatch):
    for name, model in models.MODELS.items():
        monkeypatch.setitem(models.MODELS, name, replace(model, build=Tiny))


@pytest.mark.both
def test_a_real_row_is_scored_from_its_checkpoint(command, tmp_path, sample):
    table, printed = command("--quick --models hd-capsnet --train-size 64 --epochs 1")
    expected_columns = [*PUBLISHED.columns, "trainable_params", "recipe", "epochs", "train_size", "seeds"]
    assert list(table.columns[: len(expected_columns)]) == expected_columns
    row = table.iloc[0]
    assert row[expected_columns[-5:]].tolist() == [4824768, "paper", 1, 64, 1]
    assert (row["model"], row["published_fine"]) == ("HD-CapsNet", 94.83)
    (checkpoint,) = tmp_path.glob("runs/*/checkpoint.keras")
    scores = keras.saving.load_model(checkpoint).predict(sample.test.images, verbose=0)
    for key, value in hd.metrics.report(sample.tree, sample.test.labels, scores).items():
        assert row[key] == pytest.approx(100 * value, abs=0.25)
    for text in (printed, *((tmp_path / f"table1_fmnist.{end}").read_text("utf-8") for end in ("md", "tex"))):
        assert all(part in text for part in ("shortened", "published", "94.83", f"{row['fine']:.2f}"))


@pytest.mark.usefixtures("tiny_rows")
def test_repeating_resumes_and_more_epochs_extend(command, tmp_path):
    arguments = "--quick --models hd-capsnet,hd-capsnet-no-skip --train-size 800 --epochs"
    first, printed = command(f"{arguments} 1")
    assert "estimated time" in printed and "with the runs after it" in printed
    longer, printed = command(f"{arguments} 2")
    assert "resuming after epoch 1" in printed and "epoch 1/2" not in printed and "epoch 2/2" in printed
    assert longer["epochs"].tolist() == [2, 2] and not longer["mAP"].equals(first["mAP"])
    again, printed = command(f"{arguments} 1")
    assert printed.count("already trained") == 2
    pd.testing.assert_frame_equal(again, first)
    result = results.read(next(tmp_path.glob("*_2-epochs.json")))
    assert (len(result["history"]), result["seed"], result["settings"]["recipe.mixup"]) == (2, 0, 0.2)
    assert {"keras", "backend", "processor", "policy"} <= set(result["environments"][0])


@pytest.mark.usefixtures("tiny_rows")
def test_seeds_give_mean_and_deviation(command, tmp_path):
    table, printed = command("--quick --models hd-capsnet --train-size 64 --epochs 1 --seeds 2")
    a, b = (100 * results.read(path)["scores"]["mAP"] for path in tmp_path.glob("*.json"))
    assert table.loc[0, ["mAP", "mAP_std"]].tolist() == pytest.approx(
        [(a + b) / 2, abs(a - b) / 2**0.5], abs=0.006
    )
    assert a != b and "±" in printed


@pytest.mark.usefixtures("tiny_rows")
def test_the_fast_recipe_keeps_best_path_and_mirror_in_rows_of_their_own(command, tmp_path, sample):
    table, printed = command("--quick --recipe fast --models hd-capsnet --train-size 400 --epochs 1")
    model = keras.saving.load_model(next(tmp_path.glob("runs/*/checkpoint.keras")))
    x, y = sample.test.arrays()
    plain, mirrored = (model.predict(images, verbose=0)[:, -10:] for images in (x, x[:, :, ::-1]))
    for column, scores in (("fine", plain), ("mirror_fine", plain + mirrored)):
        assert table.loc[0, column] == pytest.approx(100 * (scores.argmax(axis=-1) == y).mean(), abs=0.11)
    assert table.loc[0, "best_path_consistency"] == 100
    assert "by best path" in printed and "mean with mirror image" in printed


@pytest.mark.usefixtures("tiny_rows")
def test_a_flat_row_is_scored_by_its_ancestors(command, tmp_path, sample):
    row = command("--quick --models capsnet --train-size 64 --epochs 1")[0].iloc[0]
    model = keras.saving.load_model(next(tmp_path.glob("runs/*/checkpoint.keras")), compile=False)
    x, y = sample.test.arrays()
    right = (
        sample.tree.ancestors[model.predict(x, 500, verbose=0).argmax(axis=-1)] == sample.tree.ancestors[y]
    )
    assert row[["coarse", "medium", "fine"]].tolist() == pytest.approx(100 * right.mean(axis=0), abs=0.11)
    assert row["hP"] == row["exact_match"] == row["fine"] and pd.isna(row["consistency"])


def test_default_folders_differ():
    variants = [
        "",
        "--quick",
        "--train-size 500",
        "--quick --train-size 500",
        "--params-only",
        "--scale-schedule",
    ]
    folders = {options.parse("table1", "", ["fmnist"], variant.split()).output for variant in variants}
    assert len(folders) == len(variants)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--models resnet", "choose from capsnet, b-cnn"),
        ("--dataset imagenet", "cifar100"),
        ("--epochs 0", "at least 1"),
        ("--data-dir nowhere", "Fashion-MNIST is not in nowhere, which is no folder. Put train-images"),
    ],
)
def test_errors(command, capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        command(arguments)
    assert stop.value.code != 0 and message in f"{stop.value.code} {capsys.readouterr().err}"


@pytest.mark.parametrize(
    "program",
    [
        "table1",
        "table2",
        "benchmark",
        "tune",
        "figures",
        "time_to_accuracy",
        "le_accuracy",
        "le_parameters",
        "le_timing",
        "le_affnist",
        "own_images",
        "predict_timing",
        "scale",
    ],
)
def test_help_imports_no_heavy_package(program):
    arguments = [sys.executable, "-X", "importtime", "-m", f"experiments.{program}", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--output" in done.stdout and "argparse" in imported
    assert not imported & {"keras", "tensorflow", "numpy", "pandas"}

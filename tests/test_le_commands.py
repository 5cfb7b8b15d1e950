from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import TinyDecoding, random_data, tree_of, write_digits

from experiments import le_accuracy, le_affnist, le_parameters, le_timing, models, results, robustness, runner
from experiments.baselines import mlcn
from experiments.benchmark import rivals

COUNTS = pd.read_csv(Path(__file__).parent / "fixtures" / "parameter_counts.csv")


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs a table command with a tiny model in every row."""
    for registry in (models.LE_MODELS, le_affnist._PAPER.models):
        for name, model in registry.items():
            monkeypatch.setitem(registry, name, replace(model, build=TinyDecoding))

    def run(module, arguments):
        module.main([*arguments.split(), "--output", str(tmp_path)])
        (table,) = tmp_path.glob("*.csv")
        return pd.read_csv(table), capsys.readouterr().out

    return run


def test_every_row_has_the_exact_parameter_count(tmp_path):
    le_parameters.main(["--output", str(tmp_path)])
    table = pd.concat(map(pd.read_csv, tmp_path.glob("*.csv")))
    table["model"] = table["model"].replace(
        {"CapsNet": "CapsNet (LE paper)", "LE-CapsNet with dropout": "LE-CapsNet"}
    )
    table = table.merge(COUNTS, on=["model", "dataset"])
    assert len(table) == 12
    assert table["trainable_params"].tolist() == table["exact_count"].tolist()
    assert table["published_params_millions"].tolist() == table["printed_millions"].tolist()


@pytest.mark.parametrize("name", [name for name in models.LE_MODELS if not name.startswith("le-")])
def test_every_weight_of_a_rival_learns_and_reloads(name, tmp_path):
    model = models.LE_MODELS[name].build(3, (23, 24, 1), **({"lanes": 2} if name == "mlcn" else {}))
    x, y = random_data(tree_of(3), 4, (23, 24, 1))
    before = [w.numpy() for w in model.trainable_weights]
    # MLCN's first gradients are far below Adam's usual epsilon.
    model.compile(keras.optimizers.Adam(epsilon=1e-20), run_eagerly=True)
    model.train_on_batch(x, y)
    assert all(
        (w.numpy() != start).any()
        for w, start in zip(model.trainable_weights, before, strict=True)
        if w.ndim > 1
    )
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "m.keras", compile=False)(x), model(x))


def test_an_mlcn_lane_opens_like_two_stock_convolutions(rng):
    x, opening = rng.normal(size=(2, 8, 9, 3)).astype("float32"), mlcn._Opening()
    stock = keras.Sequential(
        [keras.layers.Conv2D(48, 1), keras.layers.SeparableConv2D(48, 6, activation="relu")]
    )
    for layer in (opening, stock):
        layer.build(x.shape)
    stock.set_weights([rng.normal(0, 0.2, w.shape) for w in stock.weights])
    for name, weight in zip(
        ("widen", "inner_bias", "depthwise", "pointwise", "bias"), stock.weights, strict=True
    ):
        getattr(opening, name).assign(weight.numpy().reshape(getattr(opening, name).shape))
    np.testing.assert_allclose(opening(x), stock(x), atol=1e-4)


def test_a_squeezed_run_scores_all_test_images_only_at_its_end(command, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_MIN_CURVE_IMAGES", 10)
    _, printed = command(
        le_accuracy, "--quick --models le-capsnet --train-size 200 --epochs 2 --scale-schedule"
    )
    (result,) = map(results.read, tmp_path.glob("*.json"))
    assert [logs["scored_images"] for logs in result["history"]] == [40, 1000]
    assert "epoch 1/2" in printed


def test_accuracy_chooses_the_dropout_rate_on_training_images(command, tmp_path):
    table, printed = command(le_accuracy, "--quick --models le-capsnet-dropout --train-size 200 --epochs 1")
    trials = [results.read(path) for path in sorted(tmp_path.glob("trials/*.json"))]
    assert [(t["settings"]["model.dropout"], t["train_size"], t["validation_size"]) for t in trials] == [
        (rate, 180, 20) for rate in (0.05, 0.1, 0.4)
    ]
    best = max(trials, key=lambda trial: trial["scores"]["fine"])["settings"]["model.dropout"]
    (final,) = map(results.read, tmp_path.glob("*.json"))
    assert (final["settings"]["model.dropout"], final["train_size"], final["recipe_epochs"]) == (
        best,
        200,
        200,
    )
    assert table.loc[0, ["fine", "published_fine"]].tolist() == [
        round(100 * final["scores"]["fine"], 2),
        93.04,
    ]
    assert f"dropout={best}" in printed and "shortened" in printed
    _, printed = command(
        le_accuracy, f"--quick --models le-capsnet-dropout --train-size 200 --epochs 1 --dropout {best}"
    )
    assert "already trained" in printed and "Choosing" not in printed


def test_warped_digits_stop_at_the_threshold_and_are_never_called_affnist(command, tmp_path, monkeypatch):
    write_digits(tmp_path / "mnist")
    monkeypatch.setattr(robustness, "STOP_AT", 0.01)
    arguments = f"--dataset warped-mnist --models le-capsnet --epochs 3 --data-dir {tmp_path}"
    table, printed = command(le_affnist, arguments)
    assert table.loc[0, ["epochs", "arrived", "train_size"]].tolist() == [1, True, 100]
    assert table["published_accuracy"].isna().all() and "(not affNIST)" in printed and "94.37" not in printed
    again, printed = command(le_affnist, arguments)
    assert "already trained" in printed and again.equals(table)


def test_a_warp_keeps_a_digit_on_the_canvas_and_scales_its_area():
    digit = np.zeros((200, 28, 28, 1), "uint8")
    digit[:, 6:22, 9:19] = 255
    areas = robustness.warp(digit).sum(axis=(1, 2, 3)) / digit[0].sum()
    assert 0.62 < areas.min() < 0.75 and 1.3 < areas.max() < 1.46


def test_timing_gives_ratios_to_capsnet_beside_the_papers(tmp_path, monkeypatch):
    class Fake:
        def __init__(self, _, case):
            self.call = partial(lambda speed, *_: speed, {"capsnet": 10.0, "le-capsnet": 25.0}[case.model])

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(rivals, "Remote", Fake)
    le_timing.main(["--quick", "--output", str(tmp_path)])
    table = pd.read_csv(tmp_path / "le_timing_fmnist.csv", index_col="model")
    assert table.loc["LE-CapsNet", ["fit_ratio", "published_predict_ratio"]].tolist() == [2.5, 4]
    assert (tmp_path / "le_timing_fmnist.png").read_bytes().startswith(b"\x89PNG")

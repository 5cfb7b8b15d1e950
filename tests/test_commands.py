"""The commands other than the tables."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import Tiny

import hdcaps_tf as hd
from experiments import charts, figures, models, published, results, time_to_accuracy, tune
from experiments.benchmark import epochs


@pytest.fixture
def trials(monkeypatch, tmp_path, sample):
    """Runs `tune` on data that has no test split, so that reading one would fail."""
    monkeypatch.setitem(models.MODELS, "hd-capsnet", replace(models.MODELS["hd-capsnet"], build=Tiny))
    monkeypatch.setattr(hd.datasets, "load", lambda *_: replace(sample, test=None))
    common = f"--dataset fmnist --epochs 1 --train-size 64 --validation-size 50 --output {tmp_path}"
    return lambda text: tune.main([*text.split(), *common.split()])


def test_tune_scores_each_trial_on_training_images_alone(trials, tmp_path, capsys):
    trials("default scale=4")
    found = {run["settings"]["recipe.scale"]: run for run in map(results.read, tmp_path.glob("*.json"))}
    assert set(found) == {4, hd.recipes.FastRecipe.scale}
    assert (found[4]["train_size"], found[4]["validation_size"]) == (64, 50)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "scale=4" in line)
    assert f"{100 * found[4]['scores']['fine']:.2f}" in line


def test_tune_names_the_valid_settings(trials):
    with pytest.raises(SystemExit, match="muon_rate"):
        trials("speed=4")


@pytest.mark.parametrize(("dataset", "epoch"), [("fmnist", 51), ("cifar10", 72), ("cifar100", 174)])
def test_the_authors_curve_first_reaches_their_table(dataset, epoch):
    assert epochs.first_epoch_at(published.curve(dataset), published.score(dataset)) == epoch


def test_time_to_accuracy_counts_the_shortest_whole_run_that_gets_there(monkeypatch):
    curves = [[0.8], [0.92, 0.91], [0.8, 0.92, 0.9122], [0.92] * 4]
    runs = [{"epochs": len(curve), "history": [{"test_fine": v} for v in curve]} for curve in curves]
    timing = {"dataset": "cifar10", "train_size": 50_000, "epoch_seconds": {"plain": 100, "fast": 40}}
    monkeypatch.setattr(results, "committed", lambda *_, **__: runs)
    assert all(ratio in epochs.markdown([timing]) for ratio in ("**60.0x**", "90.0x (epoch 2)"))
    del runs[2:]
    assert "not reached" in epochs.markdown([timing])


def test_a_curve_keeps_its_epochs_where_scores_are_missing():
    run = {"history": [{"test_fine": 0.5}, {"loss": 0.1}, {"test_fine": 0.75}]}
    assert results.curve(run).to_dict() == {1: 50, 3: 75}


def test_time_to_accuracy_times_both_recipes(monkeypatch, tmp_path, sample):
    def plain(tree, shape, _):
        model = Tiny(tree, shape)
        model.compile()
        return model

    monkeypatch.setattr(Tiny, "capsule_dims", None, raising=False)
    monkeypatch.setitem(models.MODELS, "hd-capsnet", replace(models.MODELS["hd-capsnet"], build=Tiny))
    monkeypatch.setattr(epochs, "plain_hd_capsnet", plain)
    monkeypatch.setattr(hd.datasets, "load", lambda *_: sample)
    time_to_accuracy.main(f"--dataset fmnist --steps 4 --rounds 3 --output {tmp_path}".split())
    result = results.read(tmp_path / "fmnist.json")
    assert (result["images_per_turn"], result["recipes"]["fast"]["batch_sizes"]) == (100, [25, 25])
    for key, seconds in result["epoch_seconds"].items():
        assert seconds == sorted(turn[key] for turn in result["turns"])[1] > 0


def test_the_figure_shows_the_committed_run_and_the_authors(tmp_path):
    lines = {line.get_label(): line.get_ydata() for line in charts.accuracy().axes[0].lines}
    run = results.longest("fmnist", "paper")
    history = run["history"]
    assert list(lines[f"Ours, paper's recipe ({results.budget(run)})"]) == [
        100 * logs["test_fine"] for logs in history if "test_fine" in logs
    ]
    assert lines["The authors' run (published)"][2] == pytest.approx(90.23)
    figures.main(["--output", str(tmp_path)])
    drawn = {path.name for path in tmp_path.iterdir() if path.read_bytes().startswith(b"\x89PNG")}
    assert drawn == {path.name for path in Path(__file__).parent.parent.glob("docs/*.png")}

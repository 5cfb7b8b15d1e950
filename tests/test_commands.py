"""The commands other than the tables."""

from dataclasses import replace

import pytest
from helpers import Tiny

import hdcaps_tf as hd
from experiments import charts, figures, models, results, tune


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


def test_the_figure_shows_the_committed_run_and_the_authors(tmp_path):
    lines = {line.get_label(): line.get_ydata() for line in charts.accuracy().axes[0].lines}
    history = results.longest("fmnist", "paper")["history"]
    assert list(lines["Ours, paper's recipe (shortened)"]) == [100 * logs["test_fine"] for logs in history]
    assert lines["The authors' run (published)"][2] == pytest.approx(90.23)
    figures.main(["--output", str(tmp_path)])
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")

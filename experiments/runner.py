"""The one runner: train, resume and score runs, and write a result file for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras

import hdcaps_tf as hd
from experiments import results
from experiments.models import MODELS
from experiments.progress import Progress
from hdcaps_tf.checkpoint import Checkpoint
from hdcaps_tf.common import Config
from hdcaps_tf.training import run_settings

_SCORING_BATCH_SIZE = 128


@dataclass(frozen=True)
class Run:
    """One model, trained once on one data set."""

    dataset: str
    data: hd.data.Dataset
    model: str
    recipe: str
    epochs: int
    scale_schedule: bool
    seed: int

    @property
    def name(self) -> str:
        """The run's folder. The epochs are part of it only if they shape the schedule."""
        squeezed = f"-in-{self.epochs}" if self.scale_schedule else ""
        sizes = f"{len(self.data.train)}-{len(self.data.test or ())}"
        return f"{self.dataset}_{self.model}_{self.recipe}{squeezed}_{sizes}_seed-{self.seed}"


def run_all(runs: Sequence[Run], output: Path) -> list[Config]:
    """Finish each run, from wherever an earlier command left it in `output`, and return the results."""
    left = [max(0, run.epochs - len(Checkpoint(output / "runs" / run.name).history)) for run in runs]
    finished = []
    for i, run in enumerate(runs):
        done = run.epochs - left[i]
        state = "already trained" if not left[i] else f"resuming after epoch {done}" if done else "training"
        print(f"[{i + 1}/{len(runs)}] {MODELS[run.model].title}, seed {run.seed}: {state}", flush=True)
        finished.append(_finish(run, output, later_epochs=sum(left[i + 1 :])))
    return finished


def build(name: str, tree: hd.LabelTree, image_shape: tuple[int, ...], seed: int = 0) -> hd.TreeClassifier:
    """A new model whose weights depend only on the seed."""
    keras.utils.clear_session()
    keras.utils.set_random_seed(seed)
    return MODELS[name].build(tree, image_shape)


def trainable_params(model: keras.Model) -> int:
    """The number of trainable values."""
    return sum(int(keras.ops.prod(variable.shape)) for variable in model.trainable_variables)


def _finish(run: Run, output: Path, later_epochs: int) -> Config:
    data, test, folder = run.data, run.data.test, output / "runs" / run.name
    if test is None:
        raise ValueError(f"{run.dataset} has no test split to score.")
    model = build(run.model, data.tree, data.image_shape, run.seed)
    recipe = hd.recipes.get(run.recipe)
    settings = run_settings(model, data, recipe, run.epochs, run.scale_schedule, run.seed)
    checkpoint = Checkpoint(folder)
    checkpoint.require(settings)
    if len(checkpoint.history) < run.epochs:
        shown = [f"test_{name}" for name in (*data.tree.level_names, "exact_match")]
        hd.train(
            model,
            data,
            recipe,
            run.epochs,
            scale_schedule=run.scale_schedule,
            callbacks=[_TestScores(test), Progress(later_epochs, shown)],
            checkpoint_dir=folder,
            seed=run.seed,
            verbose=0,
        )
        checkpoint = Checkpoint(folder)
    # Every epoch was scored, so a run that went further still answers for fewer epochs.
    history = [
        {key: round(value, 7) for key, value in logs.items()} for logs in checkpoint.history[: run.epochs]
    ]
    result = {
        "dataset": run.dataset,
        "model": run.model,
        "recipe": run.recipe,
        "epochs": run.epochs,
        "recipe_epochs": recipe.epochs,
        "scale_schedule": run.scale_schedule,
        "train_size": len(data.train),
        "test_size": len(test),
        "seed": run.seed,
        "trainable_params": trainable_params(model),
        "training_seconds": round(sum(logs["seconds"] for logs in history), 1),
        "scores": {key.removeprefix("test_"): v for key, v in history[-1].items() if key.startswith("test_")},
        "settings": {key: value for key, value in checkpoint.settings.items() if key != "model.tree"},
        "environments": [entry for entry in checkpoint.environments if entry["from_epoch"] <= run.epochs],
        "history": history,
    }
    results.write(output / f"{run.name}_{run.epochs}-epochs.json", result)
    return result


class _TestScores(keras.callbacks.Callback):
    """Add the test metrics to each epoch's logs. They are for the curves; nothing is chosen by them."""

    def __init__(self, test: hd.data.Split) -> None:
        super().__init__()
        self.test = test

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        tree, labels = self.test.tree, self.test.labels
        scores = self.model.predict(self.test.images, _SCORING_BATCH_SIZE, verbose=0)
        for prefix, best_path in (("test", False), ("test_best_path", True)):
            report = hd.metrics.report(tree, labels, scores, best_path=best_path)
            logs.update({f"{prefix}_{key}": value for key, value in report.items()})

"""The one runner: train, resume and score runs, and write a result file for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
    """One model, trained once on one data set.

    Attributes:
        changes: Settings of the recipe to replace.
        scored_on: What `data.test` is: `"test"`, or `"validation"` for a slice of the training images.
    """

    dataset: str
    data: hd.data.Dataset
    model: str
    recipe: str
    epochs: int
    scale_schedule: bool = False
    seed: int = 0
    changes: Config = field(default_factory=dict)
    scored_on: str = "test"

    @property
    def squeezed(self) -> bool:
        """Whether the schedule fills the run, as the fast recipe's always does."""
        return self.scale_schedule or self.recipe == "fast"

    @property
    def name(self) -> str:
        """The run's folder. The epochs are part of it only if they shape the schedule."""
        recipe = f"{self.recipe}-in-{self.epochs}" if self.squeezed else self.recipe
        sizes = f"{len(self.data.train)}-{len(self.data.test or ())}"
        changes = [f"{key}-{value}" for key, value in sorted(self.changes.items())]
        return "_".join([self.dataset, self.model, recipe, *changes, sizes, f"seed-{self.seed}"])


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
    recipe = replace(hd.recipes.get(run.recipe), **run.changes)
    settings = run_settings(model, data, recipe, run.epochs, run.scale_schedule, run.seed)
    checkpoint = Checkpoint(folder)
    checkpoint.require(settings)
    if len(checkpoint.history) < run.epochs:
        shown = [f"{run.scored_on}_{name}" for name in (*data.tree.level_names, "exact_match")]
        hd.train(
            model,
            data,
            recipe,
            run.epochs,
            scale_schedule=run.scale_schedule,
            callbacks=[_Scores(run, test), Progress(later_epochs, shown)],
            checkpoint_dir=folder,
            seed=run.seed,
            verbose=0,
        )
        checkpoint = Checkpoint(folder)
    # Every epoch was scored, so a run that went further still answers for fewer epochs.
    history = [
        {key: round(value, 7) for key, value in logs.items()} for logs in checkpoint.history[: run.epochs]
    ]
    prefix = f"{run.scored_on}_"
    result = {
        "dataset": run.dataset,
        "model": run.model,
        "recipe": run.recipe,
        **({"changes": run.changes} if run.changes else {}),
        "epochs": run.epochs,
        "recipe_epochs": recipe.epochs,
        "scale_schedule": run.squeezed,
        "train_size": len(data.train),
        f"{run.scored_on}_size": len(test),
        "seed": run.seed,
        "trainable_params": trainable_params(model),
        "training_seconds": round(sum(logs["seconds"] for logs in history), 1),
        "scores": {key.removeprefix(prefix): v for key, v in history[-1].items() if key.startswith(prefix)},
        "settings": {key: value for key, value in checkpoint.settings.items() if key != "model.tree"},
        "environments": [entry for entry in checkpoint.environments if entry["from_epoch"] <= run.epochs],
        "history": history,
    }
    results.write(output / f"{run.name}_{run.epochs}-epochs.json", result)
    return result


class _Scores(keras.callbacks.Callback):
    """Add the metrics to each epoch's logs. They are for the curves; no epoch is chosen by them."""

    def __init__(self, run: Run, split: hd.data.Split) -> None:
        super().__init__()
        self.run, self.split = run, split

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        images, labels = self.split.arrays()
        scores = self.model.predict(images, _SCORING_BATCH_SIZE, verbose=0)
        ways = {"": (scores, False), "best_path_": (scores, True)}
        # Only the fast recipe trains on mirror images.
        if self.run.recipe == "fast" and self.run.data.mirror and epoch + 1 == self.run.epochs:
            mirrored = self.model.predict(images[:, :, ::-1], _SCORING_BATCH_SIZE, verbose=0)
            ways["mirror_"] = ((scores + mirrored) / 2, False)
        for way, (values, best_path) in ways.items():
            report = hd.metrics.report(self.split.tree, labels, values, best_path=best_path)
            logs.update({f"{self.run.scored_on}_{way}{key}": value for key, value in report.items()})

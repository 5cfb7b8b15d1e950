"""The one runner: train, resume and score runs, and write a result file for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

import hdcaps_tf as hd
from experiments import results
from experiments.models import Model
from hdcaps_cli.progress import Progress
from hdcaps_tf.checkpoint import Checkpoint
from hdcaps_tf.common import Config
from hdcaps_tf.distribute import Replicas
from hdcaps_tf.training import run_settings

_SCORING_BATCH_SIZE = 128
_MIN_CURVE_IMAGES, _TRAINED_PER_CURVE_IMAGE = 1000, 5


@dataclass(frozen=True)
class Run:
    """One model, trained once on one data set.

    Attributes:
        changes: Settings of the recipe to replace.
        arguments: Further arguments of the model.
        until: Stop after the first epoch whose accuracy on the leaves reaches this.
        scored_on: What `data.test` is: `"test"`, or `"validation"` for a slice of the training images.
    """

    dataset: str
    data: hd.data.Dataset
    model: Model
    recipe: str
    epochs: int
    scale_schedule: bool = False
    seed: int = 0
    changes: Config = field(default_factory=dict)
    scored_on: str = "test"
    arguments: Config = field(default_factory=dict)
    until: float | None = None

    @property
    def squeezed(self) -> bool:
        """Whether the schedule fills the run, as the fast recipe's always does."""
        return self.scale_schedule or self.recipe == "fast"

    @property
    def name(self) -> str:
        """The run's folder. The epochs are part of it only if they shape the schedule."""
        recipe = f"{self.recipe}-in-{self.epochs}" if self.squeezed else self.recipe
        sizes = f"{len(self.data.train)}-{len(self.data.test or ())}"
        changes = [f"{key}-{value}" for key, value in sorted({**self.arguments, **self.changes}.items())]
        return "_".join([self.dataset, self.model.name, recipe, *changes, sizes, f"seed-{self.seed}"])

    @property
    def seen(self) -> hd.data.Dataset:
        """The data as the model learns it."""
        return self.data.flat() if self.model.flat else self.data

    def settled_recipe(self, model: hd.TreeClassifier) -> hd.recipes.Recipe:
        """The recipe for this row and data set, with `changes` applied."""
        own = self.recipe == "paper" and self.model.recipe and self.model.recipe(self.dataset)
        return replace(hd.recipes.get(own or self.recipe, model), **self.changes)

    def checkpoint(self, output: Path) -> Checkpoint:
        """What the run has saved in an output folder."""
        return Checkpoint(output / "runs" / self.name)

    def arrived(self, logs: Config) -> bool:
        """Whether an epoch with these logs ends the run early."""
        return bool(self.until and logs[f"{self.scored_on}_{self.data.tree.level_names[-1]}"] >= self.until)

    def epochs_left(self, checkpoint: Checkpoint) -> int:
        """At most how many epochs are still to train."""
        return (
            0 if any(map(self.arrived, checkpoint.history)) else max(0, self.epochs - len(checkpoint.history))
        )


def run_all(runs: Sequence[Run], output: Path) -> list[Config]:
    """Finish each run, from wherever an earlier command left it in `output`, and return the results."""
    left = [run.epochs_left(run.checkpoint(output)) for run in runs]
    finished = []
    for i, run in enumerate(runs):
        done = run.epochs - left[i]
        state = "already trained" if not left[i] else f"resuming after epoch {done}" if done else "training"
        print(f"[{i + 1}/{len(runs)}] {run.model.title}, seed {run.seed}: {state}", flush=True)
        finished.append(finish(run, output, later_epochs=sum(left[i + 1 :])))
    return finished


def build(
    model: Model, tree: hd.LabelTree, image_shape: tuple[int, ...], seed: int = 0, **arguments: Any
) -> hd.TreeClassifier:
    """A new model whose weights depend only on the seed."""
    keras.utils.clear_session()
    keras.utils.set_random_seed(seed)
    with Replicas.current().scope():
        return model.build(tree, image_shape, **arguments)


def build_hollow(model: Model, dataset: str, tree: hd.LabelTree, shape: tuple[int, ...]) -> hd.TreeClassifier:
    """A model whose weights have shapes and no values, so that it takes no memory. It cannot run."""
    with keras.StatelessScope(initialize_variables=False):
        hollow = model.build(tree, shape, **model.arguments(dataset))
    # Or Keras would give the weights values when it builds the next model.
    keras.utils.clear_session()
    return hollow


def trainable_params(model: keras.Model) -> int:
    """The number of trainable values."""
    return sum(math.prod(variable.shape) for variable in model.trainable_variables)


def finish(run: Run, output: Path, later_epochs: int = 0) -> Config:
    """Train what is left of a run, and write and return its result."""
    data, test, checkpoint = run.seen, run.data.test, run.checkpoint(output)
    if test is None:
        raise ValueError(f"{run.dataset} has no test split to score.")
    model = build(
        run.model, data.tree, data.image_shape, run.seed, **run.model.arguments(run.dataset), **run.arguments
    )
    recipe = run.settled_recipe(model)
    about = {"scored_data": test.fingerprint()}
    checkpoint.require(run_settings(model, data, recipe, run.epochs, run.scale_schedule, run.seed, about))
    if run.epochs_left(checkpoint):
        names = [*test.tree.level_names, *["exact_match"] * (test.tree.depth > 1)]
        shown = [f"{run.scored_on}_{name}" for name in names]
        hd.train(
            model,
            data,
            recipe,
            run.epochs,
            scale_schedule=run.scale_schedule,
            callbacks=[_Scores(run, test), Progress(run.epochs, later_epochs, shown)],
            checkpoint_dir=checkpoint.path.parent,
            about=about,
            seed=run.seed,
            verbose=0,
        )
        checkpoint = run.checkpoint(output)
    # Every epoch was scored, so a run that went further still answers for fewer epochs.
    history = [
        {key: round(value, 7) for key, value in logs.items()} for logs in checkpoint.history[: run.epochs]
    ]
    prefix = f"{run.scored_on}_"
    result = {
        "dataset": run.dataset,
        "model": run.model.name,
        "recipe": run.recipe,
        **({"changes": run.changes} if run.changes else {}),
        **({"arguments": run.arguments} if run.arguments else {}),
        "epochs": len(history),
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
    results.write(output / f"{run.name}_{len(history)}-epochs.json", result)
    return result


class _Scores(keras.callbacks.Callback):
    """Add the metrics to each epoch's logs. They are for the curves; no epoch is chosen by them."""

    def __init__(self, run: Run, split: hd.data.Split) -> None:
        super().__init__()
        self.run, self.split = run, split

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        run, split, last = self.run, self.split, epoch + 1 == self.run.epochs
        if run.squeezed and not run.until and not last:
            # No table shows such an epoch, so its scoring should not take as long as its training.
            split = split.subset(max(_MIN_CURVE_IMAGES, len(run.data.train) // _TRAINED_PER_CURVE_IMAGE))
        images = split.images
        logs["scored_images"] = len(split)
        scores = self.model.predict(images, _SCORING_BATCH_SIZE, verbose=0)
        ways = {"": (scores, False), **({"best_path_": (scores, True)} if self.model.tree.depth > 1 else {})}
        # Only the fast recipe trains on mirror images.
        if run.recipe == "fast" and run.data.mirror and last:
            mirrored = self.model.predict(images[:, :, ::-1], _SCORING_BATCH_SIZE, verbose=0)
            ways["mirror_"] = ((scores + mirrored) / 2, False)
        for way, (values, best_path) in ways.items():
            report = _report(split, values, best_path)
            logs.update({f"{run.scored_on}_{way}{key}": value for key, value in report.items()})
        self.model.stop_training = run.arrived(logs)


def _report(split: hd.data.Split, scores: np.ndarray, best_path: bool) -> dict[str, float]:
    """As in the paper, a flat model is scored on its one level, and above that by its answer's ancestors."""
    tree = split.tree
    if scores.shape[-1] == tree.num_nodes:
        return hd.metrics.report(tree, split.labels, scores, best_path=best_path)
    leaves, by_ancestors = (
        split.flat(),
        hd.metrics.report(tree, split.labels, tree.encode(scores.argmax(axis=-1))),
    )
    own = hd.metrics.report(leaves.tree, leaves.labels, scores)
    return {key: value for key, value in {**by_ancestors, **own}.items() if key != "consistency"}

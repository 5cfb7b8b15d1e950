"""The one training loop: a recipe, run through `model.fit`, with checkpoints."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from hdcaps_tf import device, memory, recipes
from hdcaps_tf.checkpoint import Checkpoint
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Config, positive_int
from hdcaps_tf.data import Dataset, Split

_NO_SETTINGS = ("name", "calibration", "format_version")


def train(
    model: TreeClassifier,
    data: Dataset,
    recipe: str | recipes.Recipe = "paper",
    epochs: int | None = None,
    *,
    scale_schedule: bool = False,
    validation: Split | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint_dir: str | Path | None = None,
    about: Config | None = None,
    seed: int = 0,
    verbose: Any = "auto",
) -> keras.callbacks.History:
    """Compile a model as a recipe says, and train it on `data.train`.

    Args:
        model: The model. Its optimiser, loss and metrics are replaced by the recipe's.
        data: The data set. Its test split is not read. A model of one level learns its leaves.
        recipe: A name in `hd.recipes.RECIPES`, or a recipe object with your own settings.
        epochs: How long to train. The default is the recipe's full length.
        scale_schedule: Squeeze the paper's schedules into `epochs` instead of cutting them short.
        validation: Images to score after each epoch, and to calibrate the confidences on at the end.
        callbacks: Further Keras callbacks. What they add to an epoch's logs is kept.
        checkpoint_dir: Save here after each epoch. The same call then resumes, and a larger `epochs`
            extends a run whose schedule was not squeezed.
        about: Further JSON values to save with the run. It resumes only if they are the same.
        seed: Fixes the order of the data, its augmentation and any dropout.
        verbose: As in `model.fit`.

    Returns:
        The history of every epoch, including those before a resume.
    """
    if not isinstance(data, Dataset):
        raise TypeError("`data` must be a Dataset, such as `hd.data.Dataset(hd.data.Split(tree, x, y))`.")
    if not isinstance(validation, Split | None):
        raise TypeError("`validation` must be a Split, such as `hd.data.Split(tree, x, y)`.")
    if model.tree.sizes == (data.tree.num_leaves,):
        data, validation = data.flat(), validation and validation.flat()
    model.tree.require_same_ids(data.tree, "the model", "the data")
    recipe = recipes.get(recipe, model)
    epochs = positive_int("epochs", recipe.epochs if epochs is None else epochs)
    with model.replicas.scope():
        plan = recipe.plan(model, data, epochs, scale_schedule)
        memory.require_room_to_train(model, min(plan.batch_size, len(data.train)))
        checkpoint = None if checkpoint_dir is None else Checkpoint(checkpoint_dir)
    settings = checkpoint and run_settings(model, data, recipe, epochs, scale_schedule, seed, about)
    with checkpoint.claimed(settings or {}) if checkpoint else nullcontext(), model.replicas.scope():
        recorder, monitor = _Recorder(checkpoint), _Monitor(seed)
        done = len(recorder.epochs)
        if done > epochs:
            raise ValueError(
                f"The run in {checkpoint_dir} has {done} epochs already. Ask for {done} or more."
            )
        # The round that the checkpoint was saved in.
        saved_in = max((start for start in plan.restarts if start < done), default=None)
        at_once = device.steps_per_execution(epochs * math.ceil(len(data.train) / plan.batch_size))
        start = (plan.optimizer, plan.loss) if saved_in is None else plan.restarts[saved_in]
        model.compile(*start, steps_per_execution=at_once)
        if checkpoint:
            checkpoint.restore(model)
        if not model.scaling.adapted:
            model.adapt(data.train.to_measure())
        batches = data.train.batches(
            plan.batch_size, seed=seed, epoch=lambda: monitor.epoch, **plan.augmentation
        )
        for first, end in pairwise(sorted({done, epochs, *(e for e in plan.restarts if done < e < epochs)})):
            if first in plan.restarts:
                model.compile(*plan.restarts[first], steps_per_execution=at_once)
            model.fit(
                batches,
                initial_epoch=first,
                epochs=end,
                validation_data=validation and validation.batches(plan.batch_size, shuffle=False),
                shuffle=False,
                callbacks=[monitor, *plan.callbacks, *callbacks, recorder],
                verbose=verbose,
            )
            if model.stop_training:
                break
    if validation:
        model.calibrate(validation)
    history = keras.callbacks.History()
    history.set_model(model)
    history.on_train_begin()
    for epoch, logs in enumerate(recorder.epochs):
        history.on_epoch_end(epoch, logs)
    return history


def run_settings(
    model: TreeClassifier,
    data: Dataset,
    recipe: recipes.Recipe,
    epochs: int,
    scale_schedule: bool,
    seed: int,
    about: Config | None = None,
) -> Config:
    """All that must be the same for one run to continue another."""
    extendable = recipe.plan(model, data, epochs, scale_schedule).extendable
    config = {key: value for key, value in model.get_config().items() if key not in _NO_SETTINGS}
    if "backbone" in config:
        config["backbone"] = {**config["backbone"], "network": model.get_layer("backbone").count_params()}
    return {
        "model": type(model).__name__,
        **{f"model.{key}": value for key, value in config.items()},
        "recipe": type(recipe).__name__,
        **{f"recipe.{key}": value for key, value in asdict(recipe).items()},
        "schedule_epochs": None if extendable else epochs,
        "data": data.train.fingerprint(),
        "data.mirror": data.mirror,
        "seed": seed,
        **(about or {}),
    }


class _Monitor(keras.callbacks.Callback):
    """Log each epoch's training time, seed its dropout, and stop before a diverged model is saved."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed, self.epoch = seed, 0

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        self.epoch, self._start = epoch, time.perf_counter()
        # Keras saves no random state, so a resumed run could not otherwise draw the same.
        rng = np.random.default_rng([self.seed, 3, epoch])
        for variable in self.model.non_trainable_variables:
            if variable.name == "seed_generator_state":
                variable.assign(rng.integers(1 << 30, size=variable.shape))

    def on_train_batch_end(self, batch: int, logs: Config | None = None) -> None:
        if logs and not math.isfinite(logs["loss"]):
            raise self._diverged(f"The loss became {float(logs['loss'])}")
        self._seconds = time.perf_counter() - self._start

    def on_epoch_end(self, epoch: int, logs: Config | None = None) -> None:
        # An epoch's last step can ruin the weights under a finite loss.
        if not all(np.isfinite(ops.convert_to_numpy(weight)).all() for weight in self.model.weights):
            raise self._diverged("A weight became NaN or infinite")
        if logs is not None:
            logs["seconds"] = self._seconds

    def _diverged(self, what: str) -> FloatingPointError:
        return FloatingPointError(
            f"{what} in epoch {self.epoch + 1}. Check the images for NaN, or lower the learning rate. "
            "A checkpoint of an earlier epoch is kept."
        )


class _Recorder(keras.callbacks.Callback):
    def __init__(self, checkpoint: Checkpoint | None) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.epochs = list(checkpoint.history) if checkpoint else []

    def on_epoch_end(self, epoch: int, logs: Config | None = None) -> None:
        self.epochs.append({key: float(value) for key, value in (logs or {}).items()})
        if self.checkpoint:
            self.checkpoint.save(self.model, self.epochs[-1])

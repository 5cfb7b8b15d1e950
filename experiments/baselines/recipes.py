"""The training of the HD-CapsNet paper's rows, where it differs by model or data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

import hdcaps_tf as hd
from experiments.models import PHOTO_DATASETS

type Steps = tuple[tuple[int, Any], ...]
"""Values, each with the epoch from which it holds, counted from 0."""


def schedule_s(dataset: str, batch_size: int) -> hd.recipes.PaperRecipe:
    """HD-CapsNet's own recipe. The photos of Table 2 are not shifted."""
    return hd.recipes.PaperRecipe(batch_size=batch_size, shift=0.0 if dataset in PHOTO_DATASETS else 0.1)


def hd_capsnet(dataset: str) -> hd.recipes.PaperRecipe:
    """The recipe of HD-CapsNet and its ablations."""
    return schedule_s(dataset, 16 if dataset in ("cub", "cars") else 64)


def branch_stages(starts: Sequence[int]) -> Steps:
    """B-CNN's level weights, which move from the coarse level to the fine one at three epochs."""
    weights = (0.98, 0.01, 0.01), (0.1, 0.8, 0.1), (0.1, 0.2, 0.7), (0.0, 0.0, 1.0)
    return tuple(zip((0, *starts), weights, strict=True))


@dataclass(frozen=True)
class StagedRecipe:
    """Training in which the rate and the level weights follow a timetable.

    Attributes:
        epochs: The full length.
        batch_size: Images per step.
        optimizer: `"adam"`, or `"momentum"` or `"nesterov"` for SGD with a momentum of 0.9.
        level_weights: The weights of the levels' losses.
        rates: The learning rate, before `decay`.
        decay: The rate is multiplied by this after each epoch.
        mixup: See `hd.data.Split.batches`.
    """

    epochs: int
    batch_size: int
    optimizer: str
    level_weights: Steps
    rates: Steps = ((0, 0.001),)
    decay: float = 1.0
    mixup: float = 0.0

    def plan(
        self, model: hd.TreeClassifier, data: hd.data.Dataset, epochs: int, scale_schedule: bool
    ) -> hd.recipes.Plan:
        pace = self.epochs / epochs if scale_schedule else 1

        def at(steps: Steps, epoch: int) -> Any:
            return [value for start, value in steps if start <= epoch * pace][-1]

        def rate(epoch: int) -> float:
            return at(self.rates, epoch) * self.decay ** (epoch * pace)

        def weigh(epoch: int, logs: Any) -> None:
            model.level_weights.assign(keras.ops.array(at(self.level_weights, epoch), "float32"))

        def record(epoch: int, logs: Any) -> None:
            names = (f"{name}_weight" for name in model.tree.level_names)
            logs.update(zip(names, at(self.level_weights, epoch), strict=True))

        optimizer = (
            hd.optimizers.FusedAdam(rate(0))
            if self.optimizer == "adam"
            else keras.optimizers.SGD(rate(0), 0.9, nesterov=self.optimizer == "nesterov")
        )
        timetable = keras.callbacks.LambdaCallback(on_epoch_begin=weigh, on_epoch_end=record)
        return hd.recipes.Plan(
            optimizer=optimizer,
            loss=model.default_loss(),
            batch_size=self.batch_size,
            augmentation={"mixup": self.mixup},
            callbacks=[keras.callbacks.LearningRateScheduler(rate), timetable],
            extendable=pace == 1,
        )

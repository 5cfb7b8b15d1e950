"""Recipes: everything about a training run but the model and the data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import keras

from hdcaps_tf.callbacks import DynamicLossWeights
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Config, look_up
from hdcaps_tf.data import Dataset
from hdcaps_tf.optimizers import FusedAdam


@dataclass(frozen=True)
class Plan:
    """A recipe worked out for one model, data set and length.

    Attributes:
        optimizer: A new optimiser.
        loss: The loss.
        batch_size: Images per step.
        augmentation: Further arguments of `Split.batches`.
        callbacks: Callbacks that the recipe depends on. They must keep their state in the model.
        extendable: Whether the run is the start of every longer one, so that more epochs can follow.
    """

    optimizer: keras.optimizers.Optimizer
    loss: keras.losses.Loss
    batch_size: int
    augmentation: Config = field(default_factory=dict)
    callbacks: list[keras.callbacks.Callback] = field(default_factory=list)
    extendable: bool = False


class Recipe(Protocol):
    """A frozen dataclass of settings that can make a `Plan`."""

    @property
    def epochs(self) -> int:
        """The full length of the recipe."""

    def plan(self, model: TreeClassifier, data: Dataset, epochs: int, scale_schedule: bool) -> Plan:
        """The plan for a run of `epochs`, with the schedules squeezed into them if `scale_schedule`."""


@dataclass(frozen=True)
class PaperRecipe:
    """The HD-CapsNet paper's training: Adam, MixUp, shifts and dynamic level weights.

    The learning rate of epoch `e`, from 0, is `learning_rate * decay ** max(0, e - decay_after)`.
    """

    epochs: int = 100
    batch_size: int = 64
    learning_rate: float = 0.001
    decay: float = 0.95
    decay_after: int = 9
    mixup: float = 0.2
    shift: float = 0.1

    def plan(self, model: TreeClassifier, data: Dataset, epochs: int, scale_schedule: bool) -> Plan:
        pace = self.epochs / epochs if scale_schedule else 1

        def rate(epoch: int) -> float:
            return self.learning_rate * self.decay ** max(0, epoch * pace - self.decay_after)

        return Plan(
            optimizer=FusedAdam(self.learning_rate),
            loss=model.default_loss(),
            batch_size=self.batch_size,
            augmentation={"mixup": self.mixup, "shift": self.shift},
            callbacks=[keras.callbacks.LearningRateScheduler(rate), DynamicLossWeights()],
            extendable=pace == 1,
        )


RECIPES: dict[str, Callable[[], Recipe]] = {"paper": PaperRecipe}


def get(recipe: str | Recipe) -> Recipe:
    """Look a recipe up by name. A recipe object is returned as it is."""
    return look_up("recipe", recipe, RECIPES)() if isinstance(recipe, str) else recipe

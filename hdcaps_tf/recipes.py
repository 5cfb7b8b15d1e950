"""Recipes: everything about a training run but the model and the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import keras
import numpy as np

from hdcaps_tf import memory
from hdcaps_tf.callbacks import DynamicLossWeights
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Config, look_up, positive, positive_int
from hdcaps_tf.data import Dataset, Split
from hdcaps_tf.losses import LevelCrossEntropy
from hdcaps_tf.optimizers import FusedAdam, Muon, WarmupLinearDecay, advise

# Beyond this factor of their rate, capsules saturate.
_MAX_CAPSULE_HASTE, _MAX_DENSE_HASTE = 2, 6
# The same on every machine, so that a run can move between them.
_MAX_BATCH_BYTES = 6_000_000_000


@dataclass(frozen=True)
class Plan:
    """A recipe worked out for one model, data set and length.

    Attributes:
        optimizer: A new optimiser.
        loss: The loss.
        batch_size: Images per step.
        augmentation: Further arguments of `Split.batches`.
        callbacks: Callbacks that the recipe depends on. They must keep their state in the model.
        restarts: A new optimiser and loss for each epoch, counted from 0, that begins another round.
        extendable: Whether the run is the start of every longer one, so that more epochs can follow.
    """

    optimizer: keras.optimizers.Optimizer
    loss: keras.losses.Loss
    batch_size: int
    augmentation: Config = field(default_factory=dict)
    callbacks: list[keras.callbacks.Callback] = field(default_factory=list)
    restarts: dict[int, tuple[keras.optimizers.Optimizer, keras.losses.Loss]] = field(default_factory=dict)
    extendable: bool = False


class Recipe(Protocol):
    """A frozen dataclass of settings that can make a `Plan`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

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


@dataclass(frozen=True)
class FastRecipe:
    """For short runs: Muon, cross-entropy, and a rate that decays to zero.

    Nothing here is set per data set. The batch size follows from the number of images, and the rates
    from the number of steps, so the schedule always fills the run and the run cannot be extended.

    Attributes:
        epochs: The default length.
        steps_per_epoch: The batch size aims at this many steps an epoch, within `batch_sizes`.
        batch_sizes: The smallest and the largest batch. Two equal numbers fix it. Large images and trees
            lower the largest, so that a batch works in about 6 GB.
        muon_rate: Muon's peak rate in a run of 1,000 steps. It goes with `1 / sqrt(steps)`.
        max_muon_rate: Its limit in very short runs.
        adam_rate: Adam's peak rate. The head on a backbone gets more in a run of under 1,000 steps:
            capsules up to twice this, and softmax heads six times.
        momentum: Muon's momentum.
        scale: The logits are this many times the capsule lengths.
        label_smoothing: See `hd.losses.LevelCrossEntropy`.
        consistency_weight: See there too. A model built with `consistency_weight=0` gets none.
        level_growth: Each level's loss weighs this many times as much as the one above.
        shift: The largest shift, in whole pixels, as a fraction of the image's size.
    """

    epochs: int = 10
    steps_per_epoch: int = 200
    batch_sizes: tuple[int, int] = (16, 512)
    muon_rate: float = 0.075
    max_muon_rate: float = 0.2
    adam_rate: float = 0.004
    momentum: float = 0.7
    scale: float = 12.0
    label_smoothing: float = 0.1
    consistency_weight: float = 1.0
    level_growth: float = 2.5
    shift: float = 1 / 16

    def __post_init__(self) -> None:
        positive_int("steps_per_epoch", self.steps_per_epoch)
        for name in ("muon_rate", "max_muon_rate", "adam_rate", "scale", "level_growth"):
            positive(name, getattr(self, name))
        sizes = [positive_int("batch_sizes", size) for size in np.ravel(self.batch_sizes)]
        if len(sizes) != 2 or sizes[0] > sizes[1]:
            raise ValueError(
                "`batch_sizes` must be the smallest and the largest batch, such as (32, 32) for a fixed one. "
                f"Received: {self.batch_sizes!r}"
            )

    def plan(self, model: TreeClassifier, data: Dataset, epochs: int, scale_schedule: bool) -> Plan:
        count = len(data.train)
        smallest, largest = self.batch_sizes
        largest = max(smallest, min(largest, _MAX_BATCH_BYTES // memory.bytes_per_image(model)))
        aim = min(max(count // self.steps_per_epoch, smallest), largest, count)
        # Near the aim, a size that leaves no tiny last batch to upset batch normalisation.
        nearby = range(aim if smallest == largest else aim - aim // 8, min(aim + aim // 8, largest) + 1)
        batch_size = min(nearby, key=lambda size: (max(-count % size, aim // 8), abs(size - aim)))
        steps = epochs * math.ceil(count / batch_size)
        rate = min(self.max_muon_rate, self.muon_rate * math.sqrt(1000 / steps))
        if backbone := getattr(model, "backbone", None):
            pretrained = set(map(id, backbone.network.weights))
            limit = _MAX_DENSE_HASTE if model.gives_probabilities else _MAX_CAPSULE_HASTE
            for variable in (each for each in model.weights if id(each) not in pretrained):
                advise(variable, adam_scale=float(np.clip(math.sqrt(1000 / steps), 1, limit)))
        weights = self.level_growth ** np.arange(data.tree.depth)
        scale = None if model.gives_probabilities else self.scale
        consistency = self.consistency_weight if getattr(model, "consistency_weight", True) else 0.0
        return Plan(
            optimizer=Muon(WarmupLinearDecay(rate, steps), self.adam_rate / rate, self.momentum),
            loss=LevelCrossEntropy(
                model.tree, scale, self.label_smoothing, list(weights / weights.sum()), consistency
            ),
            batch_size=batch_size,
            augmentation={"shift": self.shift, "whole_pixels": True, "flip": data.mirror},
            callbacks=[_Whiten(data.train)],
        )


class _Whiten(keras.callbacks.Callback):
    """Show some scaled images to each layer that can `whiten` its input."""

    def __init__(self, split: Split) -> None:
        super().__init__()
        self.split = split

    def on_train_begin(self, logs: Config | None = None) -> None:
        for layer in self.model.layers:
            if hasattr(layer, "whiten"):
                pixels = self.model.scaling(self.split.spread())
                layer.whiten(keras.ops.convert_to_numpy(keras.ops.cast(pixels, "float32")))


RECIPES: dict[str, Callable[[], Recipe]] = {"paper": PaperRecipe, "fast": FastRecipe}


def get(recipe: str | Recipe, model: TreeClassifier) -> Recipe:
    """Look a model's recipe up by name. A recipe object is returned as it is."""
    if not isinstance(recipe, str):
        return recipe() if isinstance(recipe, type) else recipe
    return (recipe == "paper" and model.paper_recipe) or look_up("recipe", recipe, RECIPES)()

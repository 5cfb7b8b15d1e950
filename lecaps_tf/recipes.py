"""The training of the LE-CapsNet paper."""

import math
from dataclasses import dataclass

import keras

import hdcaps_tf as hd
from hdcaps_tf.optimizers import FusedAdam
from lecaps_tf.losses import SoftmaxMarginLoss


@dataclass(frozen=True)
class PaperRecipe:
    """Adam with a decaying rate, then a round of hard training: the same again, with tighter margins.

    Attributes:
        epochs: The full length, of which the hard round is the second half.
        batch_size: Images per step.
        learning_rate: The rate at the start of each round.
        decay: The rate is multiplied by this after each epoch.
        hard_training: Whether there is a second round.
        hard_margins: Its `upper`, `lower` and `absent_weight`; see `hd.losses.MarginLoss`.
        softmax: Whether the lengths pass through a softmax before the loss.
        shift_pixels: The largest random shift. LE-CapsNet has none; two of its rivals do.
    """

    epochs: int = 200
    batch_size: int = 128
    learning_rate: float = 0.001
    decay: float = 0.96
    hard_training: bool = True
    hard_margins: tuple[float, float, float] = (0.95, 0.05, 0.5)
    softmax: bool = True
    shift_pixels: int = 0

    def plan(
        self, model: hd.TreeClassifier, data: hd.data.Dataset, epochs: int, scale_schedule: bool
    ) -> hd.recipes.Plan:
        length = epochs if scale_schedule else self.epochs
        pace, restart = self.epochs / length, math.ceil(length / 2)
        loss = SoftmaxMarginLoss if self.softmax else hd.losses.MarginLoss
        hard = (
            {restart: (FusedAdam(self.learning_rate), loss(*self.hard_margins))} if self.hard_training else {}
        )

        def rate(epoch: int) -> float:
            start = restart if hard and epoch >= restart else 0
            return self.learning_rate * self.decay ** ((epoch - start) * pace)

        return hd.recipes.Plan(
            optimizer=FusedAdam(self.learning_rate),
            loss=loss(),
            batch_size=self.batch_size,
            augmentation={"shift": self.shift_pixels / max(data.image_shape[:2]), "whole_pixels": True},
            callbacks=[keras.callbacks.LearningRateScheduler(rate)],
            restarts=hard,
            extendable=pace == 1,
        )

"""Dropout of whole capsules (Xiang et al. 2018)."""

from typing import Any

import keras

from hdcaps_tf.common import Config, from_zero, serializable


@serializable
class CapsuleDropout(keras.layers.Dropout):
    """In training, zero whole capsules `(batch, capsules, dim)` and scale the rest by `1 / (1 - rate)`.

    Dropping single numbers would turn a capsule, and so change what it says.

    Args:
        rate: The share of capsules to drop, drawn anew for each sample.
        seed: Fixes the draws.
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(from_zero("rate", rate, below=1), noise_shape=(None, None, 1), seed=seed, **kwargs)
        self.input_spec = keras.InputSpec(ndim=3)

    def get_config(self) -> Config:
        return {key: value for key, value in super().get_config().items() if key != "noise_shape"}

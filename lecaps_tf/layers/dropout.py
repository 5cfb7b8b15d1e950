"""Dropout of whole capsules (Xiang et al. 2018)."""

from typing import Any

import keras

from hdcaps_tf.common import Config, serializable


@serializable
class CapsuleDropout(keras.layers.Dropout):
    """In training, zero whole capsules `(batch, capsules, dim)` and scale the rest by `1 / (1 - rate)`.

    Dropping single numbers would turn a capsule, and so change what it says.

    Args:
        rate: The share of capsules to drop, drawn anew for each sample.
        seed: Fixes the draws.
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        if not 0 <= rate < 1:
            raise ValueError(f"A dropout rate must be at least 0 and below 1. Received: {rate}")
        super().__init__(rate, noise_shape=(None, None, 1), seed=seed, **kwargs)
        self.input_spec = keras.InputSpec(ndim=3)

    def get_config(self) -> Config:
        return {key: value for key, value in super().get_config().items() if key != "noise_shape"}

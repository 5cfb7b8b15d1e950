"""The convolutional fully connected layer (Shiri and Baniasadi 2021)."""

import math
from itertools import product
from typing import Any

import keras
from keras import ops

from hdcaps_tf.common import Config, Shape, Tensor, positive_int, serializable
from hdcaps_tf.layers import squash


@serializable
class CFC(keras.layers.Layer):
    """One squashed capsule per position of a window, each from a dense layer of its own.

    `(batch, height, width, channels)` becomes `(batch, positions, dim)`, with the positions row by row.
    The weights are `matrices`, `(positions, window * window * channels, dim)`, and `bias`.

    Args:
        dim: The size of each capsule.
        window: The side of the window. It moves one pixel at a time, without padding.
    """

    def __init__(self, dim: int, window: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim, self.window = positive_int("dim", dim), positive_int("window", window)

    def build(self, input_shape: Shape) -> None:
        _, positions, _ = self.compute_output_shape(input_shape)
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))
        values = self.window**2 * input_shape[3]
        initializer = keras.initializers.RandomUniform(-(values**-0.5), values**-0.5)
        self.matrices = self.add_weight((positions, values, self.dim), initializer, name="matrices")
        self.bias = self.add_weight((positions, self.dim), "zeros", name="bias")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 4 or None in input_shape[1:] or min(input_shape[1:3]) < self.window:
            raise ValueError(
                f"CFC needs maps of a fixed shape (batch, height, width, channels) that a window of "
                f"{self.window} fits. Received shape {tuple(input_shape)}."
            )
        return (input_shape[0], math.prod(side - self.window + 1 for side in input_shape[1:3]), self.dim)

    def call(self, features: Tensor) -> Tensor:
        rows, columns = (side - self.window + 1 for side in features.shape[1:3])
        maps, corners = ops.transpose(features, (1, 2, 0, 3)), product(range(self.window), repeat=2)
        windows = ops.concatenate([maps[i : i + rows, j : j + columns] for i, j in corners], axis=-1)
        vectors = ops.matmul(ops.reshape(windows, (rows * columns, -1, windows.shape[-1])), self.matrices)
        return squash(ops.transpose(vectors, (1, 0, 2)) + self.bias)

    def get_config(self) -> Config:
        return {**super().get_config(), "dim": self.dim, "window": self.window}

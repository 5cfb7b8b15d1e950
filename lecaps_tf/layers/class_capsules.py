"""Class capsules with the routing of the LE-CapsNet paper."""

from typing import Any

import keras
from keras import ops

from hdcaps_tf import memory
from hdcaps_tf.common import Config, Tensor, positive_int, serializable
from hdcaps_tf.layers.routing import FactoredVotes, JoinedVotes, route, working_size
from hdcaps_tf.optimizers import advise

# A softmax over the inputs lets one large vote win, which makes every class's capsule long.
_CALMING = 0.4


@serializable
class ClassCapsules(keras.layers.Layer):
    """Route capsules `(batch, inputs, input_dim)`, or a list of such groups, to one capsule per class.

    Unlike in `hd.layers.SecondaryCapsules`, the softmax runs over the inputs, so that each output is a
    weighted mean of its votes. The output, `(batch, num_capsules, dim)`, is float32. `kernels` holds each
    group's matrices, `(inputs, input_dim, num_capsules, dim)`, drawn from a standard normal distribution.

    Args:
        num_capsules: The number of output capsules.
        dim: The size of each output capsule.
        routings: The number of routing iterations.
    """

    def __init__(self, num_capsules: int, dim: int = 16, routings: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_capsules = positive_int("num_capsules", num_capsules)
        self.dim = positive_int("dim", dim)
        self.routings = positive_int("routings", routings)

    def build(self, input_shape: Any) -> None:
        shapes = input_shape if isinstance(input_shape[0], list | tuple) else [input_shape]
        if any(len(shape) != 3 or None in shape[1:] for shape in shapes):
            raise ValueError(
                f"ClassCapsules needs inputs of a fixed shape (batch, capsules, dim). Received: {input_shape}"
            )
        inputs, values = sum(count for _, count, _ in shapes), sum(count * dim for _, count, dim in shapes)
        memory.require_room_to_build(values * self.num_capsules * self.dim)
        self.kernels = []
        for i, shape in enumerate(shapes, start=1):
            initializer = keras.initializers.RandomNormal(stddev=1.0)
            kernel = self.add_weight(
                (*shape[1:], self.num_capsules, self.dim), initializer, name=f"matrices{i}"
            )
            advise(kernel, working_size=_CALMING * working_size(inputs, values, self.dim))
            self.kernels.append(kernel)

    def call(self, inputs: Tensor | list[Tensor]) -> Tensor:
        pairs = zip(keras.tree.flatten(inputs), self.kernels, strict=True)
        groups = [FactoredVotes(capsules, ops.transpose(kernel, (2, 0, 1, 3))) for capsules, kernel in pairs]
        return route(JoinedVotes(groups), self.routings, over_inputs=True)[0]

    def compute_output_spec(self, inputs: Tensor | list[Tensor]) -> Tensor:
        return keras.KerasTensor(
            (keras.tree.flatten(inputs)[0].shape[0], self.num_capsules, self.dim), "float32"
        )

    def get_config(self) -> Config:
        config = {"num_capsules": self.num_capsules, "dim": self.dim, "routings": self.routings}
        return {**super().get_config(), **config}

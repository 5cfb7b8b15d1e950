"""The capsule layers of HD-CapsNet."""

import math
from typing import Any

import keras
from keras import ops

from hdcaps_tf import device, memory
from hdcaps_tf.common import Config, Shape, Tensor, positive_int, serializable
from hdcaps_tf.layers.prepared import prepared
from hdcaps_tf.layers.routing import FactoredVotes, FormedVotes, Votes, form_votes, route, working_size
from hdcaps_tf.layers.squashing import length, squash
from hdcaps_tf.optimizers import advise

# How many tensors of the votes' size a training step holds at its peak.
_VOTE_COPIES = 5


@serializable
class PrimaryCapsules(keras.layers.Layer):
    """Cut a channels-last feature map into vectors and squash them. No weights.

    `(batch, ..., channels)` becomes `(batch, capsules, dim)`.

    Args:
        dim: The size of each capsule. It must divide the number of values per sample.
    """

    def __init__(self, dim: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = positive_int("dim", dim)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if None in input_shape[1:] or math.prod(input_shape[1:]) % self.dim:
            raise ValueError(
                f"PrimaryCapsules needs a fixed number of values per sample that `dim={self.dim}` divides. "
                f"Received shape {tuple(input_shape)}. Change `dim` or the number of channels."
            )
        return (input_shape[0], math.prod(input_shape[1:]) // self.dim, self.dim)

    def call(self, features: Tensor) -> Tensor:
        return squash(ops.reshape(features, (-1, *self.compute_output_shape(features.shape)[1:])))

    def get_config(self) -> Config:
        return {**super().get_config(), "dim": self.dim}


@serializable
class SecondaryCapsules(keras.layers.Layer):
    """Capsules that vote for the next layer's capsules, joined by dynamic routing.

    `(batch, inputs, input_dim)` becomes `(batch, num_capsules, dim)`. The products run in the layer's
    compute dtype; squash and softmax run in float32, which is also the output's dtype.

    Args:
        num_capsules: The number of output capsules.
        dim: The size of each output capsule.
        routings: The number of routing iterations.
        kernel_initializer: For `kernel`, of shape `(inputs, input_dim, num_capsules, dim)`.
            The default is a normal distribution with deviation 0.1.

    Call arguments:
        inputs: The input capsules.
        return_couplings: Also return the last couplings, `(batch, inputs, num_capsules)`.
    """

    def __init__(
        self, num_capsules: int, dim: int, routings: int = 2, kernel_initializer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsules = positive_int("num_capsules", num_capsules)
        self.dim = positive_int("dim", dim)
        self.routings = positive_int("routings", routings)
        self.kernel_initializer = keras.initializers.get(
            kernel_initializer or keras.initializers.RandomNormal(stddev=0.1)
        )

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 3 or None in input_shape[1:]:
            raise ValueError(
                "SecondaryCapsules needs inputs of a fixed shape (batch, capsules, dim). "
                f"Received shape {tuple(input_shape)}. Put PrimaryCapsules before it."
            )
        _, count, input_dim = input_shape
        self.input_spec = keras.InputSpec(shape=(None, count, input_dim))
        memory.require_room_to_build(count * input_dim * self.num_capsules * self.dim)
        self.working_values = _VOTE_COPIES * count * self.num_capsules * min(input_dim, self.dim)
        self.kernel = self.add_weight(
            shape=(count, input_dim, self.num_capsules, self.dim),
            initializer=self.kernel_initializer,
            # Not "kernel", by which optimisers such as Muon would take it for a convolution's.
            name="matrices",
        )
        advise(self.kernel, working_size=working_size(self.num_capsules, count * input_dim, self.dim))
        self._factored = input_dim < self.dim

    def prepare(self, reused: bool, batch_size: int | None) -> Tensor | None:
        """The kernel in the dtype and axis order that the votes need, if several batches will use it."""
        if not reused or (self.compute_dtype == "float32" and not self._factored):
            return None
        return self._kernel((2, 0, 1, 3) if self._factored else (0, 2, 3, 1))

    def call(self, inputs: Tensor, return_couplings: bool = False, training: bool = False) -> Tensor:
        kernel = prepared(self)
        joined = training and not return_couplings and device.fused_kernels()
        # Element-wise work is slow in bfloat16, so there factoring must more than halve the votes.
        worth_forming = joined and self.compute_dtype == "bfloat16" and self.dim <= 2 * inputs.shape[-1]
        votes: Votes
        if self._factored and not worth_forming:
            votes = FactoredVotes(inputs, self._kernel((2, 0, 1, 3)) if kernel is None else kernel)
        elif kernel is not None:
            votes = FormedVotes(form_votes(inputs, kernel, transposed=True))
        elif joined:
            from hdcaps_tf import tf_kernels

            return tf_kernels.with_joined_gradient(
                lambda *operands: route(FormedVotes(*operands), self.routings)[0],
                form_votes(inputs, self.kernel),
            )
        else:
            votes = FormedVotes(form_votes(inputs, self.kernel))
        outputs, couplings = route(votes, self.routings)
        return (outputs, couplings) if return_couplings else outputs

    def _kernel(self, axes: tuple[int, ...]) -> Tensor:
        return ops.transpose(ops.cast(self.kernel, self.compute_dtype), axes)

    def compute_output_spec(
        self, inputs: Tensor, return_couplings: bool = False, training: bool = False
    ) -> Tensor:
        outputs = keras.KerasTensor((inputs.shape[0], self.num_capsules, self.dim), "float32")
        couplings = keras.KerasTensor((*inputs.shape[:2], self.num_capsules), "float32")
        return (outputs, couplings) if return_couplings else outputs

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "num_capsules": self.num_capsules,
            "dim": self.dim,
            "routings": self.routings,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


@serializable
class SkipConnection(keras.layers.Layer):
    """Join `[primary, above]`: the primary capsules, recut to the size of `above`, then `above`.

    This is Eq. 2 of the HD-CapsNet paper. There is no second squash. If the size of `above` does not
    divide the primary capsules' values, zeros fill the last one.
    """

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        primary, (batch, count, dim) = input_shape
        return (batch, math.ceil(math.prod(primary[1:]) / dim) + count, dim)

    def call(self, inputs: list[Tensor]) -> Tensor:
        primary, above = inputs
        values, dim = math.prod(primary.shape[1:]), above.shape[-1]
        flat = ops.pad(ops.reshape(primary, (-1, values)), ((0, 0), (0, -values % dim)))
        return ops.concatenate([ops.reshape(flat, (-1, math.ceil(values / dim), dim)), above], axis=1)


@serializable
class CapsuleLength(keras.layers.Layer):
    """The length of each capsule, in float32: `(..., capsules, dim)` becomes `(..., capsules)`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})

    def call(self, capsules: Tensor) -> Tensor:
        return ops.cast(length(capsules), "float32")

    def compute_output_spec(self, capsules: Tensor) -> Tensor:
        return keras.KerasTensor(capsules.shape[:-1], "float32")

"""Dynamic routing (Sabour et al. 2017), and the ways to hold the votes that it weighs.

Axes: B samples, I input capsules of D dimensions, K output capsules of E dimensions.
Routing touches the votes only through sums and dot products, all written as matrix products.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Protocol

from keras import ops

from hdcaps_tf.common import Tensor
from hdcaps_tf.layers.squashing import squash


class Votes(Protocol):
    """The vote of each input capsule for each output capsule."""

    num_inputs: int
    num_outputs: int

    def total(self) -> Tensor:
        """The sum over the inputs, `(B, K, E)`."""

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        """The sum over the inputs under couplings `(B, I, K)`, `(B, K, E)`."""

    def agreement(self, outputs: Tensor) -> Tensor:
        """Each vote's dot product with its output capsule `(B, K, E)`, `(B, I, K)`."""


def route(votes: Votes, iterations: int, over_inputs: bool = False) -> tuple[Tensor, Tensor]:
    """Route by agreement. Returns float32 output capsules `(B, K, E)` and couplings `(B, I, K)`.

    Logits start at zero for each sample, and gradients flow through every iteration. The softmax runs over
    the output capsules, as Sabour et al. have it, or `over_inputs`, as the LE-CapsNet paper has it.
    """
    uniform = 1 / (votes.num_inputs if over_inputs else votes.num_outputs)
    outputs = squash(ops.cast(votes.total(), "float32") * uniform)
    logits = None
    for _ in range(iterations - 1):
        agreement = ops.cast(votes.agreement(outputs), "float32")
        logits = agreement if logits is None else logits + agreement
        couplings = ops.softmax(logits, axis=1 if over_inputs else 2)
        outputs = squash(ops.cast(votes.weighted_sum(couplings), "float32"))
    if logits is None:
        couplings = ops.full((ops.shape(outputs)[0], votes.num_inputs, votes.num_outputs), uniform, "float32")
    return outputs, couplings


def working_size(shares: int, values: int, dim: int) -> float:
    """The deviation of matrices under which squash neither saturates nor flattens. `Muon` trains by it.

    Routing starts each of the `dim` numbers of an output as a sum over `values` inputs, divided by the
    number of `shares` in the softmax.
    """
    return 30 * shares / (values * dim**0.5)


def form_votes(inputs: Tensor, kernel: Tensor, transposed: bool = False) -> Tensor:
    """The votes `(B, K, I, E)` of inputs `(B, I, D)`.

    The kernel is `(I, D, K, E)`, or `(I, K, E, D)` if `transposed`.
    """
    if transposed:
        count, outputs, dim, input_dim = kernel.shape
        votes = ops.matmul(ops.reshape(kernel, (count, -1, input_dim)), ops.transpose(inputs, (1, 2, 0)))
        return ops.transpose(ops.reshape(votes, (count, outputs, dim, -1)), (3, 1, 0, 2))
    count, input_dim, outputs, dim = kernel.shape
    votes = ops.matmul(ops.transpose(inputs, (1, 0, 2)), ops.reshape(kernel, (count, input_dim, -1)))
    return ops.transpose(ops.reshape(votes, (count, -1, outputs, dim)), (1, 2, 0, 3))


class FormedVotes:
    """Votes held as one tensor `(B, K, I, E)`. Every use of it goes through `matmul`."""

    def __init__(self, votes: Tensor, matmul: Callable[[Tensor, Tensor], Tensor] = ops.matmul) -> None:
        self.votes, self.matmul = votes, matmul
        _, self.num_outputs, self.num_inputs, _ = votes.shape

    def total(self) -> Tensor:
        ones = ops.ones((ops.shape(self.votes)[0], self.num_outputs, 1, self.num_inputs), self.votes.dtype)
        return ops.squeeze(self.matmul(ones, self.votes), 2)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        rows = ops.transpose(ops.cast(couplings, self.votes.dtype), (0, 2, 1))
        return ops.squeeze(self.matmul(ops.expand_dims(rows, 2), self.votes), 2)

    def agreement(self, outputs: Tensor) -> Tensor:
        columns = ops.expand_dims(ops.cast(outputs, self.votes.dtype), 3)
        return ops.transpose(ops.squeeze(self.matmul(self.votes, columns), 3), (0, 2, 1))


class FactoredVotes:
    """Votes left as inputs `(B, I, D)` and a kernel `(K, I, D, E)`, and never formed.

    The largest tensor has B*I*K*D numbers, so this is the cheaper form when D is less than E.
    """

    def __init__(self, inputs: Tensor, kernel: Tensor) -> None:
        self.num_outputs, self.num_inputs, self.input_dim, dim = kernel.shape
        self.inputs = ops.transpose(inputs, (1, 2, 0))
        self.matrices = ops.reshape(kernel, (self.num_outputs, -1, dim))

    def total(self) -> Tensor:
        return self._apply(ops.expand_dims(self.inputs, 0))

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        weights = ops.transpose(ops.cast(couplings, self.inputs.dtype), (2, 1, 0))
        return self._apply(ops.expand_dims(weights, 2) * self.inputs)

    def agreement(self, outputs: Tensor) -> Tensor:
        columns = ops.transpose(ops.cast(outputs, self.inputs.dtype), (1, 2, 0))
        pulled_back = ops.matmul(self.matrices, columns)
        pulled_back = ops.reshape(pulled_back, (self.num_outputs, self.num_inputs, self.input_dim, -1))
        return ops.transpose(ops.sum(pulled_back * self.inputs, axis=2), (2, 1, 0))

    def _apply(self, inputs: Tensor) -> Tensor:
        """Multiply inputs `(K or 1, I, D, B)` by their matrices and sum over I and D."""
        columns = ops.reshape(inputs, (inputs.shape[0], self.num_inputs * self.input_dim, -1))
        return ops.transpose(ops.matmul(ops.transpose(columns, (0, 2, 1)), self.matrices), (1, 0, 2))


class JoinedVotes:
    """The votes of several groups of inputs, whose capsules may differ in size."""

    def __init__(self, groups: Sequence[Votes]) -> None:
        self.groups, self.num_outputs = groups, groups[0].num_outputs
        *self._cuts, self.num_inputs = accumulate(group.num_inputs for group in groups)

    def total(self) -> Tensor:
        return sum(group.total() for group in self.groups)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        parts = ops.split(couplings, self._cuts, axis=1) if self._cuts else [couplings]
        return sum(group.weighted_sum(part) for group, part in zip(self.groups, parts, strict=True))

    def agreement(self, outputs: Tensor) -> Tensor:
        return ops.concatenate([group.agreement(outputs) for group in self.groups], axis=1)

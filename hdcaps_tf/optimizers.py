"""Optimisers, and the learning-rate schedule of the fast recipe."""

import math
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Config, Tensor, from_zero, positive, positive_int, serializable

_SIZE_AT_ADAM_RATE = 0.1


@dataclass(frozen=True)
class _Advice:
    orthogonal: bool
    centred: bool = False
    adam_scale: float = 1.0
    working_size: float | None = None


def advise(variable: keras.Variable, **advice: Any) -> None:
    """Tell `Muon` what a layer knows about one of its variables. Other optimisers ignore it.

    Args:
        variable: The variable.
        **advice: Any of these.
            `orthogonal`: Whether it takes Muon's steps and not Adam's.
            `centred`: Whether each filter's step sums to zero. After a ReLU, other steps mostly move the
            filter's mean response, and without batch normalisation that kills it.
            `adam_scale`: A factor of Adam's rate.
            `working_size`: The deviation to start from, by which Adam's rate also goes.
    """
    variable.muon_advice = replace(_advice(variable), **advice)


def _advice(variable: keras.Variable) -> _Advice:
    is_kernel = variable.name == "kernel" and len(variable.shape) > 2 and min(variable.shape[-2:]) > 4
    return getattr(variable, "muon_advice", _Advice(is_kernel))


@serializable
class FusedAdam(keras.optimizers.Optimizer):
    """Adam with the updates of `keras.optimizers.Adam`, in one pass over memory on a CPU.

    Args:
        learning_rate: A number or a schedule.
        beta_1: The decay of the gradient's running mean.
        beta_2: The decay of the running mean of its square.
        epsilon: Added to the root of the latter.
        **kwargs: What every Keras optimiser takes, such as `weight_decay` or `clipnorm`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        if isinstance(learning_rate, int | float):
            learning_rate = from_zero("learning_rate", learning_rate)
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._means, self._squares = [], []
            for variable in variables:
                self._means.append(self.add_variable_from_reference(variable, "momentum"))
                square = (
                    self.add_variable_from_reference(variable, "velocity")
                    if self.uses_adam(variable)
                    else None
                )
                self._squares.append(square)

    def uses_adam(self, variable: keras.Variable) -> bool:
        """Whether a variable needs Adam's second moment. Subclasses may update some by another rule."""
        return True

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        mean, square = self._slots(variable)
        step = self.iterations + 1
        if device.fused_kernels():
            from hdcaps_tf import tf_kernels

            if tf_kernels.can_apply_adam(gradient):
                betas = (self.beta_1, self.beta_2)
                tf_kernels.apply_adam(
                    variable, mean, square, gradient, step, learning_rate, betas, self.epsilon
                )
                return
        gradient, step, rate = (ops.cast(value, variable.dtype) for value in (gradient, step, learning_rate))
        self.assign_add(mean, ops.subtract(gradient, mean) * (1 - self.beta_1))
        self.assign_add(square, ops.subtract(ops.square(gradient), square) * (1 - self.beta_2))
        rate *= ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        self.assign_sub(variable, rate * mean / (ops.sqrt(square) + self.epsilon))

    def get_config(self) -> Config:
        return {**super().get_config(), "beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}

    def _slots(self, variable: Tensor) -> tuple[Tensor, Tensor]:
        # The documentation of `keras.optimizers.Optimizer` has subclasses find their slots this way.
        index = self._get_variable_index(variable)
        return self._means[index], self._squares[index]


@serializable
class Muon(FusedAdam):
    """Muon (Jordan et al. 2024) on convolution kernels, and Adam on everything else.

    Muon steps along the Nesterov momentum of a kernel, made nearly orthogonal as a matrix with one column
    per filter. `keras.optimizers.Muon` leaves convolution kernels to AdamW. Here Adam keeps only those
    with at most four input or output channels, such as a network's first. A layer can overrule this;
    see `advise`.

    Args:
        learning_rate: Muon's rate, as a number or a schedule.
        adam_ratio: Adam's rate as a fraction of Muon's.
        momentum: The decay of Muon's momentum.
        orthogonal_steps: The number of Newton-Schulz iterations.
        rescale: Make the rates relative steps. Before each update a kernel is scaled to the norm
            `sqrt(filters)`. Before the first, capsule matrices are scaled to the size that suits their
            layer, and their rate goes with that size. This suits training from scratch. It undoes
            any `weight_decay` of the kernels.
        **kwargs: The other arguments of `FusedAdam`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.06,
        adam_ratio: float = 1 / 15,
        momentum: float = 0.7,
        orthogonal_steps: int = 3,
        rescale: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **{"beta_2": 0.99, **kwargs})
        self.adam_ratio, self.rescale = from_zero("adam_ratio", adam_ratio), rescale
        self.momentum = from_zero("momentum", momentum, below=1)
        self.orthogonal_steps = positive_int("orthogonal_steps", orthogonal_steps)

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._advice = [_advice(variable) for variable in variables]

    def uses_adam(self, variable: keras.Variable) -> bool:
        return not _advice(variable).orthogonal

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        mean, square = self._slots(variable)
        rate, advice = (
            ops.cast(learning_rate, variable.dtype),
            self._advice[self._get_variable_index(variable)],
        )
        if square is not None:
            size, rate = advice.working_size, rate * advice.adam_scale
            if size and self.rescale:
                factor = ops.cond(
                    ops.equal(self.iterations, 0),
                    lambda: size * math.prod(variable.shape) ** 0.5 / _norm(variable),
                    lambda: ops.ones((), variable.dtype),
                )
                self.assign(variable, variable * factor)
                rate *= size / _SIZE_AT_ADAM_RATE
            super().update_step(gradient, variable, rate * self.adam_ratio)
            return
        gradient, filters = ops.cast(gradient, variable.dtype), variable.shape[-1]
        velocity = self.momentum * mean + gradient
        self.assign(mean, velocity)
        direction = ops.reshape(gradient + self.momentum * velocity, (-1, filters))
        if advice.centred:
            direction -= ops.mean(direction, axis=0)
        step = ops.reshape(orthogonalize(direction, self.orthogonal_steps), variable.shape)
        kernel = variable * (filters**0.5 / _norm(variable)) if self.rescale else variable
        self.assign(variable, kernel - rate * step)

    @property
    def spent(self) -> bool:
        """Whether its schedule has run down to zero, so that further steps would change nothing."""
        return bool(self.iterations > 0 and self.learning_rate == 0)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "adam_ratio": self.adam_ratio,
            "momentum": self.momentum,
            "orthogonal_steps": self.orthogonal_steps,
            "rescale": self.rescale,
        }


def orthogonalize(matrix: Tensor, steps: int) -> Tensor:
    """Push a matrix's singular values towards 1, keeping its singular vectors.

    Each step maps a singular value `s` to `a*s + b*s^3 + c*s^5`, with Muon's published coefficients. They
    favour fast growth of small values over convergence, so bfloat16 is precise enough.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalize(ops.transpose(matrix), steps))
    half = device.has_bfloat16()
    x = ops.cast(matrix * (1 / _norm(matrix)), "bfloat16" if half else matrix.dtype)
    # Steps taken together need only one product with the tall matrix, but magnify its rounding errors.
    together = 1 if half else 3
    for done in range(0, steps, together):
        x = ops.matmul(x, _newton_schulz(ops.matmul(ops.transpose(x), x), min(together, steps - done)))
    return ops.cast(x, matrix.dtype)


def _newton_schulz(gram: Tensor, steps: int) -> Tensor:
    """The right factor by which `steps` iterations multiply a matrix `x`, given `x.T @ x`."""
    a, b, c = 3.4445, -4.7750, 2.0315
    factor = a * ops.eye(gram.shape[0], dtype=gram.dtype) + b * gram + c * ops.matmul(gram, gram)
    if steps == 1:
        return factor
    return ops.matmul(factor, _newton_schulz(ops.matmul(ops.matmul(factor, gram), factor), steps - 1))


def _norm(x: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(x))) + 1e-12


@serializable
class WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A rate that rises to `peak` over the first `warmup` share of `steps`, then falls to zero."""

    def __init__(self, peak: float, steps: int, warmup: float = 0.04) -> None:
        self.peak, self.steps = positive("peak", peak), positive_int("steps", steps)
        self.warmup = from_zero("warmup", warmup, below=1)

    def __call__(self, step: Tensor) -> Tensor:
        step, rise = ops.cast(step, "float32"), max(1, round(self.warmup * self.steps))
        rising, falling = (step + 1) / rise, (self.steps - step) / (self.steps - rise + 1)
        return self.peak * ops.relu(ops.minimum(rising, falling))

    def get_config(self) -> Config:
        return {"peak": self.peak, "steps": self.steps, "warmup": self.warmup}

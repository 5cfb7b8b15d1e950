"""Optimisers."""

from typing import Any

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Config, Tensor, serializable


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
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._means, self._squares = self.add_optimizer_variables(variables, ["momentum", "velocity"])

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        # The documentation of `keras.optimizers.Optimizer` has subclasses find their slots this way.
        index = self._get_variable_index(variable)
        mean, square = self._means[index], self._squares[index]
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

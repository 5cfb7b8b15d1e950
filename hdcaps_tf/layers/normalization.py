"""Batch normalisation in one fused kernel."""

from typing import Any

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Config, Shape, Tensor, serializable


@serializable
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """`keras.layers.BatchNormalization`, with the same arguments and weights, and faster on a CPU.

    Under TensorFlow a channels-last feature map takes one fused kernel in place of a dozen passes over
    memory. Every other case runs the stock code.

    Args:
        debias: Give the moving statistics' initial values no weight, as Adam does for its moments, so
            that they are right from the first step. This adds one weight, the number of updates.
    """

    def __init__(self, *args: Any, debias: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.debias = debias and self.momentum < 1

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if self.debias:
            self.updates = self.add_weight(
                (), "zeros", "float32", trainable=False, autocast=False, name="updates"
            )

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        moving, learning = (self.moving_mean, self.moving_variance), bool(training and self.trainable)
        # A copy, which the update below leaves as it is.
        before = [average * 1 for average in moving]
        if mask is None and self._can_fuse(inputs):
            outputs = self._fused(ops.cast(inputs, self.compute_dtype), learning)
        else:
            outputs = super().call(inputs, training=training, mask=mask)
        if learning and self.debias:
            updates = self.updates + 1
            self.updates.assign(updates)
            for average, old in zip(moving, before, strict=True):
                average.assign(old + (average - old) / (1 - ops.power(self.momentum, updates)))
        return outputs

    def get_config(self) -> Config:
        return {**super().get_config(), "debias": self.debias}

    def _fused(self, inputs: Tensor, learning: bool) -> Tensor:
        from hdcaps_tf import tf_kernels

        moving = (self.moving_mean, self.moving_variance)
        gamma, beta, mean, variance = map(ops.convert_to_tensor, (self.gamma, self.beta, *moving))
        if not learning:
            return tf_kernels.batch_norm_inference(inputs, gamma, beta, mean, variance, self.epsilon)
        outputs, *statistics = tf_kernels.batch_norm_training(inputs, gamma, beta, self.epsilon)
        for average, value in zip(moving, statistics, strict=True):
            average.assign(average * self.momentum + value * (1 - self.momentum))
        return outputs

    def _can_fuse(self, inputs: Tensor) -> bool:
        return (
            len(inputs.shape) == 4
            and self.axis in (-1, 3)
            and self.center
            and self.scale
            and not (self.synchronized or self.renorm)
            and self.variable_dtype == "float32"
            and device.fused_kernels()
        )

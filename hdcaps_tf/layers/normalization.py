"""Batch normalisation in one fused kernel."""

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Tensor, serializable


@serializable
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """`keras.layers.BatchNormalization`, with the same arguments and weights, and faster on a CPU.

    Under TensorFlow a channels-last feature map takes one fused kernel in place of a dozen passes over
    memory. Every other case runs the stock code.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if mask is not None or not self._can_fuse(inputs):
            return super().call(inputs, training=training, mask=mask)
        from hdcaps_tf import tf_kernels

        gamma, beta = ops.convert_to_tensor(self.gamma), ops.convert_to_tensor(self.beta)
        moving = (self.moving_mean, self.moving_variance)
        inputs = ops.cast(inputs, self.compute_dtype)
        if not (training and self.trainable):
            mean, variance = map(ops.convert_to_tensor, moving)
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

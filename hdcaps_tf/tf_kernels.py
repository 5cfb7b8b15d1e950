"""Every TensorFlow-only operation of the models. Import this only on the TensorFlow backend."""

from collections.abc import Callable

import tensorflow as tf

from hdcaps_tf.common import Tensor


def batch_norm_training(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    """Normalise a channels-last map by its own statistics; returns it, the mean and the variance."""
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=gamma, offset=beta, mean=[], variance=[], epsilon=epsilon, is_training=True
    )
    # The kernel reports the sample variance, and Keras tracks the population variance.
    count = tf.cast(tf.reduce_prod(tf.shape(x)[:-1]), variance.dtype)
    return y, mean, variance * (count - 1) / count


def batch_norm_inference(
    x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    """Normalise a channels-last map by the given statistics."""
    if x.dtype == tf.float32:
        # Two plain passes beat the fused kernel here. In half precision they would round twice.
        scale = gamma * tf.math.rsqrt(variance + epsilon)
        return tf.nn.bias_add(x * scale, beta - mean * scale)
    return tf.raw_ops.FusedBatchNormV3(
        x=x, scale=gamma, offset=beta, mean=mean, variance=variance, epsilon=epsilon, is_training=False
    )[0]


def add_bias(x: Tensor, bias: Tensor, after_convolution: bool) -> Tensor:
    """Add a bias to the last axis, with a gradient that is summed in float32.

    TensorFlow's own gradient sums in bfloat16 and is percents off. The exception is in a graph, straight
    after a oneDNN convolution, where both become one kernel.
    """
    if after_convolution and not tf.executing_eagerly():
        return tf.nn.bias_add(x, bias)
    return _add_bias(x, tf.convert_to_tensor(bias))


@tf.custom_gradient
def _add_bias(x: Tensor, bias: Tensor) -> tuple[Tensor, Callable]:
    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        rows = tf.reshape(upstream, (-1, bias.shape[0]))
        return upstream, tf.matmul(tf.ones((1, tf.shape(rows)[0]), rows.dtype), rows)[0]

    return tf.nn.bias_add(x, bias), gradient


def can_apply_adam(gradient: Tensor) -> bool:
    """Whether `apply_adam` takes this gradient: it does not take the slices that an embedding gives."""
    return isinstance(gradient, tf.Tensor)


def apply_adam(
    variable: Tensor,
    momentum: Tensor,
    velocity: Tensor,
    gradient: Tensor,
    step: Tensor,
    learning_rate: Tensor,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """Update a variable and its two moments in one pass over memory. Steps count from 1."""
    step, rate, beta_1, beta_2, eps = (
        tf.cast(value, variable.dtype) for value in (step, learning_rate, *betas, epsilon)
    )
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=momentum.handle,
        v=velocity.handle,
        beta1_power=beta_1**step,
        beta2_power=beta_2**step,
        lr=rate,
        beta1=beta_1,
        beta2=beta_2,
        epsilon=eps,
        grad=tf.cast(gradient, variable.dtype),
    )


def with_joined_gradient(function: Callable[[Tensor, Callable], Tensor], matrices: Tensor) -> Tensor:
    """Call `function(matrices, matmul)`, which uses the large `matrices` only in products with vectors.

    Each such product adds an outer product to the gradient of `matrices`. Plain autodiff writes each one
    out and then sums them. Here they are one matrix product, which writes the gradient once.
    """

    @tf.custom_gradient
    def joined(matrices: Tensor) -> tuple[Tensor, Callable]:
        operands, products = [], []

        def matmul(left: Tensor, right: Tensor) -> Tensor:
            operands.append((left, right))
            products.append(tf.matmul(left, right))
            tape.watch(products[-1])
            return products[-1]

        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            result = function(matrices, matmul)

        def gradient(upstream: Tensor) -> Tensor:
            factors = [
                (change, right) if left is matrices else (left, change)
                for (left, right), change in zip(
                    operands, tape.gradient(result, products, upstream), strict=True
                )
            ]
            batch = tf.shape(matrices)[:-2]
            left, right = (
                tf.concat([tf.reshape(vector, tf.concat([batch, [1, size]], 0)) for vector in vectors], -2)
                for vectors, size in zip(zip(*factors, strict=True), matrices.shape[-2:], strict=True)
            )
            return tf.matmul(left, right, transpose_a=True)

        return result, gradient

    return joined(matrices)


def guarded(value: Tensor, condition: Tensor, message: str) -> Tensor:
    """`value`, once `condition` is seen to hold. If not, the graph stops before anything uses the value.

    XLA drops the check.
    """
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)

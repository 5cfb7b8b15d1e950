"""The baseline: HD-CapsNet as a good Keras user would write it without this library.

Stock layers, float32, stock Adam, `fit` and `predict`, and all votes from one product batched over the
input capsules. It shares the loss and the metrics with the library's model, so that both do the same work.
The tests also use it as the answer that the tuned model must equal.
"""

import math
from collections.abc import Sequence

import keras
from keras import layers, ops

import hdcaps_tf as hd
from hdcaps_tf.common import Shape, Tensor


class PlainCapsules(layers.Layer):
    """Class capsules with two routing iterations, in element-wise operations."""

    def __init__(self, count: int, dim: int) -> None:
        super().__init__()
        self.count, self.dim = count, dim

    def build(self, input_shape: Shape) -> None:
        shape = (*input_shape[1:], self.count, self.dim)
        self.kernel = self.add_weight(shape, keras.initializers.RandomNormal(stddev=0.1))

    def call(self, capsules: Tensor) -> Tensor:
        inputs, input_dim = self.kernel.shape[:2]
        votes = ops.matmul(
            ops.transpose(capsules, (1, 0, 2)), ops.reshape(self.kernel, (inputs, input_dim, -1))
        )
        votes = ops.reshape(votes, (inputs, -1, self.count, self.dim))
        first = hd.layers.squash(ops.sum(votes, axis=0) / self.count)
        couplings = ops.softmax(ops.sum(votes * first, axis=-1))
        return hd.layers.squash(ops.sum(ops.expand_dims(couplings, -1) * votes, axis=0))


def plain_hd_capsnet(tree: hd.LabelTree, image_shape: Shape, capsule_dims: Sequence[int]) -> keras.Model:
    """The compiled baseline. Its trainable weights are those of `HDCapsNet`, in the same order."""
    images = keras.Input(image_shape)
    x = layers.Rescaling(1 / 64, offset=-127.5 / 64)(images)
    for filters in (64, 128, 256, 512):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
            x = layers.BatchNormalization(momentum=0.9)(x)
        x = layers.MaxPooling2D()(x)
    capsules = primary = layers.Activation(hd.layers.squash)(layers.Reshape((-1, 8))(x))
    lengths: list[Tensor] = []
    for count, dim in zip(tree.sizes, capsule_dims, strict=True):
        if lengths:
            capsules = layers.Concatenate(axis=1)(
                [layers.Reshape((-1, capsules.shape[-1]))(primary), capsules]
            )
        capsules = PlainCapsules(count, dim)(capsules)
        lengths.append(hd.layers.CapsuleLength()(capsules))
    model = keras.Model(images, ops.concatenate(lengths, axis=-1))
    model.compile(
        keras.optimizers.Adam(), hd.losses.HierarchicalLoss(tree), metrics=hd.metrics.paper_metrics(tree)
    )
    return model


def forward_flops(model: keras.Model) -> int:
    """The operations in the products of one image's forward pass through a plain model."""

    def uses(layer: layers.Layer) -> int:
        """A convolution applies its kernel at every pixel, any other layer once."""
        if isinstance(layer, layers.Conv2DTranspose):
            return math.prod(layer.input.shape[1:3])
        return math.prod(layer.output.shape[1:3]) if isinstance(layer, layers.Conv2D) else 1

    return 2 * sum(
        math.prod(layer.kernel.shape) * uses(layer) for layer in model.layers if hasattr(layer, "kernel")
    )

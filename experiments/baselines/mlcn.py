"""The multi-lane capsule network (do Rosario et al. 2019).

The LE-CapsNet paper quotes this row, and no released setting has both of its parameter counts. Thirty of
the deeper lanes with 48 filters come within 2% of them; that choice is a guess.

Every layer starts from Keras's default, as in the released code, and so the capsules start nearly at zero.
They must: nothing is normalised, and from activations of ordinary size Adam's first steps saturate each lane.
"""

import math
from typing import Any

import keras
from keras import layers, ops

import hdcaps_tf as hd
import lecaps_tf as le
from hdcaps_tf.common import Config, Shape, Tensor, serializable

_FILTERS = 48
_WEIGHT_OF_MEAN_PIXEL_ERROR = 0.392


@serializable
class MLCN(le.ReconstructingClassifier):
    """Independent lanes, each of which gives one dimension of every class capsule."""

    paper_recipe = le.recipes.PaperRecipe(
        epochs=50, batch_size=100, decay=0.9, hard_training=False, softmax=False
    )

    def __init__(self, tree: Any, input_shape: Shape, lanes: int = 30, **kwargs: Any) -> None:
        def encoder(pixels: Tensor, classes: int, dtype: str) -> Tensor:
            rows = layers.Concatenate(axis=1, dtype="float32")(
                [_lane(pixels, classes, dtype) for _ in range(lanes)]
            )
            return layers.Permute((2, 1), dtype="float32")(rows)

        kwargs.setdefault("reconstruction_weight", _WEIGHT_OF_MEAN_PIXEL_ERROR / math.prod(input_shape))
        super().__init__(tree, input_shape, encoder, le.layers.DenseDecoder, min_size=11, **kwargs)
        self.lanes = lanes

    def get_config(self) -> Config:
        return {**super().get_config(), "lanes": self.lanes}


class _Opening(layers.Layer):
    """A 1x1 convolution, a 6x6 separable one, and ReLU. Only the last is not linear, so they run as one."""

    def build(self, input_shape: Shape) -> None:
        self.widen = self.add_weight((input_shape[-1], _FILTERS), "glorot_uniform", name="widen")
        # Glorot's rule for Keras's depthwise kernel, which has the shape (6, 6, filters, 1).
        spread = _glorot(36 * _FILTERS, 36)
        self.depthwise = self.add_weight((6, 6, 1, _FILTERS), spread, name="depthwise")
        self.pointwise = self.add_weight((_FILTERS, _FILTERS), "glorot_uniform", name="pointwise")
        self.inner_bias = self.add_weight((_FILTERS,), "zeros", name="inner_bias")
        self.bias = self.add_weight((_FILTERS,), "zeros", name="bias")

    def call(self, images: Tensor) -> Tensor:
        kernel = ops.matmul(self.depthwise * self.widen, self.pointwise)
        bias = ops.matmul(ops.sum(self.depthwise, axis=(0, 1)) * self.inner_bias, self.pointwise)[0]
        return ops.relu(ops.conv(images, kernel, data_format="channels_last") + (bias + self.bias))


def _lane(x: Tensor, classes: int, dtype: str) -> Tensor:
    options = {"data_format": "channels_last", "dtype": dtype}
    x = _Opening(dtype=dtype)(x)
    for _ in range(3):
        x = hd.layers.TunedConv2D(_FILTERS, 3, padding="same", activation="relu", **options)(x)
    x = hd.layers.PrimaryCapsules(16, dtype=dtype)(hd.layers.TunedConv2D(2 * _FILTERS, 6, 2, **options)(x))
    # Glorot's rule for the released code's matrices, which have the shape (1, inputs, classes, 16).
    matrices = _glorot(x.shape[1] * classes, x.shape[1] * 16)
    # With one output capsule every coupling is 1, so further routing would change nothing.
    return hd.layers.SecondaryCapsules(1, classes, 1, matrices, dtype=dtype)(x)


def _glorot(fan_in: int, fan_out: int) -> keras.initializers.Initializer:
    limit = math.sqrt(6 / (fan_in + fan_out))
    return keras.initializers.RandomUniform(-limit, limit)

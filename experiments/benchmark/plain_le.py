"""The baseline for LE-CapsNet: stock layers in float32, and no decoder when predicting.

The tests also use it as the answer that the tuned model must equal.
"""

import math
from typing import Any

import keras
from keras import layers, ops

import hdcaps_tf as hd
from hdcaps_tf.common import Shape, Tensor


class PlainLECapsNet(keras.Model):
    """The compiled baseline. It outputs the class capsules, from which its loss runs the decoder."""

    def __init__(self, classes: int, image_shape: Shape) -> None:
        images = keras.Input(image_shape)
        stem = layers.Conv2D(256, 9, activation="relu")(layers.Rescaling(1 / 255)(images))
        padded = layers.Conv2D(32, 3, 2, activation="relu")(layers.ZeroPadding2D(1)(stem))
        maps = {
            4: layers.Conv2D(120, 9, 2, activation="relu")(stem),
            8: _deepen(layers.Conv2D(16, 5, 2)(stem), 240),
            12: _deepen(layers.Conv2D(16, 3)(padded), 360),
        }
        votes = []
        for dim, features in maps.items():
            count = math.prod(features.shape[1:3])
            windows = layers.Reshape((count, -1))(features)
            vectors = layers.EinsumDense("bpc,pcd->bpd", (count, dim), hd.layers.squash, "pd")(windows)
            votes.append(layers.EinsumDense("bid,idke->bike", (count, classes, 16))(vectors))
        super().__init__(images, layers.Lambda(_route, (classes, 16))(layers.Concatenate(axis=1)(votes)))
        self.decoder = _decoder(image_shape)
        self.compile(keras.optimizers.Adam())

    def compute_loss(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        targets = ops.one_hot(y, y_pred.shape[1])
        margin = hd.losses.margin_loss(targets, ops.sqrt(ops.sum(ops.square(y_pred), axis=-1) + 1e-7))
        drawn = self.decoder(ops.sum(targets[..., None] * y_pred, axis=1), training=training)
        error = ops.sum(ops.square(drawn - ops.cast(x, "float32") / 255), axis=(1, 2, 3))
        return ops.mean(margin + 0.0005 * error)


def _deepen(x: Tensor, filters: int) -> Tensor:
    x = layers.Activation("tanh")(layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x))
    return layers.Conv2D(filters, 3, activation="relu")(x)


def _route(votes: Tensor) -> Tensor:
    outputs, logits = hd.layers.squash(ops.mean(votes, axis=1)), 0
    for _ in range(2):
        logits += ops.sum(votes * outputs[:, None], axis=-1, keepdims=True)
        outputs = hd.layers.squash(ops.sum(ops.softmax(logits, axis=1) * votes, axis=1))
    return outputs


def _decoder(image_shape: Shape) -> keras.Model:
    height, width, channels = image_shape
    seed = (height - 22, width - 22, 8)
    sizes = [(128, 3), (64, 5), (32, 5), (16, 5), (16, 5), (16, 3), (channels, 3)]
    start = [layers.Dense(math.prod(seed)), layers.BatchNormalization(momentum=0.2, epsilon=1e-5)]
    growth = [layers.Conv2DTranspose(*size) for size in sizes]
    return keras.Sequential([keras.Input((16,)), *start, layers.Reshape(seed), *growth, layers.ReLU()])

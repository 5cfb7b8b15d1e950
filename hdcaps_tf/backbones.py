"""Pretrained networks in the place of HD-CapsNet's trunk."""

import hashlib
import re
from dataclasses import dataclass, fields, replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from hdcaps_tf import distribute
from hdcaps_tf.common import Config, Tensor, import_extra
from hdcaps_tf.layers import FusedBatchNormalization, TunedConv2D
from hdcaps_tf.optimizers import advise

_TUNED = {layers.Conv2D: TunedConv2D, layers.BatchNormalization: FusedBatchNormalization}
_MEANS, _DEVIATIONS = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
# The models of `keras.applications` that leave their scaling to a `preprocess_input`, by their default names.
_SCALINGS: dict[str, Config] = {
    r"resnet\d+|vgg\d+": {"offset": (-103.939, -116.779, -123.68), "bgr": True},
    r"resnet\d+v2|mobilenet(v2)?_[\d.]+_\w+|xception|inception_(resnet_)?v\d|nasnet_\w+": {
        "scale": 1 / 127.5,
        "offset": -1.0,
    },
    r"densenet\d+": {"scale": tuple(1 / _DEVIATIONS), "offset": tuple(-_MEANS / _DEVIATIONS)},
}
# Factors of Adam's rate in the fast recipe. A kernel's is also multiplied by the size of its values.
_KERNEL_RATE, _OTHER_RATE = 1.0, 0.25


@dataclass(frozen=True)
class Backbone:
    """A network from images to features, with the pixel scaling that it was trained under.

    A classifier trains its own copy, made of the tuned layers, unless the network is a subclassed model.

    Attributes:
        network: A Keras model that gives a feature map, a sequence of tokens, or one vector per image.
        scale: It receives pixels in 0..255, times this: one number, or one per channel.
        offset: Then plus this.
        bgr: Whether it wants the channels in reverse. That comes before the scaling.
        frozen: Whether its weights stay as they are.
        name: What to call it in a run's settings.
        digest: Tells a run which weights the network came with. It is filled in for you.
    """

    network: keras.Model
    scale: Any = 1.0
    offset: Any = 0.0
    bgr: bool = False
    frozen: bool = False
    name: str = ""
    digest: str = ""

    @classmethod
    def of(cls, backbone: Any, frozen: bool = False) -> Backbone:
        """The backbone of a keras-hub preset or a Keras model, with its scaling if that is known."""
        if isinstance(backbone, dict):
            backbone = cls(
                **{**backbone, "network": keras.saving.deserialize_keras_object(backbone["network"])}
            )
        elif isinstance(backbone, str):
            backbone = _from_preset(backbone)
        elif isinstance(backbone, keras.Model):
            known = (scaling for name, scaling in _SCALINGS.items() if re.fullmatch(name, backbone.name))
            backbone = cls(backbone, name=backbone.name, **next(known, {}))
        elif not isinstance(backbone, cls):
            raise TypeError(
                f"`backbone` must be a Keras model or a keras-hub preset. Received: {backbone!r:.80}"
            )
        return replace(
            backbone, frozen=backbone.frozen or frozen, digest=backbone.digest or _digest(backbone.network)
        )

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """`(height, width, channels)`, with `None` for any."""
        inputs = getattr(self.network, "inputs", None)
        return tuple(inputs[0].shape[1:]) if inputs else (None, None, None)

    def features(self, pixels: Tensor, dtype: str) -> Tensor:
        """Apply it to pixels in 0..1. The network becomes the model's layer `"backbone"`."""
        if len(self.input_shape) != 3:
            raise ValueError(f"A backbone takes images, but this one takes the shape {self.input_shape}.")
        (*size, channels), own = self.input_shape, pixels.shape[-1]
        if own == 1 and channels == 3:
            pixels = layers.Concatenate(dtype=dtype, name="grey_as_colour")([pixels] * 3)
        elif channels not in (None, own):
            raise ValueError(f"The backbone takes {channels} channel(s), and the images have {own}.")
        if None not in size and tuple(size) != pixels.shape[1:3]:
            pixels = layers.Resizing(*size, data_format="channels_last", name="resizing")(pixels)
        scale, offset = (
            np.asarray(values, float).tolist() for values in (np.multiply(self.scale, 255), self.offset)
        )
        pixels = layers.Rescaling(scale, offset, dtype="float32", name="backbone_scaling")(
            ops.flip(pixels, -1) if self.bgr else pixels
        )
        network = _tuned_copy(self.network, pixels.shape[1:], dtype)
        if self.frozen:
            network.trainable = False
        for variable in network.weights:
            size_of_values = float(np.sqrt(np.mean(np.square(variable.numpy()))))
            rate = _KERNEL_RATE * size_of_values if len(variable.shape) > 1 else _OTHER_RATE
            advise(variable, orthogonal=False, adam_scale=rate or _OTHER_RATE)
        outputs = network(pixels)
        if not isinstance(outputs, keras.KerasTensor):
            raise ValueError("The backbone has several outputs. Wrap it in a model that gives one.")
        return outputs

    def get_config(self) -> Config:
        """The backbone as plain JSON values, without its weights."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        settings.update({key: np.asarray(settings[key], float).tolist() for key in ("scale", "offset")})
        return {**settings, "network": keras.saving.serialize_keras_object(self.network)}


def _digest(network: keras.Model) -> str:
    digest = hashlib.sha256()
    for variable in network.weights:
        digest.update(np.asarray(variable.numpy()).tobytes())
    return digest.hexdigest()[:16]


def _from_preset(name: str) -> Backbone:
    hub = import_extra("keras_hub", "backbones")
    try:
        network, converter = (
            each.from_preset(name) for each in (hub.models.Backbone, hub.layers.ImageConverter)
        )
    except Exception as error:  # Each model hub has its own errors.
        raise ValueError(
            f"Cannot load the backbone {name!r}: {str(error).splitlines()[0]:.300} "
            "Give a keras-hub image preset, such as hf://timm/resnet18.a1_in1k, or a folder that holds one."
        ) from error
    scale, offset = (1.0, 0.0) if converter is None else (converter.scale, converter.offset)
    return Backbone(network, 1.0 if scale is None else scale, 0.0 if offset is None else offset, name=name)


def _tuned_copy(network: keras.Model, shape: tuple[int, ...], dtype: str) -> keras.Model:
    """A copy in this dtype policy, of the tuned layers. A subclassed model is only wrapped."""
    images, pairs = keras.Input(shape, name="pixels"), []

    def copy(layer: layers.Layer) -> layers.Layer:
        if isinstance(layer, layers.Lambda):
            return layer
        config = layer.get_config()
        config.update({"dtype": dtype} if "dtype" in config else {})
        if isinstance(layer, layers.BatchNormalization):
            config["synchronized"] = distribute.in_replicated_scope()
        pairs.append((layer, _TUNED.get(type(layer), type(layer)).from_config(config)))
        return pairs[-1][1]

    if isinstance(network, keras.Function | keras.Sequential):
        network(images)
        given = (
            images
            if isinstance(network, keras.Sequential)
            else keras.tree.map_structure(lambda _: images, network.input)
        )
        network = keras.models.clone_model(network, given, copy, recursive=True)
        for layer, twin in pairs:
            twin.set_weights(layer.get_weights())
        network.name = "backbone"
        return network
    return keras.Model(images, network(images), name="backbone")

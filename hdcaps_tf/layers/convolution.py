"""The tuned convolution, and the blocks that the trunk is made of."""

from typing import Any

import keras
from keras import ops

from hdcaps_tf import device, distribute
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers import forms
from hdcaps_tf.layers.normalization import FusedBatchNormalization
from hdcaps_tf.layers.prepared import prepared
from hdcaps_tf.layers.winograd import Winograd

TRUNK_FILTERS = (64, 128, 256, 512)
MIN_SIZE = 2 ** len(TRUNK_FILTERS)


class SharedTransform:
    """Lets convolutions of one tensor transform it once. Pass a new one as `shared` to each, widest first."""

    def __init__(self) -> None:
        self.form: Winograd | None = None
        self._transformed: Tensor = None

    def convolve(self, form: Winograd, images: Tensor, spectrum: Tensor) -> Tensor:
        """As `form.convolve`."""
        if not (self.form and self.form.transforms_like(form)):
            self.form, self._transformed = form, form.transform(images)
        return ops.cast(form.multiply(self._transformed, spectrum), images.dtype)


@serializable
class TunedConv2D(keras.layers.Conv2D):
    """`keras.layers.Conv2D`, with the same arguments and weights, and faster on a CPU.

    During training and during a classifier's `predict`, a convolution with many channels takes the Winograd
    or the Fourier form, which need about a fifth of the products. `forms.choose` says when.
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._map_size = tuple(input_shape[1:3])

    def prepare(self, reused: bool, batch_size: int | None) -> Tensor | None:
        """The kernel's spectrum, if prediction should use one."""
        form = forms.choose(self, self._map_size, batch_size, training=False)
        if form is None or (self._exact and not reused):
            return None
        return form.spectrum(ops.cast(self.kernel, self.compute_dtype))

    def call(self, inputs: Tensor, training: bool = False, shared: SharedTransform | None = None) -> Tensor:
        if self.data_format != "channels_last":
            return super().call(inputs)
        spectrum, size = prepared(self), tuple(inputs.shape[1:3])
        # JAX stands a symbol for an unknown size.
        batch_size = inputs.shape[0] if isinstance(inputs.shape[0], int) else None
        form = forms.choose(self, size, batch_size, training) if training or spectrum is not None else None
        if form is None and shared and shared.form:
            form = forms.reusing(shared.form, self, size)
        crawls = form is None and forms.direct_form_crawls(self, size, batch_size, training)
        if crawls:
            form, spectrum = forms.for_small_maps(self), None
        if form:
            spectrum = form.spectrum(ops.convert_to_tensor(self.kernel)) if spectrum is None else spectrum
            if shared and isinstance(form, Winograd):
                return self._finish(shared.convolve(form, inputs, spectrum))
            return self._finish(form.convolve(inputs, spectrum))
        kernel = ops.convert_to_tensor(self.kernel)
        if crawls and batch_size == 1:
            return self._finish(self.convolution_op(ops.concatenate([inputs, inputs]), kernel)[:1])
        return self._finish(self.convolution_op(inputs, kernel), direct=True)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if distribute.in_replicated_scope() and device.on_cpu() and self.data_format == "channels_last":
            # A replica's part of a last batch can be empty, for which oneDNN gives the wrong shape.
            return super().convolution_op(ops.pad(inputs, ((0, 1), (0, 0), (0, 0), (0, 0))), kernel)[:-1]
        return super().convolution_op(inputs, kernel)

    def _finish(self, outputs: Tensor, direct: bool = False) -> Tensor:
        if self.use_bias and device.fused_kernels():
            from hdcaps_tf import tf_kernels

            fused = direct and (self._exact or device.has_bfloat16())
            outputs = tf_kernels.add_bias(outputs, ops.convert_to_tensor(self.bias), after_convolution=fused)
        elif self.use_bias:
            outputs = outputs + self.bias
        return self.activation(outputs)

    @property
    def _exact(self) -> bool:
        return self.compute_dtype != "bfloat16"


def conv_stack(x: Tensor, filters: int, repeats: int, dtype: str, name: str) -> Tensor:
    """Apply `repeats` times: a 3x3 "same" convolution, ReLU, batch normalisation."""
    for i in range(1, repeats + 1):
        x = TunedConv2D(
            filters,
            3,
            padding="same",
            activation="relu",
            data_format="channels_last",
            dtype=dtype,
            name=f"{name}_conv{i}",
        )(x)
        x = batch_norm(dtype, f"{name}_norm{i}")(x)
    return x


def batch_norm(dtype: Any, name: str | None = None, **changes: Any) -> FusedBatchNormalization:
    """Batch normalisation whose moving statistics keep up in a short run, as Keras's defaults do not.

    Several replicas share the statistics of their global batch.
    """
    settings = {"momentum": 0.9, "debias": True, "synchronized": distribute.in_replicated_scope(), **changes}
    return FusedBatchNormalization(dtype=dtype, name=name, **settings)


def conv_block(x: Tensor, filters: int, repeats: int, dtype: str, name: str) -> Tensor:
    """Apply `conv_stack`, then halve the map."""
    x = conv_stack(x, filters, repeats, dtype, name)
    return keras.layers.MaxPooling2D(data_format="channels_last", dtype=dtype, name=f"{name}_pool")(x)


def trunk(x: Tensor, dtype: str) -> Tensor:
    """Apply HD-CapsNet's feature extractor: four blocks."""
    for block, filters in enumerate(TRUNK_FILTERS, start=1):
        x = conv_block(x, filters, 2, dtype, f"block{block}")
    return x

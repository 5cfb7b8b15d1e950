"""The tuned convolution, and the blocks that the trunk is made of."""

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers import fourier
from hdcaps_tf.layers.normalization import FusedBatchNormalization
from hdcaps_tf.layers.prepared import prepared

TRUNK_FILTERS = (64, 128, 256, 512)
MIN_SIZE = 2 ** len(TRUNK_FILTERS)

# The Fourier form pays where the maps are small, the channels many, and the batch large enough to
# spread the cost of the transformed kernel, which is several times the size of the kernel.
_MAX_PIXELS = 81
_MIN_CHANNELS = 64
_MIN_BATCH = 16
_MAX_TRAINING_SPECTRUM = 32_000_000
_MAX_PREDICTION_SPECTRUM = 16_000_000


@serializable
class TunedConv2D(keras.layers.Conv2D):
    """`keras.layers.Conv2D`, with the same arguments and weights, and faster on small maps on a CPU.

    A 3x3 "same" convolution with many channels runs in the Fourier domain during training and during a
    classifier's `predict`. Every other case is an ordinary convolution.
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._map_size = tuple(input_shape[1:3])

    def prepare(self, reused: bool) -> Tensor | None:
        """The kernel's transposed spectrum, if prediction should take the Fourier form."""
        if not self._suits(self._map_size, _MAX_PREDICTION_SPECTRUM) or (self._exact and not reused):
            return None
        kernel = ops.transpose(ops.cast(self.kernel, self.compute_dtype), (0, 1, 3, 2))
        return fourier.kernel_spectrum(kernel, *self._map_size)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if self.data_format != "channels_last":
            return super().call(inputs)
        spectrum, size = prepared(self), tuple(inputs.shape[1:3])
        large_batch = (inputs.shape[0] or 0) >= _MIN_BATCH
        if spectrum is not None and (large_batch or not self._exact):
            return self._finish(fourier.convolve(inputs, spectrum, transposed=True))
        kernel = ops.convert_to_tensor(self.kernel)
        if training and large_batch and self._suits(size, _MAX_TRAINING_SPECTRUM):
            return self._finish(fourier.convolve(inputs, fourier.kernel_spectrum(kernel, *size)))
        return self._finish(self.convolution_op(inputs, kernel), direct=True)

    def _finish(self, outputs: Tensor, direct: bool = False) -> Tensor:
        if self.use_bias and device.fused_kernels():
            from hdcaps_tf import tf_kernels

            outputs = tf_kernels.add_bias(outputs, ops.convert_to_tensor(self.bias), after_convolution=direct)
        elif self.use_bias:
            outputs = outputs + self.bias
        return self.activation(outputs)

    @property
    def _exact(self) -> bool:
        # In bfloat16 the two forms round differently. There prediction keeps to one form whatever the
        # batch, so that an image scores the same alone and among others.
        return self.compute_dtype != "bfloat16"

    def _suits(self, size: Shape, max_spectrum: int) -> bool:
        geometry = (self.kernel_size, self.strides, self.dilation_rate, self.padding, self.groups)
        channels = self.kernel.shape[2]
        return (
            geometry == ((3, 3), (1, 1), (1, 1), "same", 1)
            and self.data_format == "channels_last"
            and self.compute_dtype in ("float32", "bfloat16")
            and None not in size
            and size[0] * size[1] <= _MAX_PIXELS
            and min(channels, self.filters) >= _MIN_CHANNELS
            and len(fourier.transforms(*size).kernel) * channels * self.filters <= max_spectrum
            and device.on_cpu()
        )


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
        # Keras's defaults leave the moving statistics far behind in a short run.
        x = FusedBatchNormalization(momentum=0.9, debias=True, dtype=dtype, name=f"{name}_norm{i}")(x)
    return x


def trunk(x: Tensor, dtype: str) -> Tensor:
    """Apply HD-CapsNet's feature extractor: four blocks, each of which halves the map."""
    for block, filters in enumerate(TRUNK_FILTERS, start=1):
        x = conv_stack(x, filters, 2, dtype, f"block{block}")
        x = keras.layers.MaxPooling2D(data_format="channels_last", dtype=dtype, name=f"block{block}_pool")(x)
    return x

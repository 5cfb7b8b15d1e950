"""The tuned convolution, and the blocks that the trunk is made of."""

from types import ModuleType

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers import fourier, winograd
from hdcaps_tf.layers.normalization import FusedBatchNormalization
from hdcaps_tf.layers.prepared import prepared

TRUNK_FILTERS = (64, 128, 256, 512)
MIN_SIZE = 2 ** len(TRUNK_FILTERS)

# A transformed convolution pays where the channels are many for the size of the map, and the batch holds
# enough pixels to spread the cost of the kernel's spectrum, which is several times the size of the kernel.
_MIN_CHANNELS = 64
_MIN_BATCH, _LARGE_BATCH = 16, 32
_MAX_FOURIER_PIXELS = 81
_MAX_SPECTRUM = 32_000_000
_MAX_BFLOAT16_PREDICTION_SPECTRUM = 16_000_000


@serializable
class TunedConv2D(keras.layers.Conv2D):
    """`keras.layers.Conv2D`, with the same arguments and weights, and faster on a CPU.

    During training and during a classifier's `predict`, a 3x3 "same" convolution with many channels takes
    the Winograd or the Fourier form, which need about a fifth of the products.
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._map_size = tuple(input_shape[1:3])

    def prepare(self, reused: bool, batch_size: int | None) -> Tensor | None:
        """The kernel's spectrum, if prediction should use one. The Fourier form's is transposed."""
        form = self._form(self._map_size, batch_size, training=False)
        if form is None or (self._exact and not reused):
            return None
        kernel = ops.cast(self.kernel, self.compute_dtype)
        kernel = ops.transpose(kernel, (0, 1, 3, 2)) if form is fourier else kernel
        return form.kernel_spectrum(kernel, *self._map_size)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if self.data_format != "channels_last":
            return super().call(inputs)
        spectrum, batch_size, size = prepared(self), inputs.shape[0], tuple(inputs.shape[1:3])
        form = self._form(size, batch_size, training)
        if form and spectrum is not None:
            options = {"transposed": True} if form is fourier else {}
            return self._finish(form.convolve(inputs, spectrum, **options))
        kernel = ops.convert_to_tensor(self.kernel)
        if form and training:
            return self._finish(form.convolve(inputs, form.kernel_spectrum(kernel, *size)))
        small = batch_size == 1 or (training and any(side in (1, 2) for side in size))
        if small and self._exact and self._suits(size) and device.small_convolutions_crawl():
            return self._finish(_convolve_patches(inputs, kernel))
        return self._finish(self.convolution_op(inputs, kernel), direct=True)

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

    def _suits(self, size: Shape) -> bool:
        """Whether any form but the direct one can apply."""
        geometry = (self.kernel_size, self.strides, self.dilation_rate, self.padding, self.groups)
        return (
            geometry == ((3, 3), (1, 1), (1, 1), "same", 1)
            and self.data_format == "channels_last"
            and self.compute_dtype in ("float32", "bfloat16")
            and None not in size
            and device.on_cpu()
        )

    def _form(self, size: Shape, batch_size: int | None, training: bool) -> ModuleType | None:
        """The module whose transforms need the fewest products, if they pay. An unknown batch is large."""
        channels, max_spectrum = self.kernel.shape[2], _MAX_SPECTRUM
        if not self._suits(size) or min(channels, self.filters) < _MIN_CHANNELS:
            return None
        if not (training or self._exact):
            # In bfloat16 the forms round differently. There prediction keeps to one form whatever the
            # batch, so that an image scores the same alone and among others.
            batch_size, max_spectrum = None, _MAX_BFLOAT16_PREDICTION_SPECTRUM
        usable = {
            fourier: size[0] * size[1] <= _MAX_FOURIER_PIXELS,
            # Per pixel, its transforms grow with the map's side. In training each serves more products.
            winograd: self._exact and max(size) <= (channels + self.filters) / (2 if training else 4),
        }
        counts = {form: form.products(*size) for form in usable if usable[form]}
        best = min(counts, key=counts.__getitem__, default=None)
        if best is None or counts[best] * channels * self.filters > max_spectrum:
            return None
        rows = batch_size or _LARGE_BATCH
        if not device.batched_products_crawl():
            # Each matrix of a spectrum meets one row of tiles from every image.
            rows *= winograd.tiles(size[1]) if best is winograd else 1
        elif self._exact and not training:
            # The direct form's forward pass is then as fast as any but the very largest products.
            return (
                best if usable[fourier] and channels >= 4 * _MIN_CHANNELS and rows >= _LARGE_BATCH else None
            )
        return best if rows >= _MIN_BATCH else None


def _convolve_patches(images: Tensor, kernel: Tensor) -> Tensor:
    """A 3x3 "same" convolution as one product with the neighbourhood of each pixel."""
    _, height, width, channels = images.shape
    x = ops.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = ops.concatenate([x[:, :, i : i + width] for i in range(3)], axis=-1)
    x = ops.concatenate([x[:, i : i + height] for i in range(3)], axis=-1)
    y = ops.matmul(ops.reshape(x, (-1, 9 * channels)), ops.reshape(kernel, (9 * channels, -1)))
    return ops.reshape(y, (-1, height, width, kernel.shape[-1]))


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

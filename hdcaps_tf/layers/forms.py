"""Which form of a convolution is the fastest on a CPU: the direct one, Winograd's, Fourier's or patches."""

import math

import keras

from hdcaps_tf import device
from hdcaps_tf.common import Shape
from hdcaps_tf.layers.fourier import Fourier
from hdcaps_tf.layers.patches import Patches
from hdcaps_tf.layers.winograd import Axis, Winograd

type Form = Fourier | Winograd | Patches

# A transformed convolution pays where the channels are many for the size of the map, and the batch holds
# enough pixels to spread the cost of the kernel's spectrum, which is several times the size of the kernel.
_MIN_CHANNELS = {"float32": 48, "bfloat16": 64}
_MANY_CHANNELS = 256
_MIN_BATCH, _LARGE_BATCH = 16, 32
_MAX_FOURIER_PIXELS = 81
_MAX_SPECTRUM = 32_000_000
_MAX_BFLOAT16_PREDICTION_SPECTRUM = 16_000_000
_MAX_WIDE_SPECTRUM = 40_000_000
_MAX_PATCH_VALUES = 50_000_000
# With more taps a stride a tile loses too many digits, and with fewer it saves too little.
_WIDE_TAPS_PER_STRIDE = range(3, 6)


def _is_tunable(layer: keras.layers.Conv2D, size: Shape) -> bool:
    """Whether any form but the direct one can apply to a layer on maps of this size."""
    return (
        (layer.dilation_rate, layer.groups, layer.data_format) == ((1, 1), 1, "channels_last")
        and layer.compute_dtype in ("float32", "bfloat16")
        and None not in size
        and device.on_cpu()
    )


def _is_3x3(layer: keras.layers.Conv2D) -> bool:
    """Whether a layer has a 3x3 kernel and no stride."""
    return (layer.kernel_size, layer.strides) == ((3, 3), (1, 1))


def choose(layer: keras.layers.Conv2D, size: Shape, batch_size: int | None, training: bool) -> Form | None:
    """The form that needs the fewest products, if its transforms pay. An unknown batch is large."""
    if not _is_tunable(layer, size) or min(layer.kernel.shape[2:]) < _MIN_CHANNELS[layer.compute_dtype]:
        return None
    if not training and layer.compute_dtype == "bfloat16":
        # In bfloat16 the forms round differently. There prediction keeps to one form whatever the
        # batch, so that an image scores the same alone and among others.
        batch_size = None
    rows = batch_size or _LARGE_BATCH
    if _is_3x3(layer):
        return _for_3x3(layer, size, rows, training)
    return _for_wide(layer, size, rows) or (_for_strided(layer, size, rows) if training else None)


def _for_3x3(layer: keras.layers.Conv2D, size: Shape, rows: int, training: bool) -> Form | None:
    (channels, filters), exact = layer.kernel.shape[2:], layer.compute_dtype == "float32"
    padded = layer.padding == "same"
    small = padded and math.prod(size) <= _MAX_FOURIER_PIXELS
    usable: list[Fourier | Winograd] = [Fourier(size[0], size[1], transposed=not training)] if small else []
    # Per pixel, its transforms grow with the map's side. In training each serves more products.
    if exact and max(size) <= (channels + filters) / (2 if training else 4):
        usable.append(Winograd(*(Axis(side, padding=int(padded)) for side in size)))
    best = min(usable, key=lambda form: form.products, default=None)
    limit = _MAX_SPECTRUM if training or exact else _MAX_BFLOAT16_PREDICTION_SPECTRUM
    if best is None or best.products * channels * filters > limit:
        return None
    if not device.batched_products_crawl():
        rows *= best.rows_per_image
    elif exact and not training:
        # The direct form's forward pass is then as fast as any but the very largest products.
        return best if small and channels >= _MANY_CHANNELS and rows >= _LARGE_BATCH else None
    return best if rows >= _MIN_BATCH else None


def reusing(other: Winograd, layer: keras.layers.Conv2D, size: Shape) -> Winograd | None:
    """The form in which a layer can use maps that `other` has transformed. That pays for any width."""
    form = _wide(layer, size) if _is_tunable(layer, size) else None
    return form if form and form.transforms_like(other) else None


def direct_form_crawls(
    layer: keras.layers.Conv2D, size: Shape, batch_size: int | None, training: bool
) -> bool:
    """Whether this call is one of those that `device.small_convolutions_crawl` warns of."""
    small = batch_size == 1 or (training and any(side in (1, 2) for side in size))
    exact = layer.compute_dtype == "float32"
    return small and exact and _is_tunable(layer, size) and device.small_convolutions_crawl()


def for_small_maps(layer: keras.layers.Conv2D) -> Patches | None:
    """The form that replaces a crawling direct one, if there is any."""
    return Patches((3, 3), padding=1) if _is_3x3(layer) and layer.padding == "same" else None


def _for_wide(layer: keras.layers.Conv2D, size: Shape, rows: int) -> Form | None:
    form = _wide(layer, size)
    if form is None or form.products * math.prod(layer.kernel.shape[2:]) > _MAX_WIDE_SPECTRUM:
        return None
    return form if rows * form.rows_per_image >= _MIN_BATCH else None


def _for_strided(layer: keras.layers.Conv2D, size: Shape, rows: int) -> Form | None:
    """oneDNN's gradients of a strided convolution take several times as long as their products."""
    if layer.padding != "valid" or min(layer.strides) == 1:
        return None
    values = rows * math.prod(size) / math.prod(layer.strides) * math.prod(layer.kernel.shape[:3])
    return Patches(layer.kernel_size, layer.strides) if values <= _MAX_PATCH_VALUES else None


def _wide(layer: keras.layers.Conv2D, size: Shape) -> Winograd | None:
    """The form of an unpadded kernel of 4x4 or more, such as a capsule network's 9x9 with a stride of 2."""
    axes = [Axis(*each, padding=0) for each in zip(size, layer.kernel_size, layer.strides, strict=True)]
    usable = (axis.taps > 3 and math.ceil(axis.taps / axis.stride) in _WIDE_TAPS_PER_STRIDE for axis in axes)
    return Winograd(*axes) if layer.padding == "valid" and all(usable) else None

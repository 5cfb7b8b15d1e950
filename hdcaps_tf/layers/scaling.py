"""Pixel scaling that lives inside the model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Config, Shape, Tensor, look_up, serializable

# The offset and divisor that each mode assumes for pixels in 0..255 until it has seen data.
_ASSUMED = {"standardize": (127.5, 64.0), "unit": (0.0, 255.0)}
_CHUNK = 1 << 22
_NOT_FINITE = "The images hold NaN or infinite pixels. Remove or repair those."


def require_finite(images: np.ndarray) -> None:
    """Raise if any pixel is NaN or infinite."""
    if images.dtype.kind == "f" and not np.isfinite([images.min(), images.max()]).all():
        raise ValueError(_NOT_FINITE)


@serializable
class PixelScaling(keras.layers.Layer):
    """Scale pixels by statistics that `adapt` measures and the model saves.

    Args:
        mode: `"standardize"` subtracts one mean and divides by one deviation, both over all channels.
            `"unit"` divides by 1, 255 or 65535, whichever the data's largest value calls for. Data that
            reaches well below 0, such as -1..1, has its own range mapped to 0..1.
    """

    def __init__(self, mode: str = "standardize", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.mode = mode
        offset, divisor = look_up("scaling", mode, _ASSUMED)
        self.offset = self._scalar("offset", offset)
        self.divisor = self._scalar("divisor", divisor)
        self._adapted = self._scalar("adapted", 0.0)

    @property
    def adapted(self) -> bool:
        """Whether `adapt` has run."""
        return bool(ops.convert_to_numpy(self._adapted))

    def adapt(self, images: np.ndarray) -> None:
        """Measure the statistics of `images`."""
        pixels = np.asarray(images).reshape(-1)
        if not pixels.size:
            raise ValueError("There are no images to measure.")
        require_finite(pixels)
        if self.mode == "unit":
            # Resampling can overshoot the top of a range a little.
            offset, divisor = 0.0, next((top for top in (1.0, 255.0) if pixels.max() < 2 * top), 65535.0)
            if pixels.min() < -divisor / 4:
                offset, divisor = float(pixels.min()), float(pixels.max()) - float(pixels.min()) or 1.0
        else:
            offset = float(pixels.mean(dtype="float64"))
            chunks = (
                pixels[i : i + _CHUNK].astype("float64") - offset for i in range(0, pixels.size, _CHUNK)
            )
            divisor = float(np.sqrt(sum(np.square(chunk).sum() for chunk in chunks) / pixels.size)) or 1.0
        self.offset.assign(offset)
        self.divisor.assign(divisor)
        self._adapted.assign(1.0)

    def require_bytes(self) -> None:
        """Raise unless it expects pixels in 0..255, as files have them."""
        if not 2 < self._bright < 512:
            raise ValueError(
                f"The model was trained on pixels of about {self._bright:.3g}, and image files give 0..255. "
                "Pass arrays in the range that it was trained on."
            )

    def refuse_fractions(self, images: np.ndarray) -> None:
        """Raise for pixels in 0..1 or -1..1 if it would take them all for black."""
        if images.dtype.kind == "f" and 0 < images.max() <= 1 and self.adapted and self._bright > 2:
            raise ValueError(
                f"No pixel is above 1, and the model was trained on pixels of about {self._bright:.3g}. "
                "Pass them in that range, such as 0..255, without dividing."
            )

    @property
    def _bright(self) -> float:
        return float(self.offset.numpy() + self.divisor.numpy())

    def call(self, images: Tensor) -> Tensor:
        pixels = (ops.cast(images, "float32") - self.offset) / self.divisor
        if device.fused_kernels():
            from hdcaps_tf import tf_kernels

            # oneDNN's ReLU turns NaN into 0, so the first kernel would be ruined under a finite loss.
            pixels = tf_kernels.guarded(pixels, ops.isfinite(ops.sum(pixels)), _NOT_FINITE)
        return ops.cast(pixels, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "mode": self.mode}

    def _scalar(self, name: str, value: float) -> keras.Variable:
        initializer = keras.initializers.Constant(value)
        return self.add_weight((), initializer, "float32", trainable=False, autocast=False, name=name)

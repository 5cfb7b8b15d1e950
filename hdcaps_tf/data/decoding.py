"""Image files to arrays, as a viewer would show them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from hdcaps_tf import device
from hdcaps_tf.common import Shape

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_MODES = {1: "L", 3: "RGB"}
_CHUNK_BYTES, _CHUNK_IMAGES = 1 << 26, 2048
_FILES_PER_TASK = 32


class Chunk(NamedTuple):
    """Some decoded files. An unreadable one has black pixels and its reason in `errors`; others have ""."""

    images: np.ndarray
    errors: list[str]


def opened(file: Path | IO[bytes]) -> Image.Image:
    """The image, of which only the header is read so far. Other formats' decoders never see the file."""
    return Image.open(file, formats=_FORMATS)


def chunk_size(shape: Shape) -> int:
    """How many images of this shape to hold in memory at a time."""
    return min(_CHUNK_IMAGES, max(1, _CHUNK_BYTES // int(np.prod(shape))))


def decode(file: Path | IO[bytes], shape: Shape) -> np.ndarray:
    """One image as bytes of this shape: upright, on white where it is transparent, and stretched to fit."""
    height, width, channels = shape
    with opened(file) as original:
        original.draft(None, (2 * max(height, width),) * 2)
        ImageOps.exif_transpose(original, in_place=True)
        image = _eight_bits(original)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(shape)


def chunks(files: Sequence[Path], shape: Shape) -> Iterator[Chunk]:
    """Decode files on all cores, a bounded number at a time and one chunk ahead of the caller."""
    if shape[-1] not in _MODES:
        raise ValueError(f"Image files have 1 or 3 channels, and the model takes {shape[-1]}. Pass arrays.")
    size = chunk_size(shape)

    def fill(chunk: Chunk, start: int, first: int) -> None:
        for row in range(first, min(first + _FILES_PER_TASK, len(chunk.errors))):
            chunk.errors[row] = _decode_into(chunk.images[row], files[start + row])

    def begin(start: int) -> tuple[Chunk, Iterator[None]]:
        count = max(0, min(size, len(files) - start))
        chunk = Chunk(np.zeros((count, *shape), "uint8"), [""] * count)
        return chunk, pool.map(lambda first: fill(chunk, start, first), range(0, count, _FILES_PER_TASK))

    pool = ThreadPoolExecutor(device.cores())
    try:
        ahead = begin(0)
        for start in range(0, len(files), size):
            (chunk, tasks), ahead = ahead, begin(start + size)
            list(tasks)
            yield chunk
    finally:
        pool.shutdown(cancel_futures=True)


def _decode_into(pixels: np.ndarray, file: Path) -> str:
    try:
        if not file.is_file():
            return "no such file"
        pixels[...] = decode(file, pixels.shape)
    except Image.UnidentifiedImageError:
        return "not a JPEG, PNG, WebP, GIF, BMP or TIFF image"
    except Image.DecompressionBombError:
        return f"over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files.
        return f"cannot be read: {error}"
    return ""


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep grey images to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, "float32")
    if not np.isfinite(values).all():
        raise ValueError("it has NaN or infinite pixels")
    tops = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    top = next((top for top in tops if values.max() <= top), values.max())
    return Image.fromarray((values * (255 / top)).clip(0, 255).round().astype("uint8"))

"""Checks and conversions for what users pass to `fit`, `evaluate` and `predict`.

Data is either `Arrays` in memory or a stream of batches: a `tf.data.Dataset`, a
`keras.utils.PyDataset` or a generator.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from hdcaps_tf import device, targets
from hdcaps_tf.common import Shape, Tensor, positive_int
from hdcaps_tf.layers.scaling import require_finite
from hdcaps_tf.tree import LabelTree

_DEFAULT_BATCH_SIZE = 32
_PIXELS_TO_ADAPT_ON = 1 << 23


class Arrays(NamedTuple):
    """Images in memory, with their labels and sample weights if there are any."""

    x: np.ndarray
    y: np.ndarray | None = None
    weights: np.ndarray | None = None


def is_tf_dataset(data: Any) -> bool:
    """Whether `data` is a `tf.data.Dataset`. Does not import TensorFlow."""
    return "tensorflow" in sys.modules and isinstance(data, sys.modules["tensorflow"].data.Dataset)


def check_images(images: Any, shape: Shape | None = None) -> np.ndarray:
    """Return images as an array `(n, height, width, channels)`. Grey images may omit the last axis."""
    array = np.asarray(images)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Images must be an array of numbers. Received dtype {array.dtype}.")
    if shape is not None:
        _check_shape(array.shape, shape)
    elif array.ndim not in (3, 4):
        raise ValueError(f"Expected images of shape (n, height, width, channels). Received {array.shape}.")
    if not len(array):
        raise ValueError("There are no images: the array is empty.")
    require_finite(array)
    return array if array.ndim == 4 else array[..., None]


def check(tree: LabelTree, shape: Shape, x: Any, y: Any, weights: Any, labelled: bool) -> Any:
    """Check the arguments of a Keras call against a model; returns `Arrays` or the stream."""
    if not _in_memory(x):
        if y is not None or weights is not None:
            raise ValueError("A stream of batches carries its own labels and weights. Pass only `x`.")
        if is_tf_dataset(x):
            spec = keras.tree.flatten(x.element_spec)[0]
            if spec.shape.rank is not None:
                _check_shape(tuple(spec.shape), shape)
        return x
    images = check_images(x, shape)
    if labelled and y is None:
        raise ValueError("The labels `y` are missing. Pass leaf ids, paths or soft targets.")
    arrays = Arrays(
        images,
        None if y is None else targets.as_array(tree, y),
        None if weights is None else np.asarray(weights, "float32").reshape(-1),
    )
    for name, values in (("labels", arrays.y), ("sample weights", arrays.weights)):
        if values is not None and len(values) != len(images):
            raise ValueError(f"There are {len(images)} images and {len(values)} {name}. Give one per image.")
    return arrays


def unpack(data: Any) -> tuple[Any, Any, Any]:
    """The `x`, `y` and `sample_weight` to hand to Keras."""
    return data if isinstance(data, Arrays) else (data, None, None)


def hold_out(data: Any, fraction: float) -> tuple[Arrays, Arrays]:
    """Split off the last `fraction` of the arrays, as Keras's `validation_split` does."""
    cut = math.floor(len(data.x) * (1 - fraction)) if isinstance(data, Arrays) else 0
    if cut <= 0 or cut >= len(data.x):
        raise ValueError(
            f"`validation_split={fraction}` needs arrays, and must leave images on both sides. "
            "For a stream of batches pass `validation_data`."
        )
    parts = (slice(cut), slice(cut, None))
    train, validation = (Arrays._make(None if a is None else a[part] for a in data) for part in parts)
    return train, validation


def leading_images(data: Any) -> tuple[np.ndarray, Any]:
    """All images in memory, or those of a stream's first batches; and the data with nothing used up."""
    if isinstance(data, Arrays) or _in_memory(data):
        return (data.x if isinstance(data, Arrays) else data), data
    stream, data = itertools.tee(data) if isinstance(data, Iterator) else (data, data)
    images, pixels = [], 0
    for batch in stream:
        images.append(np.asarray(keras.tree.flatten(batch)[0]))
        pixels += images[-1].size
        if pixels >= _PIXELS_TO_ADAPT_ON:
            break
    if not images:
        raise ValueError("There are no images: the stream of batches is empty.")
    return np.concatenate(images), (batch for batch in data) if isinstance(data, Iterator) else data


def map_batches(data: Any, function: Callable[..., tuple[Tensor, ...]]) -> Any:
    """Apply a `keras.ops` function of `(x, y[, weights])` to arrays, or to each batch of a stream."""

    def on_host(batch: Any) -> tuple[np.ndarray, ...]:
        return tuple(map(np.asarray, function(*batch)))

    if isinstance(data, Arrays):
        return Arrays(*on_host(data))
    if is_tf_dataset(data):
        if device.on_tensorflow():
            return data.map(function)
        import tensorflow as tf

        def in_graph(x: Tensor, y: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
            weights = tf.numpy_function(lambda *batch: on_host(batch)[2], [x, y, *rest], tf.float32)
            return x, y, tf.ensure_shape(weights, [None])

        return data.map(in_graph)
    if isinstance(data, keras.utils.PyDataset):
        return _MappedPyDataset(data, on_host)
    return (on_host(batch) for batch in data)


def in_batches(data: Any, batch_size: int | None, shuffle: bool = False, seed: int | None = None) -> Any:
    """Under TensorFlow, turn arrays into a `tf.data.Dataset` that does not stall. The rest is unchanged."""
    size = positive_int("batch_size", _DEFAULT_BATCH_SIZE if batch_size is None else batch_size)
    if not isinstance(data, Arrays) or not device.on_tensorflow():
        return data
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices(tuple(a for a in data if a is not None))
    return without_autotuning((dataset.shuffle(len(data.x), seed) if shuffle else dataset).batch(size))


def rows_per_batch(data: Any, batch_size: int | None) -> int:
    """The size of a full batch, as far as that is known without reading the data."""
    size = positive_int("batch_size", _DEFAULT_BATCH_SIZE if batch_size is None else batch_size)
    return min(size, len(data.x)) if isinstance(data, Arrays) else 1


def without_autotuning(dataset: Any) -> Any:
    """Turn off tf.data's tuner: the end of a pass waits for its timer, which grows to many seconds."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    # Or several workers would first look for files to share out, and warn at length.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.with_options(options)


def with_constant(dataset: Any, constant: Any) -> Any:
    """Turn each batch of a tf.data set into `{"batch": batch, "constant": constant}`, without copies."""
    import tensorflow as tf

    constants = tf.data.Dataset.from_tensors(constant).repeat()
    return tf.data.Dataset.zip({"batch": dataset, "constant": constants})


class _MappedPyDataset(keras.utils.PyDataset):
    def __init__(self, source: keras.utils.PyDataset, function: Callable[[Any], Any]) -> None:
        # Threads, never processes: the function calls the backend, which does not survive a fork.
        super().__init__(workers=source.workers, max_queue_size=source.max_queue_size)
        self.source, self.function = source, function
        self.on_epoch_begin, self.on_epoch_end = source.on_epoch_begin, source.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        return self.source.num_batches

    def __getitem__(self, index: int) -> Any:
        return self.function(self.source[index])


def _in_memory(x: Any) -> bool:
    return isinstance(x, list | tuple) or hasattr(x, "__array__") or hasattr(x, "__array_interface__")


def _check_shape(found: Shape, expected: Shape) -> None:
    def fits(shape: Shape) -> bool:
        return len(shape) == 3 and all(n in (None, m) for n, m in zip(shape, expected, strict=True))

    if fits(found[1:]) or fits((*found[1:], 1)):
        return
    if fits(found) or fits((*found, 1)):
        fix = "Add a batch axis: `images[None]` for one image, `.batch(32)` for a tf.data.Dataset."
    elif found[1:3] == expected[:2] and len(found) in (3, 4):
        fix = (
            f"The model takes {expected[2]} channel(s): convert the images, or build it with their channels."
        )
    else:
        fix = "Resize the images and put the channels last, or build the model with their `input_shape`."
    raise ValueError(
        f"Expected images of shape (n, {', '.join(map(str, expected))}). Received {found}. {fix}"
    )


def by_batches(function: Callable[..., Any], batch_size: int, *arrays: np.ndarray) -> Any:
    """Call a function on a few rows of the arrays at a time, and join each tensor that it returns."""
    size = positive_int("batch_size", batch_size)
    batches = ([array[start : start + size] for array in arrays] for start in range(0, len(arrays[0]), size))
    outputs = [keras.tree.map_structure(keras.ops.convert_to_numpy, function(*batch)) for batch in batches]
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *outputs)

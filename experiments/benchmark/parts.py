"""Timings of the machine, and of the parts of the library around the model."""

import timeit
from collections.abc import Callable
from statistics import median

import keras
import numpy as np
from keras import ops

import hdcaps_tf as hd
from hdcaps_tf import device
from hdcaps_tf.common import Config


def matmul_rate(dtype: str) -> float:
    """The machine's floating-point operations a second in a large matrix product, at best."""
    size = 2048 if device.on_cpu() else 8192
    matrix = ops.cast(keras.random.normal((size, size), seed=0), dtype)
    return 2 * size**3 / min(_seconds(lambda: float(ops.matmul(matrix, matrix)[0, 0]), 10))


def measure() -> Config:
    """The augmented pipeline alone at 32 pixels, and scoring 100,000 rows of the CIFAR-100 tree."""
    rng, tree = np.random.default_rng(0), hd.datasets.info("cifar100").tree
    leaves = rng.integers(tree.num_leaves, size=100_000)
    scores = rng.random((len(leaves), tree.num_nodes), "float32")
    split = hd.data.Split(tree, rng.integers(256, size=(20_000, 32, 32, 3), dtype="uint8"), leaves[:20_000])
    batches = split.batches(64, mixup=0.2, shift=0.1)
    passes = _seconds(lambda: sum(len(np.asarray(images)) for images, _ in batches))
    return {
        "pipeline_images_per_second": round(len(split) / median(passes)),
        "report_seconds": round(median(_seconds(lambda: hd.metrics.report(tree, leaves, scores))), 3),
        "decode_seconds": round(median(_seconds(lambda: tree.decode(scores))), 3),
    }


def _seconds(function: Callable[[], object], repeat: int = 3) -> list[float]:
    return timeit.repeat(function, number=1, repeat=repeat + 1)[1:]

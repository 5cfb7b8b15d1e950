"""One contender at one shape. Each lives in a process of its own, so that its peak memory is its own."""

import resource
import sys
import time
from itertools import pairwise
from typing import Any

import keras
import numpy as np

import hdcaps_tf as hd
from experiments.benchmark import plain
from experiments.benchmark.cases import Case
from experiments.benchmark.plain_le import PlainLECapsNet
from experiments.models import HD, LE
from hdcaps_tf import device
from hdcaps_tf.common import Config
from hdcaps_tf.data import feed

_PREDICT_STEPS_PER_FIT_STEP = 4


def peak_memory() -> int:
    """The most bytes that this process has held in main memory so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Contender:
    """A compiled model and random images of its shape. Their content does not affect the speed."""

    def __init__(self, name: str, case: Case) -> None:
        keras.utils.set_random_seed(0)
        parents = [np.arange(b) % a for a, b in pairwise(case.level_sizes)]
        tree = hd.LabelTree.from_parents(parents) if parents else hd.LabelTree.flat(case.level_sizes[0])
        count = case.batch_size * case.steps * _PREDICT_STEPS_PER_FIT_STEP
        self.case = case
        self.images = np.random.default_rng(0).integers(256, size=(count, *case.image_shape), dtype="uint8")
        # The dtype that our `fit` gives to arrays, so that one trace serves both kinds of input.
        self.labels = np.arange(count, dtype="int32") % tree.num_leaves
        start = time.perf_counter()
        if name == "plain" and parents:
            self.model = plain.plain_hd_capsnet(tree, case.image_shape, case.capsule_dims)
        elif name == "plain":
            self.model = PlainLECapsNet(tree.num_leaves, case.image_shape)
        else:
            row = (HD if parents else LE).models[case.model]
            sizes = {"capsule_dims": case.capsule_dims} if parents else {}
            precision = "auto" if name == "default" else name
            self.model = row.build(tree, case.image_shape, precision=precision, **sizes)
            self.model.compile()
        self.build_seconds = time.perf_counter() - start

    def warm_up(self, task: str) -> float:
        """The seconds to the end of the first step, tracing included; for `fit`, building too."""
        return self._time(task, "arrays", 2)[0] + (self.build_seconds if task == "fit" else 0)

    def images_per_second(self, task: str, source: str) -> float:
        """Time one call."""
        steps = self.case.steps * (_PREDICT_STEPS_PER_FIT_STEP if task == "predict" else 1)
        return steps * self.case.batch_size / self._time(task, source, steps)[-1]

    def facts(self) -> Config:
        """The dtype, and the peak memory so far."""
        peak = peak_memory()
        policy = keras.DTypePolicy(getattr(self.model, "policy", "float32"))
        return {"dtype": policy.compute_dtype, "peak_memory_gb": peak / 1e9}

    def flops(self, task: str) -> int:
        """The operations that the plain model spends on one image."""
        forward = plain.forward_flops(self.model)
        if task == "predict":
            return forward
        # The gradients take twice the products of the forward pass.
        return 3 * (
            forward + (plain.forward_flops(self.model.decoder) if hasattr(self.model, "decoder") else 0)
        )

    def _time(self, task: str, source: str, steps: int) -> list[float]:
        """The seconds from the call to the end of each step.

        Stopping at the last step keeps out the wait for tf.data's tuner, which Keras pays on arrays.
        """
        size, ends = self.case.batch_size, []
        data = feed.Arrays(
            self.images[: steps * size], self.labels[: steps * size] if task == "fit" else None
        )
        x, y, _ = feed.unpack(data if source == "arrays" else feed.in_batches(data, size))

        def mark(step: int, logs: Config) -> None:
            np.asarray(next(iter(logs.values())))  # Waits for the device.
            ends.append(time.perf_counter())

        clock = keras.callbacks.LambdaCallback(on_train_batch_end=mark, on_predict_batch_end=mark)
        options: dict[str, Any] = {"batch_size": size, "callbacks": [clock], "verbose": 0}
        start = time.perf_counter()
        if task == "fit":
            self.model.fit(x, y, shuffle=source == "arrays", **options)
        else:
            self.model.predict(x, **options)
        return [end - start for end in ends]


def sources() -> tuple[str, ...]:
    """The kinds of input to time on this backend."""
    return ("arrays", "tf.data") if device.on_tensorflow() else ("arrays",)

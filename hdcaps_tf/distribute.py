"""Training one model on several devices or machines, through `tf.distribute`."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
from keras import ops

from hdcaps_tf import device
from hdcaps_tf.common import Config, Tensor, look_up


@dataclass(frozen=True)
class Replicas:
    """The copies of a model that train together: those of a `tf.distribute` strategy, or with `None` one."""

    strategy: Any = None
    _started: ClassVar[Any] = None

    @classmethod
    def start(cls, name: str) -> None:
        """Make `"mirrored"` or `"multi-worker"` the strategy of a command. Call it before any operation."""
        if not device.on_tensorflow():
            raise ValueError(f"The {name} strategy needs TensorFlow. Set KERAS_BACKEND=tensorflow.")
        cls._started = look_up("strategy", name, {"mirrored": _mirrored, "multi-worker": _multi_worker})()

    @classmethod
    def current(cls) -> Replicas:
        """Those of the scope that is open, or else of the strategy that was started."""
        return cls(_open_strategy() or cls._started)

    @property
    def count(self) -> int:
        """The number of replicas on all machines."""
        return self.strategy.num_replicas_in_sync if self.strategy else 1

    @property
    def several_workers(self) -> bool:
        """Whether other processes hold some of them."""
        return self.count > 1 and self.count > len(self.strategy.extended.worker_devices)

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that writes files."""
        return not self.several_workers or self.strategy.extended.should_checkpoint

    def scope(self) -> AbstractContextManager[Any]:
        """The block in which to make a model and its optimiser."""
        return self.strategy.scope() if self.strategy else nullcontext()

    def on_chief(self, write: Callable[[], object]) -> None:
        """Call a function in the chief alone, while the other workers wait."""
        if not self.several_workers:
            write()
            return
        if self.is_chief:
            # Saving makes variables, which in a scope every worker would have to make. A thread has no scope.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(write).result()
        self.agree(0)

    def agree(self, value: int) -> bool:
        """Wait until every worker is here, and say whether all have this value."""
        if not self.several_workers:
            return True
        own = self.strategy.experimental_distribute_values_from_function(
            lambda _: ops.convert_to_tensor([value])
        )
        return bool(ops.all(self.strategy.gather(own, axis=0) == value))


class DistributedModel(keras.Model):
    """A model that trains in a `tf.distribute` scope as it would on one device at the same global batch."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.replicas = Replicas(_open_strategy())

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        return self._over_global_batch(super().compute_loss(x, y, y_pred, sample_weight, training), y_pred)

    def compute_metrics(self, *args: Any, **kwargs: Any) -> Config:
        logs = super().compute_metrics(*args, **kwargs)
        # Across workers Keras averages each log along a first axis, which a scalar does not have.
        return {k: ops.expand_dims(v, 0) for k, v in logs.items()} if self.replicas.several_workers else logs

    def _over_global_batch(self, loss: Tensor, rows: Tensor) -> Tensor:
        """Keras weighs each replica's mean loss alike, also where a batch does not divide evenly."""
        if self.replicas.count == 1 or not _open_strategy():
            return loss
        import tensorflow as tf

        if not (context := tf.distribute.get_replica_context()):
            return loss
        count = ops.cast(ops.shape(rows)[0], loss.dtype)
        share = loss * count * self.replicas.count / context.all_reduce("SUM", count)
        # The gradient is that of this replica's share. The value, which is logged, is the whole batch's.
        return share + ops.stop_gradient(context.all_reduce("MEAN", share) - share)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Keras 3.16 builds from the mean of the replicas' first batches. That fails across workers,
        # and where the batches differ in size. No public method comes between `fit` and that step.
        if self.replicas.count > 1 and iterator is not None:
            batch = next(next(iter(iterator))[-1])
            iterator, data_batch = None, self.replicas.strategy.experimental_local_results(batch)[0]
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)


def in_replicated_scope() -> bool:
    """Whether a layer that is made or called now has several replicas."""
    return Replicas(_open_strategy()).count > 1


def _open_strategy() -> Any:
    if not device.on_tensorflow():
        return None
    import tensorflow as tf

    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else None


def _mirrored() -> Any:
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU" if device.on_cpu() else "GPU"))


def _multi_worker() -> Any:
    import tensorflow as tf

    if "TF_CONFIG" not in os.environ:
        raise ValueError(
            "The multi-worker strategy needs the variable TF_CONFIG on each worker, such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        )
    return tf.distribute.MultiWorkerMirroredStrategy()

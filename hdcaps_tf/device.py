"""What the machine offers, and the precision and kernels that follow from it."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from pathlib import Path

import keras

import hdcaps_tf
from hdcaps_tf.common import Config, look_up

_STEPS_AT_ONCE, _STEPS_WORTH_A_COMPILATION = 32, 4000
_portable = ContextVar("portable", default=False)


def on_tensorflow() -> bool:
    """Whether Keras runs on its TensorFlow backend."""
    return keras.backend.backend() == "tensorflow"


def on_cpu() -> bool:
    """Whether the backend sees no accelerator."""
    return not _accelerators()


def gpus() -> int:
    """The number of accelerators that the backend sees."""
    return len(_accelerators())


def fused_kernels() -> bool:
    """Whether to call TensorFlow's fused CPU kernels. Elsewhere XLA fuses the stock operations."""
    return on_tensorflow() and on_cpu() and not _portable.get()


@contextmanager
def portable() -> Iterator[None]:
    """Inside the block, layers keep to the stock operations, which every export format has."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def cores() -> int:
    """The number of processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_bfloat16() -> bool:
    """Whether the backend computes faster in bfloat16 than in float32 on this machine."""
    if not on_cpu():
        return all(capability >= 8 for _, capability in _accelerators())
    # Of the two backends only TensorFlow, through oneDNN, reaches a processor's bfloat16 convolutions.
    return _onednn() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(_cpu_flags())


def small_convolutions_crawl() -> bool:
    """Whether oneDNN runs on AVX2, where it has only reference code, a hundred times slower, for two cases.

    They are a single image, and the filter gradient of a map that is smaller than the kernel.
    """
    return _onednn() and "avx2" in _cpu_flags() and "avx512f" not in _cpu_flags()


def batched_products_crawl() -> bool:
    """Whether TensorFlow runs without oneDNN, and so spreads a batch of small products badly over cores."""
    return on_tensorflow() and not _onednn()


def steps_per_execution(steps: int) -> int:
    """How many of a run's steps to hand the backend at once.

    On a GPU a step of these models is about as short as Python's work around it. JAX can compile a loop
    over steps, which a long run repays.
    """
    looped = steps >= _STEPS_WORTH_A_COMPILATION and not (on_tensorflow() or on_cpu())
    return _STEPS_AT_ONCE if looped else 1


def resolve_precision(precision: str) -> str:
    """The Keras dtype policy for a model's `precision` argument."""
    policies = {name: name for name in ("float32", "mixed_bfloat16", "mixed_float16")}
    auto = "mixed_bfloat16" if has_bfloat16() else "float32"
    return look_up("precision", precision, {"auto": auto, **policies})


def describe() -> Config:
    """The versions and hardware to record beside a measurement."""
    backend = keras.backend.backend()
    return {
        "hdcaps_tf": hdcaps_tf.__version__,
        "python": platform.python_version(),
        "keras": keras.__version__,
        "backend": f"{backend} {__import__(backend).__version__}",
        "numpy": metadata.version("numpy"),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _cpu_info().get("model name", platform.processor()),
        "cores": cores(),
        "accelerators": [name for name, _ in _accelerators()],
        "bfloat16": has_bfloat16(),
        "onednn": _onednn(),
    }


def _onednn() -> bool:
    """Whether TensorFlow uses its oneDNN kernels. Unless told, it does with neural-network instructions."""
    by_default = not _cpu_flags().isdisjoint({"avx512_vnni", "avx512_bf16", "avx_vnni", "amx_bf16"})
    setting = os.environ.get("TF_ENABLE_ONEDNN_OPTS", str(by_default))
    return on_tensorflow() and setting.lower() not in ("0", "false")


def _cpu_flags() -> set[str]:
    return set(_cpu_info().get("flags", "").split())


@cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    fields = (line.partition(":") for line in (path.read_text() if path.exists() else "").splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def _accelerators() -> list[tuple[str, float]]:
    """The name and CUDA compute capability of each accelerator; a TPU counts as a recent GPU."""
    if on_tensorflow():
        import tensorflow as tf

        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return [(d.get("device_name", "GPU"), d.get("compute_capability", (0,))[0]) for d in details]
    if keras.backend.backend() == "jax":
        import jax

        devices = [d for d in jax.local_devices() if d.platform != "cpu"]
        capabilities = [str(getattr(d, "compute_capability", 8)) for d in devices]
        return [
            (d.device_kind, float(c) if c[0].isdigit() else 0)
            for d, c in zip(devices, capabilities, strict=True)
        ]
    raise RuntimeError("hdcaps_tf runs on TensorFlow or JAX. Set KERAS_BACKEND to one of them.")

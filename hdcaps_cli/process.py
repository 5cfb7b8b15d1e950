"""What a command sets for its whole process, and an import of the library must not."""

import logging
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

RESUME = "Repeat the command to resume from the last finished epoch."
STRATEGIES = ("mirrored", "multi-worker")


def start_backend(onednn: bool = True, strategy: str | None = None) -> None:
    """Import Keras without the backend's start-up notes, with GPU memory that grows on demand.

    `onednn` turns oneDNN on also where TensorFlow would not: with AVX2 alone, where it trains faster too.
    `strategy` is one of `STRATEGIES`, under which the command then builds its models.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if onednn and platform.machine() == "x86_64" and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with native_errors_muted():
        from hdcaps_tf import device, distribute

        # TensorFlow takes the first steps of a table's many models for one model that is traced too often.
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        if strategy in STRATEGIES:
            distribute.Replicas.start(strategy)
        device.on_cpu()


@contextmanager
def reporting_errors(program: str, interrupted: str = "") -> Iterator[None]:
    """No traceback on bad input, a failed write or Ctrl-C, and no source line in a warning."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"{program}: warning: {message}", file=sys.stderr
            )
            yield
    except (ValueError, OSError, FloatingPointError, ImportError, MemoryError) as error:
        sys.exit(f"{program}: error: {error}")
    except KeyboardInterrupt:
        print(f"\nStopped. {interrupted}", file=sys.stderr)
        sys.exit(130)


@contextmanager
def native_errors_muted() -> Iterator[None]:
    """TensorFlow's C++ code logs before it reads its log level, straight to file descriptor 2."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)

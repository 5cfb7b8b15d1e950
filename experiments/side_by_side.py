"""A table's runs in several processes: one for each GPU or, without any, for each core.

A worker chooses its device before it imports Keras, so this module must not.
"""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from hdcaps_cli import process


def run_all(runs: Sequence[Any], output: Path, gpus: int) -> list[dict[str, Any]]:
    """As `runner.run_all`. If a run fails, those under way finish and no other starts."""
    places, context = _places(gpus)[: len(runs)], multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for place in places:
        free.put(place)
    print(f"{len(runs)} run(s), {len(places)} at a time", flush=True)
    pool = ProcessPoolExecutor(len(places), context, _start_worker, (free,))
    try:
        return list(pool.map(_finish, runs, [output] * len(runs)))
    except BrokenProcessPool:
        raise MemoryError(
            f"A run's process was killed, probably for lack of memory. Use fewer devices. {process.RESUME}"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _places(gpus: int) -> list[dict[str, Any]]:
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        return [{"gpu": visible[i] if visible[0] else str(i)} for i in range(gpus)]
    if not hasattr(os, "sched_getaffinity"):
        raise ValueError(
            "Rows run side by side on GPUs, or on the cores of a Linux machine. Drop --strategy."
        )
    return [{"core": core} for core in sorted(os.sched_getaffinity(0))]


def _start_worker(free: Any) -> None:
    # The command itself reports Ctrl-C, and no worker may outlive it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent: Any = multiprocessing.parent_process()
    threading.Thread(target=lambda: parent.join() or os._exit(1), daemon=True).start()
    place = free.get()
    if "gpu" in place:
        os.environ["CUDA_VISIBLE_DEVICES"] = place["gpu"]
    else:
        os.sched_setaffinity(0, {place["core"]})
    process.start_backend()


def _finish(run: Any, output: Path) -> dict[str, Any]:
    from experiments import runner

    with redirect_stdout(_Labelled(f"{run.model.title}, seed {run.seed}:", sys.stdout)):
        return runner.finish(run, output)


class _Labelled(io.TextIOBase):
    """Says which run each printed line belongs to."""

    def __init__(self, label: str, stream: Any) -> None:
        self.label, self.stream = label, stream

    def write(self, text: str) -> int:
        if text.strip():
            print(f"{self.label} {text.strip()}\n", end="", file=self.stream, flush=True)
        return len(text)

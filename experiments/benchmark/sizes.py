"""How time and memory grow with the number of files and of leaves. Each size has a process of its own."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

import hdcaps_tf as hd
from experiments.benchmark.worker import peak_memory
from experiments.sheet import table
from hdcaps_cli import process
from hdcaps_tf import calibration, device
from hdcaps_tf.common import Config

_SIDE, _CLASSES, _SCORED_ROWS = 64, 20, 5000


def measure(files: int, leaves: int) -> Config:
    """Each task at a tenth of its size and at its size."""
    tasks = [
        (_train, files // 10),
        (_train, files),
        (_tree, leaves // 10),
        (_tree, leaves),
        (_refusal, leaves),
    ]
    rows = []
    for task, size in tasks:
        with ProcessPoolExecutor(1, get_context("spawn"), process.start_backend) as pool:
            rows += pool.submit(task, size).result()
    return {"environment": device.describe(), "data": "synthetic", "seed": 0, "rows": rows}


def markdown(result: Config) -> str:
    """One line per step and size."""
    steps = list(dict.fromkeys(row["step"] for row in result["rows"]))
    rows = [
        [row["step"], row["size"], f"{row['seconds']:.2f}", f"{row['peak_memory_gb']:.2f}"]
        for row in sorted(result["rows"], key=lambda row: steps.index(row["step"]))
    ]
    machine = "{cores} core(s) ({processor}), {backend}".format(**result["environment"])
    headers = ["Step", "Size", "Seconds", "Peak memory, GB"]
    return f"Synthetic data, one turn on {machine}.\n\n{table(rows, headers)}"


class _Steps:
    def __init__(self, size: str) -> None:
        self.size = size
        self.rows: list[Config] = []

    def time(self, step: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start, value = time.perf_counter(), function(*arguments, **options)
        seconds = round(time.perf_counter() - start, 3)
        self.rows.append(
            {
                "step": step,
                "size": self.size,
                "seconds": seconds,
                "peak_memory_gb": round(peak_memory() / 1e9, 3),
            }
        )
        return value


def _train(count: int) -> list[Config]:
    rng, steps = (
        np.random.default_rng(0),
        _Steps(f"{count:,} files, {count * _SIDE**2 * 3 / 1e9:.1f} GB decoded"),
    )
    # So small a network that the time and the memory are those of the data's path.
    network = keras.Sequential(
        [keras.Input((_SIDE, _SIDE, 3)), keras.layers.Conv2D(16, 8, 8, activation="relu")]
    )
    with tempfile.TemporaryDirectory() as scratch:
        homes = [Path(scratch, "images", str(leaf % 4), str(leaf)) for leaf in range(_CLASSES)]
        for home in homes:
            home.mkdir(parents=True)
        for i, pixels in enumerate(rng.integers(256, size=(count, 4, 4, 3), dtype="uint8")):
            Image.fromarray(pixels).save(homes[i % _CLASSES] / f"{i}.bmp")
        paths = Path(scratch, "images"), Path(scratch, "model.keras")
        steps.time(
            "Read, train an epoch, save", hd.workflow.train, *paths, epochs=1, backbone=network, verbose=0
        )
    return steps.rows


def _paths(leaves: int) -> list[tuple[str, ...]]:
    return [(f"a{leaf // 100}", f"b{leaf // 10}", f"c{leaf}") for leaf in range(leaves)]


def _tree(leaves: int) -> list[Config]:
    rng, steps = np.random.default_rng(0), _Steps(f"{leaves:,} leaves")
    tree = steps.time("Build the tree", hd.LabelTree.from_paths, _paths(leaves))
    scores, labels = (
        rng.random((_SCORED_ROWS, tree.num_nodes), "float32"),
        rng.integers(leaves, size=_SCORED_ROWS),
    )
    steps.time(f"Decode {_SCORED_ROWS:,} rows", tree.decode, scores)
    steps.time("Report on them", hd.metrics.report, tree, labels, scores)
    question, weights = hd.answers.Question(tree), calibration.default_weights(tree, None)
    steps.time("Give their confidences", lambda: question.table(question.answer(scores, weights)))
    return steps.rows


def _refusal(leaves: int) -> list[Config]:
    def build() -> None:
        try:
            hd.HDCapsNet(hd.LabelTree.from_paths(_paths(leaves)), (4096, 4096, 3))
        except MemoryError:
            return
        raise ValueError("This machine has room for the model, so there is no refusal to measure.")

    steps = _Steps(f"{leaves:,} leaves, 4,096 pixels")
    steps.time("Refuse a model", build)
    return steps.rows

"""Prediction from image files to a table, beside its two parts."""

import tempfile
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np

import hdcaps_tf as hd
from experiments.sheet import table
from hdcaps_tf import device, inference
from hdcaps_tf.common import Config
from hdcaps_tf.data import decoding, files


def measure(path: Path, folder: Path, rounds: int) -> Config:
    """The seconds of each part and of the whole, turn about, after one untimed turn of the model."""
    model, paths = hd.workflow.load(path), files.list_images(folder)
    shape = model.input_shape[1:]

    def decode() -> np.ndarray:
        return np.stack([decoding.decode(file, shape) for file in paths])

    images = decode()
    with tempfile.TemporaryDirectory() as scratch:
        tasks: dict[str, Callable[[], object]] = {
            "decoding": decode,
            "model": lambda: inference.scores(model, images),
            "predict": lambda: hd.workflow.predict(model, folder, Path(scratch, "answers.csv")),
        }
        hd.workflow.predict(model, paths[:500], Path(scratch, "answers.csv"))
        turns = [
            {name: round(timeit.timeit(task, number=1), 2) for name, task in tasks.items()}
            for _ in range(rounds)
        ]
    return {
        "environment": {**device.describe(), "policy": model.policy},
        "model": type(model).__name__,
        "image_shape": shape,
        "files": len(paths),
        "file_types": sorted({file.suffix.lower() for file in paths}),
        "file_side": files.typical_side(paths),
        "turns": turns,
    }


def markdown(results: Sequence[Config]) -> str:
    """One row per measurement, with the median of its turns."""
    rows = []
    for result in results:
        seconds = [median(turn[key] for turn in result["turns"]) for key in ("decoding", "model", "predict")]
        what = f"{result['files']:,} {' '.join(result['file_types'])} of {result['file_side']} pixels"
        cells = [f"{value:.1f}" for value in seconds]
        rows.append(
            [what, str(result["environment"]["cores"]), *cells, f"{seconds[2] / sum(seconds[:2]):.2f}"]
        )
    return table(
        rows, ["Files", "Cores", "Decoding alone, s", "Model alone, s", "`predict`, s", "Ratio to their sum"]
    )

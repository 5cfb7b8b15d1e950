"""Result files: one JSON per run or benchmark."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from experiments.models import HD, LE, PHOTO_DATASETS, Paper
from hdcaps_tf.common import Config, require_known_version
from hdcaps_tf.distribute import Replicas
from hdcaps_tf.files import write_text

FORMAT_VERSION = 1
COMMITTED = Path(__file__).with_name("results")


def write(path: Path, result: Config) -> None:
    """Save a result with the format version and the date. Each row of a list gets one line."""
    if not Replicas.current().is_chief:
        return
    stamped = {
        "format_version": FORMAT_VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        **result,
    }
    entries = (f" {json.dumps(key)}: {_dump(value)}" for key, value in stamped.items())
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def read(path: Path) -> Config:
    """Open a result file."""
    try:
        result = json.loads(path.read_text(encoding="utf-8"))
        version = result["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged or no result file. Delete it, and repeat its command."
        ) from error
    require_known_version(path, version, FORMAT_VERSION)
    return result


def committed(folder: str, **wanted: object) -> list[Config]:
    """The results chosen for publication in one folder of `results/`, that have the `wanted` values."""
    found = map(read, sorted((COMMITTED / folder).glob("*.json")))
    return [result for result in found if wanted.items() <= result.items()]


def runs(dataset: str, paper: Paper = HD, **wanted: object) -> list[Config]:
    """The committed runs of a paper's rows on one data set. The one that saw the most images is first."""
    folder = "le-accuracy" if paper is LE else "table2" if dataset in PHOTO_DATASETS else "table1"
    found = committed(folder, dataset=dataset, **wanted)
    return sorted(found, key=lambda run: -run["train_size"] * run["epochs"])


def longest(dataset: str, recipe: str, model: str = "hd-capsnet") -> Config | None:
    """The committed run of this kind that saw the most images. The paper's recipe must not be squeezed."""
    paper = HD if model in HD.models else LE
    return next(iter(runs(dataset, paper, recipe=recipe, model=model, scale_schedule=recipe == "fast")), None)


def budget(run: Config) -> str:
    """A run's length in a few words, which say so if it was shortened."""
    if run["recipe"] == "fast" or run["epochs"] >= run["recipe_epochs"]:
        return f"{run['epochs']} epochs"
    if run["scale_schedule"]:
        return f"shortened: {run['epochs']} epochs of {run['train_size']:,} images"
    return f"shortened: {run['epochs']} of {run['recipe_epochs']} epochs"


def curve(run: Config, score: str = "fine") -> pd.Series:
    """One of a run's scores on the test set, in percent, by epoch from 1, where the run has it."""
    key = f"test_{score}"
    return pd.Series({epoch: 100 * logs[key] for epoch, logs in enumerate(run["history"], 1) if key in logs})


def _dump(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in value) + "\n ]"
    return json.dumps(value)

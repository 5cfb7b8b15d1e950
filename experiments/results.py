"""Result files: one JSON per run or benchmark."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from hdcaps_tf.common import Config
from hdcaps_tf.files import write_text

FORMAT_VERSION = 1
COMMITTED = Path(__file__).with_name("results")


def write(path: Path, result: Config) -> None:
    """Save a result with the format version and the date. Each row of a list gets one line."""
    stamped = {
        "format_version": FORMAT_VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        **result,
    }
    entries = (f" {json.dumps(key)}: {_dump(value)}" for key, value in stamped.items())
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def read(path: Path) -> Config:
    """Open a result file."""
    result = json.loads(path.read_text(encoding="utf-8"))
    if result["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer hdcaps_tf. Upgrade to read it.")
    return result


def committed(folder: str, **wanted: object) -> list[Config]:
    """The results chosen for publication in one folder of `results/`, that have the `wanted` values."""
    found = map(read, sorted((COMMITTED / folder).glob("*.json")))
    return [result for result in found if wanted.items() <= result.items()]


def longest(dataset: str, recipe: str, model: str = "hd-capsnet") -> Config | None:
    """The committed run of this kind that saw the most images, if there is one."""
    runs = committed("table1", dataset=dataset, recipe=recipe, model=model)
    return max(runs, key=lambda run: run["train_size"] * run["epochs"], default=None)


def curve(run: Config) -> pd.Series:
    """A run's fine accuracy on the test set, in percent, by epoch from 1."""
    return pd.Series({epoch: 100 * logs["test_fine"] for epoch, logs in enumerate(run["history"], start=1)})


def _dump(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in value) + "\n ]"
    return json.dumps(value)

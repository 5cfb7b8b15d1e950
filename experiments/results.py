"""Result files: one JSON per run or benchmark."""

import json
from datetime import UTC, datetime
from pathlib import Path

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


def _dump(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in value) + "\n ]"
    return json.dumps(value)

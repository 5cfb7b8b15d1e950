"""The subcommands of `hdcaps`: a step of `hd.workflow`, and what to print about it."""

import sys
from pathlib import Path
from typing import Any

import keras
from tabulate import tabulate

import hdcaps_tf as hd
import lecaps_tf  # noqa: F401  Registers its models, so that their files open.
from hdcaps_cli import process
from hdcaps_cli.progress import Progress

_FILES_TO_NAME = 10


def train(output: Path, **options: Any) -> None:
    if options.get("backbone", "").endswith(".keras"):
        options["backbone"] = keras.saving.load_model(options["backbone"], compile=False)
    progress = Progress(options.get("epochs", hd.recipes.FastRecipe.epochs), 0, ["val_exact_match"])
    hd.workflow.train(output=output, callbacks=[progress], verbose=0, say=print, **options)
    print(f"Written to {output}")


def predict(output: Path, **options: Any) -> None:
    table = hd.workflow.predict(output=output, **options)
    print(f"{table.index.nunique():,} image(s) written to {output}")
    if "error" in table:
        faults = table.dropna(subset="error")
        named = [f"  {row.file}: {row.error}" for row in faults[:_FILES_TO_NAME].itertuples()]
        sys.exit(
            "\n".join([f"hdcaps predict: {len(faults):,} could not be read; see the error column.", *named])
        )


def evaluate(**options: Any) -> None:
    summary = hd.workflow.evaluate(**options)
    rows = [
        [name, *(f"{level[key]:.1%}" for key in ("accuracy", "calibration_error", "answered"))]
        for name, level in summary["levels"].items()
    ]
    threshold, answered, right = (summary[key] for key in ("min_confidence", "answered", "answers_right"))
    print(
        tabulate(
            rows,
            ["Level", "Accuracy", "Calibration error", f"Answered at {threshold}"],
            disable_numparse=True,
        )
    )
    print(f"\nExact match on {summary['images']:,} images: {summary['exact_match']:.1%}")
    if right is not None:
        print(f"At a confidence of {threshold}: {answered:.1%} answered, and {right:.1%} of those right")
    if "report" in options:
        print(f"Written to {options['report'] / 'report.html'}")


def export(output: Path, **options: Any) -> None:
    with process.native_errors_muted():
        hd.workflow.export(output=output, **options)
    print(f"Written to {output}")

"""Figures 7 and 8 of the LE-CapsNet paper: each model's speed in training and prediction, against CapsNet's.

Every model takes the library's tuned path, turn about. Run it on an idle machine.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.le_timing", description=__doc__)
    options.add_rounds(parser)
    chosen = options.parse_shapes(parser, Path("outputs", "le-timing"), argv)
    with process.reporting_errors("le_timing"):
        chosen.output.mkdir(parents=True, exist_ok=True)
        process.start_backend()
        from experiments import charts, results
        from experiments.benchmark import rivals

        for dataset in chosen.dataset:
            result, stem = rivals.measure(dataset, chosen.models, chosen.rounds), f"le_timing_{dataset}"
            results.write(chosen.output / f"{stem}.json", result)
            sheet = rivals.sheet(result)
            sheet.publish(chosen.output / stem)
            charts.save(charts.timing(sheet.data), chosen.output / f"{stem}.png")


if __name__ == "__main__":
    main()

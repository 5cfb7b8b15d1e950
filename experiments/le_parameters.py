"""Table 3 of the LE-CapsNet paper: counted beside published parameters. It needs no images."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from experiments.models import LE
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.le_parameters", description=__doc__)
    chosen = options.parse_shapes(parser, Path("outputs", "parameters"), argv)
    with process.reporting_errors("le_parameters"):
        process.start_backend()
        from experiments import tables

        for dataset in chosen.dataset:
            tables.parameters(dataset, chosen.models, LE).publish(chosen.output / f"le_parameters_{dataset}")


if __name__ == "__main__":
    main()

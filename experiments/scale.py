"""Measure time and peak memory on many files, on large trees, and on a model that cannot fit.

The images, labels and scores are synthetic, so nothing here is an accuracy.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.scale", description=__doc__)
    for name, default in (("files", 600_000), ("leaves", 10_000)):
        text = "the larger of two sizes, a factor of ten apart; default: %(default)s"
        parser.add_argument(f"--{name}", type=options.count, default=default, metavar="N", help=text)
    options.add_output(parser, Path("outputs", "scale"))
    chosen = parser.parse_args(argv)
    with process.reporting_errors("scale"):
        process.start_backend()
        from experiments import results
        from experiments.benchmark import sizes

        result = sizes.measure(chosen.files, chosen.leaves)
        results.write(chosen.output / "scale.json", result)
        print(sizes.markdown(result))


if __name__ == "__main__":
    main()

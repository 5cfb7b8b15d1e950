"""Time `hdcaps predict` on many files against decoding alone plus the model alone, start-up aside.

Run it on an idle machine.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.predict_timing", description=__doc__)
    parser.add_argument("model", type=Path, help="a .keras file")
    parser.add_argument("images", type=Path, help="a folder of images that fit in memory once resized")
    options.add_rounds(parser)
    options.add_output(parser, Path("outputs", "predict-timing"))
    chosen = parser.parse_args(argv)
    with process.reporting_errors("predict_timing"):
        process.start_backend()
        from experiments import results
        from experiments.benchmark import files

        result = files.measure(chosen.model, chosen.images, chosen.rounds)
        results.write(chosen.output / f"{chosen.images.name}.json", result)
        print(files.markdown([result]))


if __name__ == "__main__":
    main()

"""Draw the figures from the committed results, with the authors' curves beside ours."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.figures", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("outputs", "figures"), metavar="DIR", help="default: %(default)s"
    )
    path = parser.parse_args(argv).output / "accuracy.png"
    with process.reporting_errors("figures"):
        process.start_backend()
        from experiments import charts
        from hdcaps_tf.files import replacing

        with replacing(path) as temporary:
            charts.accuracy().savefig(temporary, dpi=110)
        print(f"Written to {path}")


if __name__ == "__main__":
    main()

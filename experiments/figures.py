"""Draw the figures from the committed results, with the authors' curves beside ours."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options, process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.figures", description=__doc__)
    options.add_output(parser, Path("outputs", "figures"))
    output = parser.parse_args(argv).output
    with process.reporting_errors("figures"):
        process.start_backend()
        from experiments import charts, results
        from experiments.benchmark import rivals

        charts.save(charts.accuracy(), output / "accuracy.png")
        for result in results.committed("le-timing"):
            charts.save(
                charts.timing(rivals.sheet(result).data), output / f"le_timing_{result['dataset']}.png"
            )


if __name__ == "__main__":
    main()

"""Draw the charts of both papers from the committed results, with the authors' curves beside ours."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.figures", description=__doc__)
    options.add_output(parser, Path("outputs", "figures"))
    output = parser.parse_args(argv).output
    with process.reporting_errors("figures"):
        process.start_backend()
        from experiments import charts, results
        from experiments.benchmark import rivals

        for chart in (charts.accuracy, charts.rivals, charts.ablations):
            charts.save(chart(), output / f"{chart.__name__}.png")
        for result in results.committed("le-timing"):
            machine = "gpu" if result["environment"]["accelerators"] else "cpu"
            path = output / f"le_timing_{result['dataset']}_{machine}.png"
            charts.save(charts.timing(rivals.sheet(result).data), path)


if __name__ == "__main__":
    main()

"""Time `fit` and `predict` with our default settings against plain Keras, turn about.

Run it on an idle machine. All shapes take up to a quarter of an hour on two cores.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from experiments.benchmark.cases import CASES
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "--cases",
        type=options.names("case", CASES),
        metavar="A,B",
        help=f"from {', '.join(CASES)}; default: all",
    )
    add(
        "--rounds",
        type=options.count,
        metavar="N",
        help="turns per timing, of which the median counts; default: 3",
    )
    add("--quick", action="store_true", help="one round at the fmnist shape")
    add("--output", type=Path, metavar="DIR", help="default: outputs/benchmark, or outputs/benchmark-quick")
    chosen = parser.parse_args(argv)
    cases, rounds, folder = (
        (["fmnist"], 1, "benchmark-quick") if chosen.quick else (list(CASES), 3, "benchmark")
    )
    output = chosen.output or Path("outputs", folder)
    with process.reporting_errors("benchmark"):
        output.mkdir(parents=True, exist_ok=True)
        # Both models run as they would in a user's own program.
        process.start_backend(onednn=False)
        from experiments import results
        from experiments.benchmark import compare

        result = compare.measure(chosen.cases or cases, chosen.rounds or rounds)
        results.write(output / "benchmark.json", result)
        print(f"\n{compare.markdown(result)}\nWritten to {output / 'benchmark.json'}")


if __name__ == "__main__":
    main()

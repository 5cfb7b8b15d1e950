"""Table 1 of the HD-CapsNet paper: measured beside published scores on Fashion-MNIST and CIFAR.

Repeat a command to resume it.
"""

from collections.abc import Sequence

from experiments import options
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    chosen = options.parse("table1", __doc__, options.TABLE1_DATASETS, argv)
    with process.reporting_errors("table1", process.RESUME):
        process.start_backend(strategy=chosen.strategy)
        from experiments import tables

        tables.make("table1", chosen)


if __name__ == "__main__":
    main()

"""Table 2 of the LE-CapsNet paper: measured beside published accuracies.

Repeat a command to resume it.
"""

from collections.abc import Sequence

from experiments import options
from experiments.models import LE
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    chosen = options.parse("le_accuracy", __doc__, ["fmnist", "cifar10", "svhn", "mnist"], argv, LE)
    with process.reporting_errors("le_accuracy", process.RESUME):
        process.start_backend(strategy=chosen.strategy)
        from experiments import tables

        tables.make("le_accuracy", chosen, LE)


if __name__ == "__main__":
    main()

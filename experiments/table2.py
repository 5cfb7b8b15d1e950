"""Table 2 of the HD-CapsNet paper: measured beside published scores on Marine-Tree, CUB and Stanford Cars.

Repeat a command to resume it. With `--quick` it takes whichever photos are present.
"""

from collections.abc import Sequence

from experiments import options
from experiments.models import PHOTO_DATASETS
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    chosen = options.parse("table2", __doc__, PHOTO_DATASETS, argv)
    with process.reporting_errors("table2", process.RESUME):
        process.start_backend(strategy=chosen.strategy)
        from experiments import tables

        tables.make("table2", chosen)


if __name__ == "__main__":
    main()

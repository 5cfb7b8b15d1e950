"""The LE-CapsNet paper's test of robustness: train on moved digits, then test on warped ones.

Training stops when held-out moved digits reach 99.23%, or at `--epochs`. `--dataset warped-mnist` tests on
digits warped here from MNIST's test set, which needs no affNIST file and is not comparable with it.
"""

from collections.abc import Sequence
from dataclasses import replace

from experiments import options
from experiments.models import LE
from hdcaps_cli import process

_PAPER = replace(
    LE,
    models={
        name: replace(model, in_paper=name in ("capsnet", "le-capsnet"))
        for name, model in LE.models.items()
        if not model.searched
    },
)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    chosen = options.parse("le_affnist", __doc__, ["affnist", "warped-mnist"], argv, _PAPER)
    with process.reporting_errors("le_affnist", process.RESUME):
        process.start_backend(strategy=chosen.strategy)
        from experiments import robustness, tables

        sheet = (
            tables.parameters("affnist", chosen.models, _PAPER)
            if chosen.params_only
            else robustness.sheet(robustness.measure(chosen, _PAPER))
        )
        sheet.publish(chosen.output / f"le_affnist_{chosen.dataset}")


if __name__ == "__main__":
    main()

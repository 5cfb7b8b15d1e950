"""Compare settings of the fast recipe on a slice of the training data. The test set is not scored."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from experiments import options, process
from experiments.models import MODELS


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.tune", description=__doc__)
    add = parser.add_argument
    add("trials", nargs="*", type=_trial, metavar="NAME=VALUE,...", help="changes to try; 'default' for none")
    add("--dataset", default="cifar10", help="default: %(default)s")
    add("--model", choices=list(MODELS), default="hd-capsnet", help="default: %(default)s")
    add("--epochs", type=options.count, default=3, metavar="N", help="default: %(default)s")
    add("--train-size", type=options.count, metavar="N", help="default: all but the validation slice")
    add("--validation-size", type=options.count, default=5000, metavar="N", help="default: %(default)s")
    add("--data-dir", type=Path, metavar="DIR", help="a folder with the data set's official files")
    add("--output", type=Path, default=Path("outputs", "tune"), metavar="DIR", help="default: %(default)s")
    chosen = parser.parse_args(argv)
    with process.reporting_errors("tune", "Repeat the command to resume."):
        process.start_backend()
        _run(chosen)


def _run(chosen: argparse.Namespace) -> None:
    import hdcaps_tf as hd
    from experiments import runner, tables
    from hdcaps_tf.common import look_up

    defaults = asdict(hd.recipes.FastRecipe())
    for name in (name for trial in chosen.trials for name in trial):
        look_up("setting", name, {key: v for key, v in defaults.items() if isinstance(v, int | float)})
    data = hd.datasets.load(chosen.dataset, chosen.data_dir)
    validation, rest = data.train.partition(chosen.validation_size)
    data = replace(data, train=rest.subset(chosen.train_size), test=validation)
    runs = [
        runner.Run(
            chosen.dataset, data, chosen.model, "fast", chosen.epochs, changes=trial, scored_on="validation"
        )
        for trial in chosen.trials or [{}]
    ]
    print(f"\n{tables.trials(runner.run_all(runs, chosen.output))}")


def _trial(text: str) -> dict[str, Any]:
    pairs = [] if text == "default" else [item.partition("=") for item in text.split(",")]
    try:
        return {name.strip(): int(value) if value.isdecimal() else float(value) for name, _, value in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected NAME=NUMBER, such as momentum=0.8, not {text!r}"
        ) from None


if __name__ == "__main__":
    main()

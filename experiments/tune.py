"""Compare settings of the fast recipe on a slice of the training data. The test set is not scored."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from experiments import options
from experiments.models import HD, LE
from hdcaps_cli import process

_PAPERS = {name: paper for paper in (LE, HD) for name in paper.models}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.tune", description=__doc__)
    add = parser.add_argument
    add("trials", nargs="*", type=_trial, metavar="NAME=VALUE,...", help="changes to try; 'default' for none")
    add("--dataset", default="cifar10", help="default: %(default)s")
    add("--model", choices=sorted(_PAPERS), default="hd-capsnet", help="default: %(default)s")
    add("--epochs", type=options.count, default=3, metavar="N", help="default: %(default)s")
    add("--train-size", type=options.count, metavar="N", help="default: all but the validation slice")
    add("--validation-size", type=options.count, default=5000, metavar="N", help="default: %(default)s")
    options.add_folders(parser, Path("outputs", "tune"))
    chosen = parser.parse_args(argv)
    with process.reporting_errors("tune", process.RESUME):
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
    paper = _PAPERS[chosen.model]
    data = (data.flat() if paper.flat else data).holding_out(chosen.validation_size).subset(chosen.train_size)
    model = paper.models[chosen.model]
    runs = [
        runner.Run(chosen.dataset, data, model, "fast", chosen.epochs, changes=trial, scored_on="validation")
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

"""The flags that the table commands share."""

import argparse
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from experiments.models import MODELS, RECIPES

QUICK_TRAIN_SIZE, QUICK_TEST_SIZE, QUICK_EPOCHS = 5000, 1000, 3


def parse(
    program: str, description: str, datasets: Sequence[str], argv: Sequence[str] | None
) -> argparse.Namespace:
    """Read a table command's arguments."""
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{program}", description=description)
    add = parser.add_argument
    add("--dataset", choices=datasets, default=datasets[0], help="default: %(default)s")
    add(
        "--models",
        type=names("model", MODELS),
        metavar="A,B",
        help=f"from {', '.join(MODELS)}; default: the paper's rows",
    )
    add("--recipe", choices=RECIPES, default="paper", help="default: %(default)s")
    add(
        "--epochs",
        type=count,
        metavar="N",
        help="train this long; under the paper's recipe a larger N extends the run later",
    )
    add(
        "--scale-schedule",
        action="store_true",
        help="squeeze the schedules into --epochs; cannot be extended",
    )
    add("--train-size", type=count, metavar="N", help="train on N images, with the classes in proportion")
    add(
        "--seeds",
        type=count,
        default=1,
        metavar="N",
        help="repeat with seeds 0 to N-1; gives mean and deviation",
    )
    add(
        "--quick",
        action="store_true",
        help=f"{QUICK_EPOCHS} epochs on {QUICK_TRAIN_SIZE} images, tested on {QUICK_TEST_SIZE}; "
        "Fashion-MNIST then needs no download",
    )
    add("--params-only", action="store_true", help="count the parameters; needs no images")
    add("--data-dir", type=Path, metavar="DIR", help="a folder with the data set's official files")
    add("--output", type=Path, metavar="DIR", help="default: a folder in outputs/, named for recipe and size")
    options = parser.parse_args(argv)
    suited = [name for name, model in MODELS.items() if options.recipe in model.recipes]
    options.models = options.models or [name for name in suited if MODELS[name].in_paper]
    if unsuited := [name for name in options.models if name not in suited]:
        parser.error(f"the {options.recipe} recipe has no row {unsuited[0]}; choose from {', '.join(suited)}")
    options.output = options.output or _default_output(options)
    if options.quick:
        options.epochs = options.epochs or QUICK_EPOCHS
        options.train_size = options.train_size or QUICK_TRAIN_SIZE
    return options


def count(text: str) -> int:
    """An argument that is a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def names(kind: str, choices: Collection[str]) -> Callable[[str], list[str]]:
    """An argument that is some of `choices`, separated by commas."""

    def parse_names(text: str) -> list[str]:
        chosen = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
        for name in chosen:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")
        return chosen

    return parse_names


def _default_output(options: argparse.Namespace) -> Path:
    if options.params_only:
        return Path("outputs", "parameters")
    sizes = ["quick"] * options.quick + [str(options.train_size)] * bool(options.train_size)
    return Path(
        "outputs", "-".join([options.recipe, *(sizes or ["full"]), *["scaled"] * options.scale_schedule])
    )

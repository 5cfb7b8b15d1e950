"""The flags that the table commands share."""

import argparse
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from experiments.models import HD, LE, RECIPES, Paper
from hdcaps_cli.options import count
from hdcaps_cli.process import STRATEGIES

TABLE1_DATASETS = ("fmnist", "cifar10", "cifar100")
SIDE_BY_SIDE = "side-by-side"
QUICK_TRAIN_SIZE, QUICK_TEST_SIZE, QUICK_EPOCHS = 5000, 1000, 3


def parse(
    program: str, description: str, datasets: Sequence[str], argv: Sequence[str] | None, paper: Paper = HD
) -> argparse.Namespace:
    """Read a table command's arguments."""
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{program}", description=description)
    add = parser.add_argument
    add("--dataset", choices=datasets, default=datasets[0], help="default: %(default)s")
    add_models(parser, paper)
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
        help=f"{QUICK_EPOCHS} epochs on {QUICK_TRAIN_SIZE} images, tested on {QUICK_TEST_SIZE}"
        + "; Fashion-MNIST then needs no download" * ("fmnist" in datasets),
    )
    for name, values in dict(model.searched for model in paper.models.values() if model.searched).items():
        add(
            f"--{name}",
            type=float,
            choices=values,
            help=f"for the row with {name}; default: the best on a tenth of the training images",
        )
    add(
        "--strategy",
        choices=(*STRATEGIES, SIDE_BY_SIDE),
        help="share each batch among all GPUs or the machines in TF_CONFIG; or give each GPU a row",
    )
    add("--params-only", action="store_true", help="count the parameters; needs no images")
    add_folders(parser, None)
    options = parser.parse_args(argv)
    options.output = options.output or _default_output(options)
    if options.quick:
        options.epochs = options.epochs or QUICK_EPOCHS
        options.train_size = options.train_size or QUICK_TRAIN_SIZE
    return options


def add_models(parser: argparse.ArgumentParser, paper: Paper) -> None:
    """Add `--models`."""
    parser.add_argument(
        "--models",
        type=names("model", paper.models),
        default=[name for name, model in paper.models.items() if model.in_paper],
        metavar="A,B",
        help=f"from {', '.join(paper.models)}; default: the paper's rows",
    )


def parse_shapes(
    parser: argparse.ArgumentParser, output: Path, argv: Sequence[str] | None
) -> argparse.Namespace:
    """Add and read the flags of a command that runs LE-CapsNet and its rivals at the shapes of data sets."""
    datasets = ["cifar10", "fmnist"]
    parser.add_argument(
        "--dataset",
        type=names("data set", datasets),
        default=datasets,
        metavar="A,B",
        help="from cifar10, fmnist; default: both",
    )
    add_models(parser, LE)
    parser.add_argument(
        "--quick", action="store_true", help="by default only CapsNet and LE-CapsNet, at fmnist"
    )
    add_output(parser, output)
    if parser.parse_args(argv).quick:
        quick = output.with_name(f"{output.name}-quick")
        parser.set_defaults(dataset=["fmnist"], models=["capsnet", "le-capsnet"], rounds=1, output=quick)
    return parser.parse_args(argv)


def add_rounds(parser: argparse.ArgumentParser) -> None:
    """Add `--rounds`."""
    parser.add_argument(
        "--rounds",
        type=count,
        default=3,
        metavar="N",
        help="turns per timing, of which the median counts; default: 3",
    )


def add_folders(parser: argparse.ArgumentParser, output: Path | None) -> None:
    """Add `--data-dir` and `--output`."""
    parser.add_argument(
        "--data-dir", type=Path, metavar="DIR", help="a folder with the data set's official files"
    )
    add_output(parser, output)


def add_output(parser: argparse.ArgumentParser, output: Path | None) -> None:
    """Add `--output` with its default."""
    default = output or "a folder in outputs/, named for recipe and size"
    parser.add_argument("--output", type=Path, default=output, metavar="DIR", help=f"default: {default}")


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

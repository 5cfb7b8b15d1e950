"""The arguments of `hdcaps`. Each has the name that it has in `hd.workflow`, where the defaults are."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hdcaps_cli.process import STRATEGIES


def parser() -> argparse.ArgumentParser:
    """The parser of all subcommands."""
    top = argparse.ArgumentParser(prog="hdcaps", description="Classify your own images down a label tree.")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> Callable[..., Any]:
        add = commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        ).add_argument
        if name != "train":
            add("model", type=Path, help="a .keras file")
        if name in ("train", "evaluate"):
            add(
                "source", type=Path, metavar="FOLDER_OR_TABLE", help="nested folders, or a CSV or Excel table"
            )
            add(
                "--levels",
                type=lambda text: text.split(","),
                metavar="A,B",
                help="the levels' names, or a table's columns",
            )
            add("--skip-unreadable", action="store_true", help="leave out missing and damaged files")
        return add

    add = command("train", "Train a model on labelled images. Repeat the command to resume it.")
    add("--output", type=Path, required=True, metavar="FILE", help="the .keras file to write")
    add("--epochs", type=count, metavar="N", help="default: 10")
    add("--image-size", type=count, metavar="N", help="default: 32 to 64 pixels, or 128 with a backbone")
    add(
        "--backbone",
        metavar="NAME",
        help="a keras-hub preset, such as hf://timm/resnet18.a1_in1k, or a .keras file",
    )
    add(
        "--freeze",
        action=argparse.BooleanOptionalAction,
        help="leave the backbone's weights as they are; default: with under 1,000 images",
    )
    add("--head", choices=("capsules", "softmax"), help="default: capsules")
    add("--mirror", action="store_true", help="also train on mirror images; not for text or handed parts")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--strategy", choices=STRATEGIES, help="train on all GPUs, or on the machines in TF_CONFIG")

    add = command("predict", "Write each image's path and confidences to a table.")
    add("images", type=Path, nargs="+", metavar="IMAGES", help="image files, folders or tables of them")
    add("--output", type=Path, required=True, metavar="FILE", help="the .csv file to write")
    add("--min-confidence", type=share, metavar="P", help="answer only as deep as this sure; default: 0")
    add("--top-k", type=count, metavar="N", help="give the N likeliest paths")
    add("--within", metavar="A/B", help="a path that every image is known to lie under")

    add = command("evaluate", "Score a model on labelled images, and write a report.")
    add("--report", type=Path, metavar="DIR", help="the folder for report.html")
    add("--min-confidence", type=share, metavar="P", help="the threshold to report on; default: 0.9")

    add = command("export", "Write a model for another runtime.")
    add("--format", choices=("savedmodel", "litert", "onnx"), required=True)
    add("--output", type=Path, required=True, metavar="PATH", help="a file; for savedmodel, a folder")
    add("--confidences", action="store_true", help="give calibrated probabilities and not scores")
    return top


def count(text: str) -> int:
    """An argument that is a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def share(text: str) -> float:
    """An argument that is a number from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, such as 0.9, not {text!r}")
    return float(text)

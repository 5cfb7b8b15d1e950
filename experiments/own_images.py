"""Run the steps of `hdcaps` on CIFAR-100 as a folder of images, or on whichever CUB photos are present.

Each head is trained on the same backbone and scored on the test images. Repeat a command to resume it.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from hdcaps_cli import process
from hdcaps_cli.options import count


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.own_images", description=__doc__)
    add = parser.add_argument
    add("--dataset", choices=("cifar100", "cub"), default="cifar100", help="default: %(default)s")
    heads = ["capsules", "softmax"]
    add("--heads", type=options.names("head", heads), default=heads, metavar="A,B", help="default: both")
    add("--backbone", default="hf://timm/resnet18.a1_in1k", metavar="NAME", help="default: %(default)s")
    add("--freeze", action="store_true", help="train only the heads")
    add("--epochs", type=count, default=10, metavar="N", help="default: %(default)s")
    add("--image-size", type=count, default=128, metavar="N", help="default: %(default)s")
    options.add_folders(parser, Path("outputs", "own-images"))
    chosen = vars(parser.parse_args(argv))
    with process.reporting_errors("own_images", process.RESUME):
        process.start_backend()
        from experiments import workflow

        workflow.measure(**chosen)


if __name__ == "__main__":
    main()

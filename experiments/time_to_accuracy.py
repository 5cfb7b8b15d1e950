"""How much sooner the fast recipe reaches the paper's accuracy than the paper's recipe in plain Keras.

It times an epoch of each, turn about, so run it on an idle machine. The epochs that each needs come from
the authors' log and from the committed runs.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments import options
from hdcaps_cli import process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m experiments.time_to_accuracy", description=__doc__)
    add = parser.add_argument
    add("--dataset", choices=options.TABLE1_DATASETS, default="cifar10", help="default: %(default)s")
    add("--steps", type=options.count, default=8, metavar="N", help="fast steps a turn; default: %(default)s")
    options.add_rounds(parser)
    options.add_folders(parser, Path("outputs", "time-to-accuracy"))
    chosen = parser.parse_args(argv)
    with process.reporting_errors("time_to_accuracy"):
        chosen.output.mkdir(parents=True, exist_ok=True)
        process.start_backend()
        import hdcaps_tf as hd
        from experiments import results
        from experiments.benchmark import epochs

        data = hd.datasets.load(chosen.dataset, chosen.data_dir)
        result = {"dataset": chosen.dataset, **epochs.measure(data, chosen.steps, chosen.rounds)}
        path = chosen.output / f"{chosen.dataset}.json"
        results.write(path, result)
        print(f"{epochs.markdown([result])}\n\nWritten to {path}")


if __name__ == "__main__":
    main()

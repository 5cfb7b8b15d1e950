"""Rewrite the generated tables of the README and the docs from the committed results: `make docs`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

import hdcaps_tf as hd
from experiments import published, results, tables
from experiments.benchmark import compare
from experiments.benchmark.cases import CASES
from experiments.models import MODELS
from hdcaps_tf.files import write_text

BLOCK = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def fill(text: str) -> str:
    """Replace what stands between each `<!-- generated: name arguments -->` and `<!-- end -->`."""

    def block(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- generated: {match[1]} -->\n{_BLOCKS[name](*arguments).strip()}\n<!-- end -->"

    return BLOCK.sub(block, text)


def _table1(dataset: str, recipe: str, epochs: str) -> str:
    runs = results.committed("table1", dataset=dataset, recipe=recipe, epochs=int(epochs))
    runs.sort(key=lambda run: list(MODELS).index(run["model"]))
    return tables.from_results(runs).markdown()


def _curves(*spans: str) -> str:
    """Our mean fine accuracy beside the authors', for spans such as `fmnist:16-20`."""
    rows = []
    for span in spans:
        dataset, first, last = re.split("[:-]", span)
        curves = (results.curve(results.longest(dataset, "paper") or {}), published.curve(dataset))
        ours, theirs = (curve.loc[list(range(int(first), int(last) + 1))].mean() for curve in curves)
        epochs = f"{first} to {last}"
        rows.append(
            [hd.datasets.info(dataset).title, epochs, f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}"]
        )
    return _table(rows, ["Data set", "Epochs", "Ours", "The authors' log (published)", "Difference"])


def _speedups() -> str:
    shapes = {"fmnist": "Fashion-MNIST", "cifar100": "CIFAR-100", "cub": "CUB"}
    rows = []
    for result in results.committed("benchmark"):
        ours = [row for row in result["rows"] if (row["contender"], row["source"]) == ("default", "arrays")]
        ratios = {(row["case"], row["task"]): f"{row['ratio']:.1f}x" for row in ours}
        setting = f"{ours[0]['dtype']}, oneDNN {'on' if result['environment']['onednn'] else 'off'}"
        rows.append([setting, *(f"{ratios[case, 'fit']} / {ratios[case, 'predict']}" for case in shapes)])
    return _table(rows, ["`fit` / `predict`", *(f"{title} shape" for title in shapes.values())])


def _benchmark(name: str) -> str:
    result = results.read(results.COMMITTED / "benchmark" / f"{name}.json")
    machine = "{cores} cores ({processor}), {backend}, Keras {keras}".format(**result["environment"])
    return f"Measured on {machine}, with `--rounds {result['rounds']}`.\n\n{compare.markdown(result)}"


def _shapes() -> str:
    rows = [
        [name, "x".join(map(str, case.image_shape)), "/".join(map(str, case.level_sizes)), case.batch_size]
        for name, case in CASES.items()
    ]
    return _table(rows, ["Shape", "Image", "Classes", "Batch"])


def _table(rows: list[list], headers: list[str]) -> str:
    return tabulate(rows, headers, "pipe", disable_numparse=True)


_BLOCKS: dict[str, Callable[..., str]] = {
    "table1": _table1,
    "curves": _curves,
    "speedups": _speedups,
    "benchmark": _benchmark,
    "shapes": _shapes,
}

if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        write_text(page, fill(page.read_text(encoding="utf-8")))

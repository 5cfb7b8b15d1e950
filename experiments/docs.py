"""Rewrite the generated tables of the README and the docs from the committed results: `make docs`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

import hdcaps_tf as hd
from experiments import published, results, tables
from experiments.benchmark import compare, epochs
from experiments.benchmark.cases import CASES
from experiments.models import LE, MODELS
from experiments.options import TABLE1_DATASETS
from hdcaps_tf.files import write_text

BLOCK = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def fill(text: str) -> str:
    """Replace what stands between each `<!-- generated: name arguments -->` and `<!-- end -->`."""

    def block(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- generated: {match[1]} -->\n{_BLOCKS[name](*arguments).strip()}\n<!-- end -->"

    return BLOCK.sub(block, text)


def _table1(dataset: str, recipe: str, length: str) -> str:
    runs = results.committed("table1", dataset=dataset, recipe=recipe, epochs=int(length))
    runs.sort(key=lambda run: list(MODELS).index(run["model"]))
    return tables.from_results(runs).markdown()


def _curves(*spans: str) -> str:
    """Our mean fine accuracy beside the authors', for spans such as `fmnist:16-20`."""
    rows = []
    for span in spans:
        dataset, first, last = re.split("[:-]", span)
        curves = (results.curve(results.longest(dataset, "paper") or {}), published.curve(dataset))
        ours, theirs = (curve.loc[list(range(int(first), int(last) + 1))].mean() for curve in curves)
        rows.append(
            [
                hd.datasets.info(dataset).title,
                f"{first} to {last}",
                f"{ours:.2f}",
                f"{theirs:.2f}",
                f"{ours - theirs:+.2f}",
            ]
        )
    return _table(rows, ["Data set", "Epochs", "Ours", "The authors' log (published)", "Difference"])


def _headline() -> str:
    """The longest run of the fast recipe on each data set, beside the paper's row."""
    rows = []
    for dataset in TABLE1_DATASETS:
        if run := results.longest(dataset, "fast"):
            ours = [
                f"{100 * run['scores'][key]:.2f}" for key in ("fine", "exact_match", "best_path_exact_match")
            ]
            fine, exact = (f"{published.score(dataset, key):.2f}" for key in ("fine", "exact_match"))
            length = f"{run['epochs']} / {len(published.curve(dataset))}"
            rows.append(
                [
                    hd.datasets.info(dataset).title,
                    length,
                    f"{ours[0]} / {fine}",
                    f"{ours[1]} / {exact}",
                    ours[2],
                ]
            )
    return _table(rows, ["Ours / published", "Epochs", "Fine accuracy", "Exact match", "Ours by best path"])


def _le_parameters() -> str:
    names = [name for name, model in LE.models.items() if not model.searched]
    counts = [tables.parameters(dataset, names, LE).data for dataset in ("fmnist", "cifar10")]
    cells = [
        [f"{row.trainable_params:,} ({row.published_params_millions} M)" for row in table.itertuples()]
        for table in counts
    ]
    rows = [list(row) for row in zip(counts[0]["model"], *cells, strict=True)]
    return _table(rows, ["Trainable parameters (published)", "28x28x1", "32x32x3"])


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
    "headline": _headline,
    "time-to-accuracy": lambda: epochs.markdown(results.committed("time-to-accuracy")),
    "le-parameters": _le_parameters,
    "speedups": _speedups,
    "benchmark": _benchmark,
    "shapes": _shapes,
}

if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        write_text(page, fill(page.read_text(encoding="utf-8")))

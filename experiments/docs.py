"""Rewrite the generated tables of the README and the docs from the committed results: `make docs`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean

from tabulate import tabulate

import hdcaps_tf as hd
from experiments import published, results, tables
from experiments.benchmark import compare, epochs, rivals
from experiments.benchmark.cases import CASES
from experiments.models import LE, MODELS, Model
from experiments.options import TABLE1_DATASETS
from experiments.sheet import number
from hdcaps_tf.files import write_text

BLOCK = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)
_SHAPE_TITLES = {
    "fmnist": "Fashion-MNIST shape",
    "cifar100": "CIFAR-100 shape",
    "cub": "CUB shape",
    "le-28": "LE-CapsNet, 28 pixels",
    "le-32": "LE-CapsNet, 32 pixels",
}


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


def _le_accuracy(recipe: str) -> str:
    """Table 2 of the LE-CapsNet paper: each committed row of a recipe, beside the published one."""
    runs, printed = results.committed("le-accuracy", recipe=recipe), published.table(LE)["fine"].dropna()
    titles = {name: hd.datasets.info(name).title for name in ("fmnist", "cifar10", "svhn")}
    groups = {name: [run for run in runs if run["dataset"] == name] for name in titles}

    def cell(model: Model, dataset: str) -> str:
        scores = [100 * run["scores"]["fine"] for run in groups[dataset] if run["model"] == model.name]
        theirs = number(printed.get((titles[dataset], model.title))) or "none"
        return f"{number(mean(scores)) if scores else 'not measured'} ({theirs})"

    models = [model for model in LE.models.values() if any(run["model"] == model.name for run in runs)]
    rows = [[model.title, *(cell(model, dataset) for dataset in titles)] for model in models]
    budgets = [
        f"- {titles[name]}: measured {tables.describe(group, group[0]['test_size'])}"
        for name, group in groups.items()
        if group
    ]
    return "\n".join([_table(rows, ["Test accuracy, % (published)", *titles.values()]), "", *budgets])


def _le_dropout() -> str:
    rows: dict[str, dict[str, str]] = {}
    for run in results.committed("le-dropout"):
        title = hd.datasets.info(run["dataset"]).title
        row = rows.setdefault(title, {"Validation accuracy, %": title})
        row[f"Rate {run['arguments']['dropout']}"] = number(100 * run["scores"]["fine"])
    return _table(list(rows.values()), "keys")


def _le_timing() -> str:
    return "\n".join(rivals.sheet(result).markdown() for result in results.committed("le-timing"))


def _le_parameters() -> str:
    names = [name for name, model in LE.models.items() if not model.searched]
    counts = [tables.parameters(dataset, names, LE).data for dataset in ("fmnist", "cifar10")]
    cells = [
        [f"{row.trainable_params:,} ({row.published_params_millions} M)" for row in table.itertuples()]
        for table in counts
    ]
    rows = [list(row) for row in zip(counts[0]["model"], *cells, strict=True)]
    return _table(rows, ["Trainable parameters (published)", "28x28x1", "32x32x3"])


def _speedups(*cases: str) -> str:
    """The ratios to plain Keras, from each committed benchmark that has these shapes."""
    rows = []
    for result in results.committed("benchmark"):
        ours = [row for row in result["rows"] if (row["contender"], row["source"]) == ("default", "arrays")]
        ratios = {(row["case"], row["task"]): f"{row['ratio']:.1f}x" for row in ours}
        if all((case, "fit") in ratios for case in cases):
            setting = f"{ours[0]['dtype']}, oneDNN {'on' if result['environment']['onednn'] else 'off'}"
            rows.append([setting, *(f"{ratios[case, 'fit']} / {ratios[case, 'predict']}" for case in cases)])
    return _table(rows, ["`fit` / `predict`", *(_SHAPE_TITLES[case] for case in cases)])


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


def _table(rows: list, headers: list[str] | str) -> str:
    return tabulate(rows, headers, "pipe", disable_numparse=True)


_BLOCKS: dict[str, Callable[..., str]] = {
    "table1": _table1,
    "curves": _curves,
    "headline": _headline,
    "time-to-accuracy": lambda: epochs.markdown(results.committed("time-to-accuracy")),
    "le-accuracy": _le_accuracy,
    "le-dropout": _le_dropout,
    "le-timing": _le_timing,
    "le-parameters": _le_parameters,
    "speedups": _speedups,
    "benchmark": _benchmark,
    "shapes": _shapes,
}

if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        write_text(page, fill(page.read_text(encoding="utf-8")))

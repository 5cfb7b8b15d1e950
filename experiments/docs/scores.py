"""The docs' tables of single results."""

import re

import hdcaps_tf as hd
from experiments import published, results, tables, workflow
from experiments.models import LE, MODELS, RECIPES
from experiments.options import TABLE1_DATASETS
from experiments.sheet import number, table


def table1(dataset: str, recipe: str, length: str) -> str:
    runs = results.committed("table1", dataset=dataset, recipe=recipe, epochs=int(length))
    runs.sort(key=lambda run: list(MODELS).index(run["model"]))
    return tables.from_results(runs).markdown()


def curves(*spans: str) -> str:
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
    return table(rows, ["Data set", "Epochs", "Ours", "The authors' log (published)", "Difference"])


def headline() -> str:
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
    return table(rows, ["Ours / published", "Epochs", "Fine accuracy", "Exact match", "Ours by best path"])


def le_headline() -> str:
    """LE-CapsNet's longest run of each recipe, beside the paper's row."""
    rows = []
    for dataset in ("fmnist", "cifar10"):
        title, runs = (
            hd.datasets.info(dataset).title,
            (results.longest(dataset, r, "le-capsnet") for r in RECIPES),
        )
        cells = [
            f"{number(100 * r['scores']['fine'])} ({results.budget(r)})" if r else "not measured"
            for r in runs
        ]
        rows.append([title, number(published.table(LE)["fine"][title, "LE-CapsNet"]), *cells])
    return table(rows, ["Test accuracy, %", "Published", "Ours, paper's recipe", "Ours, fast recipe"])


def own_images(dataset: str) -> str:
    return workflow.markdown(results.committed("own-images", dataset=dataset))


def le_dropout() -> str:
    rows: dict[str, dict[str, str]] = {}
    for run in results.committed("le-dropout"):
        title = hd.datasets.info(run["dataset"]).title
        row = rows.setdefault(title, {"Validation accuracy, %": title})
        row[f"Rate {run['arguments']['dropout']}"] = number(100 * run["scores"]["fine"])
    return table(list(rows.values()), "keys")


def le_parameters() -> str:
    names = [name for name, model in LE.models.items() if not model.searched]
    counts = [tables.parameters(dataset, names, LE).data for dataset in ("fmnist", "cifar10")]
    cells = [
        [f"{row.trainable_params:,} ({row.published_params_millions} M)" for row in table.itertuples()]
        for table in counts
    ]
    rows = [list(row) for row in zip(counts[0]["model"], *cells, strict=True)]
    return table(rows, ["Trainable parameters (published)", "28x28x1", "32x32x3"])

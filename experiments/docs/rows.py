"""Every printed row of both papers, beside each committed run of it under the paper's recipe."""

import pandas as pd

import hdcaps_tf as hd
from experiments import published, results
from experiments.models import HD, LE, Model, Paper
from experiments.sheet import number, table
from hdcaps_tf.common import Config


def hd_rows(dataset: str) -> str:
    """One data set's part of Table 1 or 2."""
    printed, lines = published.table(HD).loc[hd.datasets.info(dataset).title], []
    for model in (model for model in HD.models.values() if model.in_paper):
        runs = _runs(HD, dataset, model)
        source = "published" if runs else "published; not measured"
        lines.append(
            [model.title, source, *map(number, printed.loc[model.title, ["params_millions", *HD.columns]])]
        )
        for run in runs:
            scores = [run["trainable_params"] / 1e6, *100 * pd.Series(run["scores"]).reindex(HD.columns)]
            lines.append(["", results.budget(run), *map(number, scores)])
    return table(lines, ["Model", "Source", "Params (M)", *HD.columns.values()])


def le_rows() -> str:
    """Table 2 of the LE-CapsNet paper."""
    printed, lines = published.table(LE)["fine"], []
    titles = {name: hd.datasets.info(name).title for name in ("fmnist", "cifar10", "svhn")}
    for model in LE.models.values():
        lines.append(
            [
                model.title,
                "published",
                *(number(printed[t, model.title]) or "not published" for t in titles.values()),
            ]
        )
        runs = [run for dataset in titles for run in _runs(LE, dataset, model)]
        for budget in sorted({results.budget(run) for run in runs}, key=len):
            scores = {
                run["dataset"]: 100 * run["scores"]["fine"] for run in runs if results.budget(run) == budget
            }
            lines.append(["", budget, *(number(scores.get(dataset)) or "not measured" for dataset in titles)])
    return table(lines, ["Model", "Source", *titles.values()])


def _runs(paper: Paper, dataset: str, model: Model) -> list[Config]:
    return results.runs(dataset, paper, model=model.name, recipe="paper")

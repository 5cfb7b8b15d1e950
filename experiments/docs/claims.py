"""The evidence on the HD-CapsNet paper's claims: our runs of its three variants, and the authors' logs."""

from collections.abc import Callable, Iterator

import pandas as pd

import hdcaps_tf as hd
from experiments import published, results
from experiments.benchmark.epochs import first_epoch_at
from experiments.models import VARIANTS
from experiments.options import TABLE1_DATASETS
from experiments.sheet import number, table

_LAST_EPOCHS = 10
_SHORT_OF_PRINTED = 2


def ablations(score: str) -> str:
    """Each variant's mean score over the last ten epochs of a whole schedule."""
    rows = []
    for dataset, source, curves in _curves(score):
        for end in range(100, max(map(len, curves)) + 1, 100):
            cells = _cells(
                curves, lambda curve, end=end: number(curve.loc[end - _LAST_EPOCHS + 1 : end].mean())
            )
            rows.append(
                [hd.datasets.info(dataset).title, source, f"{end - _LAST_EPOCHS + 1} to {end}", *cells]
            )
    return table(rows, ["Data set", "Source", "Epochs", *VARIANTS.values()])


def convergence() -> str:
    """The epoch in which each variant first comes within two points of the printed fine accuracy."""
    rows = []
    for dataset, source, curves in _curves("fine"):
        aim = published.score(dataset) - _SHORT_OF_PRINTED
        cells = _cells(
            curves, lambda curve, aim=aim: str(first_epoch_at(curve, aim) or f"not in {len(curve)}")
        )
        rows.append([hd.datasets.info(dataset).title, source, number(aim), *cells])
    return table(rows, ["Data set", "Source", "Accuracy to reach", *VARIANTS.values()])


def _curves(score: str) -> Iterator[tuple[str, str, list[pd.Series]]]:
    """By data set and source, the curve of each variant. It is empty if there is no whole run."""
    for dataset in TABLE1_DATASETS:
        runs = (results.longest(dataset, "paper", name) for name in VARIANTS)
        whole = [run if run and run["epochs"] >= run["recipe_epochs"] else None for run in runs]
        if any(whole):
            yield dataset, "ours", [results.curve(run, score) if run else pd.Series() for run in whole]
        if score in published.LOGGED:
            yield (
                dataset,
                "authors' log (published)",
                [published.curve(dataset, name, score) for name in VARIANTS],
            )


def _cells(curves: list[pd.Series], describe: Callable[..., str]) -> list[str]:
    return [describe(curve) if len(curve) else "not measured" for curve in curves]

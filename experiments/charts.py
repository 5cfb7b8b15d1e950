"""The charts of both papers, from results."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, NullLocator, ScalarFormatter

import hdcaps_tf as hd
from experiments import published, results
from experiments.models import MODELS, VARIANTS
from experiments.options import TABLE1_DATASETS
from hdcaps_tf.common import Config
from hdcaps_tf.files import replacing
from hdcaps_tf.plots import canvas

_RECIPES = {"paper": ("Ours, paper's recipe", canvas.BLUE), "fast": ("Ours, fast recipe", canvas.RED)}
_VARIANT_COLOURS = (canvas.BLUE, canvas.RED, "#009E73")
_TRAINING_IMAGES = {"fmnist": 60_000, "cifar10": 50_000, "cifar100": 50_000}
_AUTHORS: Config = {"color": "0.55", "linewidth": 1.2, "label": "The authors' run (published)"}


def accuracy() -> Figure:
    """HD-CapsNet's fine accuracy against epochs, under both recipes and in the authors' run."""
    figure, (panels,) = _by_dataset(1, 3.6, "Epoch")
    for axes, dataset in zip(panels, TABLE1_DATASETS, strict=True):
        authors = published.curve(dataset)
        axes.plot(authors, **_AUTHORS)
        axes.axhline(
            published.score(dataset), color="0.3", linewidth=0.8, linestyle=":", label="Table 1 (published)"
        )
        for recipe, (label, colour) in _RECIPES.items():
            if run := results.longest(dataset, recipe):
                axes.plot(results.curve(run), color=colour, label=f"{label} ({results.budget(run)})")
        axes.set_xscale("log")
        axes.set_xticks([tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick <= len(authors)])
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
        axes.legend(frameon=False, fontsize=8, loc="lower right")
    panels[0].set_ylabel("Fine accuracy on the test set, %")
    return figure


def rivals() -> Figure:
    """Fig. 3 of the HD-CapsNet paper: each model's fine accuracy as it trains, at the reduced budget."""
    figure, (panels,) = _by_dataset(1, 4.2, "Training images seen")
    budgets = set()
    for axes, dataset in zip(panels, TABLE1_DATASETS, strict=True):
        authors = published.curve(dataset).loc[:10]
        style = {**_AUTHORS, "color": "black", "linestyle": "--", "label": "HD-CapsNet, authors (published)"}
        axes.plot(_TRAINING_IMAGES[dataset] * authors.index, authors, **style)
        for i, model in enumerate(MODELS.values()):
            for run in results.runs(dataset, model=model.name, recipe="paper", scale_schedule=True)[:1]:
                ours = results.curve(run)
                axes.plot(run["train_size"] * ours.index, ours, ".-", color=f"C{i}", label=model.title)
                budgets.add(results.budget(run))
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=EngFormatter(), minor_formatter=NullFormatter())
    panels[0].set_ylabel("Fine accuracy on the test set, %")
    figure.suptitle(f"Our runs are {' or '.join(sorted(budgets))}. They do not rank the models.", fontsize=10)
    _legend_below(figure, columns=4)
    return figure


def ablations() -> Figure:
    """Fig. 4 of the HD-CapsNet paper: each level's accuracy by epoch, with and without each addition."""
    figure, grid = _by_dataset(len(published.LOGGED), 8.5, "Epoch")
    for level, panels in zip(published.LOGGED, grid, strict=True):
        panels[0].set_ylabel(f"{level.capitalize()} accuracy, %")
        for axes, dataset in zip(panels, TABLE1_DATASETS, strict=True):
            for (name, title), colour in zip(VARIANTS.items(), _VARIANT_COLOURS, strict=True):
                faint: Config = {"color": colour, "linewidth": 0.9, "linestyle": ":"}
                axes.plot(
                    published.curve(dataset, name, level), label=f"{title}, authors (published)", **faint
                )
                if run := results.longest(dataset, "paper", name):
                    axes.plot(results.curve(run, level), color=colour, linewidth=1.1, label=f"{title}, ours")
            # The first epochs would flatten the rest.
            later = np.concatenate([np.asarray(line.get_ydata())[4:] for line in axes.lines])
            low, high = later.min(), later.max()
            axes.set_ylim(low, high + (high - low) / 20)
    figure.suptitle("Where one of our curves ends early, its run is shortened.", fontsize=10)
    _legend_below(figure, columns=3)
    return figure


def timing(table: pd.DataFrame) -> Figure:
    """Figs. 7 and 8 of the LE-CapsNet paper: the time that each model takes over 1,000 images."""
    figure = canvas.figure(8.4, 1.5 + 0.35 * len(table))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (task, title) in zip(panels, {"fit": "Training", "predict": "Prediction"}.items(), strict=True):
        seconds = 1000 / table[f"{task}_images_per_second"]
        bars = axes.barh(table["model"], seconds, color=canvas.BLUE)
        claimed = seconds * table[f"{task}_ratio"] / table[f"published_{task}_ratio"].astype(float)
        axes.plot(claimed, table["model"], "D", color=canvas.RED, label="At the published ratio to CapsNet")
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set(
            title=f"{title}, {table['dataset'][0]} shape", xlabel="Seconds per 1,000 images", xmargin=0.15
        )
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    _legend_below(figure, columns=1)
    return figure


def save(figure: Figure, path: Path) -> None:
    """Write a figure as a PNG file, and say so."""
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)
    print(f"Written to {path}")


def _by_dataset(rows: int, height: float, xlabel: str) -> tuple[Figure, list[list[Axes]]]:
    """A figure with a column of panels for each data set of Table 1."""
    figure = canvas.figure(4.2 * len(TABLE1_DATASETS), height)
    grid = figure.subplots(rows, len(TABLE1_DATASETS), squeeze=False, sharex="col")
    for column, dataset in zip(grid.T, TABLE1_DATASETS, strict=True):
        column[0].set_title(hd.datasets.info(dataset).title)
        column[-1].set_xlabel(xlabel)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid.tolist()


def _legend_below(figure: Figure, columns: int) -> None:
    lines = {str(line.get_label()): line for axes in figure.axes[::-1] for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)

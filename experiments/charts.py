"""Charts of results."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter

import hdcaps_tf as hd
from experiments import published, results
from hdcaps_tf.files import replacing

_OUR_CURVES = {
    "paper": ("Ours, paper's recipe (shortened)", "#0072B2"),
    "fast": ("Ours, fast recipe", "#D55E00"),
}


def accuracy() -> Figure:
    """HD-CapsNet's fine accuracy against epochs, for each data set that has a committed run."""
    datasets = [name for name in hd.datasets.NAMES if results.committed("table1", dataset=name)]
    figure = Figure(figsize=(4.2 * len(datasets), 3.6), layout="constrained")
    (panels,) = figure.subplots(1, len(datasets), squeeze=False)
    for axes, dataset in zip(panels, datasets, strict=True):
        authors = published.curve(dataset)
        axes.plot(authors.index, authors, color="0.55", linewidth=1.2, label="The authors' run (published)")
        axes.axhline(
            published.score(dataset), color="0.3", linewidth=0.8, linestyle=":", label="Table 1 (published)"
        )
        for recipe, (label, colour) in _OUR_CURVES.items():
            if run := results.longest(dataset, recipe):
                ours = results.curve(run)
                axes.plot(ours.index, ours, ".-", color=colour, label=label)
        axes.set(title=hd.datasets.info(dataset).title, xlabel="Epoch", xscale="log")
        axes.set_xticks([tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick <= len(authors)])
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Fine accuracy on the test set, %")
    panels[0].legend(frameon=False, fontsize=8.5, loc="lower right")
    return figure


def timing(table: pd.DataFrame) -> Figure:
    """The time that each model of `le_timing` takes over 1,000 images."""
    figure = Figure(figsize=(8.4, 1.2 + 0.35 * len(table)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (task, title) in zip(panels, {"fit": "Training", "predict": "Prediction"}.items(), strict=True):
        bars = axes.barh(table["model"], 1000 / table[f"{task}_images_per_second"], color="#0072B2")
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set(
            title=f"{title}, {table['dataset'][0]} shape", xlabel="Seconds per 1,000 images", xmargin=0.15
        )
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    return figure


def save(figure: Figure, path: Path) -> None:
    """Write a figure as a PNG file, and say so."""
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)
    print(f"Written to {path}")

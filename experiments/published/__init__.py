"""The tables of both papers, and the test accuracies in the training logs of Noor et al. (2024)."""

from pathlib import Path

import pandas as pd

import hdcaps_tf as hd
from experiments.models import HD, Paper

_FOLDER = Path(__file__).parent
LOGGED = ("coarse", "medium", "fine")

# From the text of the LE-CapsNet paper: its speed as a multiple of CapsNet's, and accuracies on affNIST.
LE_SPEEDUPS = {"fit": 2.4, "predict": 4.0}
AFFNIST = {"capsnet": 90.52, "le-capsnet": 94.37}


def table(paper: Paper = HD) -> pd.DataFrame:
    """Every printed row, in percent, indexed by data set and model."""
    printed = pd.read_csv(_FOLDER / f"published_{paper.key}.csv")
    if "dataset" not in printed:
        printed = pd.wide_to_long(printed, ["accuracy", "params_millions"], "model", "dataset", "_", r"\w+")
        printed = printed.rename(columns={"accuracy": "fine"}).reset_index()
        printed["dataset"] = [hd.datasets.info(name).title for name in printed["dataset"]]
    return printed.set_index(["dataset", "model"])


def score(dataset: str, column: str = "fine") -> float:
    """One printed cell of HD-CapsNet's row."""
    return float(table().loc[(hd.datasets.info(dataset).title, "HD-CapsNet"), column])


def curve(dataset: str, model: str = "hd-capsnet", level: str = "fine") -> pd.Series:
    """The accuracy in the authors' run of HD-CapsNet or an ablation, in percent, by epoch from 1."""
    curves = pd.read_csv(_FOLDER / "authors_curves.csv", index_col="epoch")
    variant = model.removeprefix("hd-capsnet").lstrip("-") or "full"
    return 100 * curves.loc[(curves["dataset"] == dataset) & (curves["variant"] == variant), level]

"""The numbers of Noor et al. (2024): their Tables 1 and 2, and the test accuracies in their training logs."""

from pathlib import Path

import pandas as pd

import hdcaps_tf as hd

_FOLDER = Path(__file__).parent


def table() -> pd.DataFrame:
    """Every printed row, in percent, indexed by data set and model."""
    return pd.read_csv(_FOLDER / "published_hd.csv", index_col=["dataset", "model"])


def score(dataset: str, column: str = "fine") -> float:
    """One printed cell of HD-CapsNet's row."""
    return float(table().loc[(hd.datasets.info(dataset).title, "HD-CapsNet"), column])


def curve(dataset: str) -> pd.Series:
    """HD-CapsNet's fine accuracy in the authors' run, in percent, by epoch from 1."""
    curves = pd.read_csv(_FOLDER / "authors_curves.csv", index_col="epoch")
    return 100 * curves.loc[(curves["dataset"] == dataset) & (curves["variant"] == "full"), "fine"]

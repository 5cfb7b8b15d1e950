"""MATLAB files, as SVHN and affNIST come."""

from pathlib import Path
from typing import IO, Any


def read(file: Path | IO[bytes]) -> dict[str, Any]:
    """A file's variables, with each struct as a dict."""
    import scipy.io

    try:
        return scipy.io.loadmat(file, simplify_cells=True)
    except (scipy.io.matlab.MatReadError, NotImplementedError) as error:
        raise ValueError(error) from error

"""MATLAB files, as SVHN and affNIST come."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile


def read(file: Path | IO[bytes]) -> dict[str, Any]:
    """A file's variables, with each struct as a dict."""
    import scipy.io

    try:
        return scipy.io.loadmat(file, simplify_cells=True)
    except (scipy.io.matlab.MatReadError, NotImplementedError) as error:
        raise ValueError(error) from error


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    try:
        yield
    except PermissionError:
        raise
    except (ValueError, LookupError, TypeError, OSError, BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or incomplete ({error!r}). Download it again.") from error

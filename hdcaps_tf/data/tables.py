"""Reading image files and their labels from a CSV or Excel table."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from hdcaps_tf.data.folders import Listing, clean, is_image_name

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_SEPARATORS = "\t;|,"
_ROWS_TO_JUDGE_BY = 200
_NAME_THE_LEVELS = "To choose and order the columns, give their headings as `--levels`, coarse to fine."

type Rows = list[list[str]]


def read_table(table: Path, levels: Sequence[str] | None = None, labelled: bool = True) -> Listing:
    """Read a file column and, coarse to fine, the columns named in `levels`: by default all the others."""
    rows = _sheet(table) if table.suffix.lower().startswith(".xls") else _text(table)
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    counts = Counter(i for row in rows for i, cell in enumerate(row) if is_image_name(cell))
    if not counts:
        raise ValueError(f"No column of {table} holds image files. Give each with its ending, as in a/1.jpg.")
    ((file_column, _),) = counts.most_common(1)
    header, start = _header(rows, file_column)
    body = {n: row for n, row in enumerate(rows[start:], start + 1) if any(row) and row != header}
    columns = _level_columns(table, header, file_column, list(body.values()), levels) if labelled else []
    locate, listing = _locator(table.parent), Listing([], [], header and [header[i] for i in columns])
    for number, row in body.items():
        path = [row[i] for i in columns]
        if not row[file_column]:
            raise ValueError(f"Row {number} of {table} names no file. Add the file, or delete the row.")
        if labelled and not levels and header and any(row[max(file_column, *columns) + 1 :]):
            raise ValueError(f"Row {number} of {table} has a cell under no heading. Quote names with commas.")
        if any(path[[*path, ""].index("") :]):
            raise ValueError(
                f"Row {number} of {table} skips a level: {path}. Only the last levels may be empty. "
                + _NAME_THE_LEVELS
            )
        listing.files.append(locate(row[file_column]))
        listing.labels.append(tuple(filter(None, path)))
    _require_one_spelling(table, set(listing.labels))
    if not levels:
        _require_coarse_to_fine(table, set(listing.labels), listing.level_names)
    return listing


def _text(table: Path) -> Rows:
    from bs4 import UnicodeDammit

    text = UnicodeDammit(table.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""

    def parse(lines: Any, separator: str) -> Rows:
        return [
            list(map(clean, row)) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]

    def labelled_rows(separator: str) -> int:
        rows = parse(text.splitlines()[:_ROWS_TO_JUDGE_BY], separator)
        return sum(len(row) > 1 and any(map(is_image_name, row)) for row in rows)

    try:
        return parse(io.StringIO(text, newline=""), max(_SEPARATORS, key=labelled_rows))
    except csv.Error as error:
        raise ValueError(f"{table} is not a CSV table ({error}). Look for an unclosed quote.") from error


def _sheet(table: Path) -> Rows:
    import openpyxl

    try:
        book = openpyxl.load_workbook(table, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{table} is damaged or not an Excel workbook. Save it again as .xlsx.") from error
    found = {}
    for sheet in book.worksheets:
        rows = [list(map(_cell_text, row)) for row in sheet.iter_rows()]
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        if any(is_image_name(cell) for row in rows for cell in row):
            found[sheet.title] = rows
    if len(found) > 1:
        raise ValueError(f"The sheets {list(found)} of {table} all list images. Keep one in the workbook.")
    return next(iter(found.values()), [])


def _cell_text(cell: Any) -> str:
    """What the cell shows: the number 7 in the format 000 is the name 007."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else clean(str(cell.value))


def _header(rows: Rows, file_column: int) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the index of the first row below it and any titles."""
    first = next(i for i, row in enumerate(rows) if is_image_name(row[file_column]))
    below = {
        (i, cell) for row in rows[first:] if is_image_name(row[file_column]) for i, cell in enumerate(row)
    }
    start = first
    for index in reversed(range(first)):
        others = {(i, cell) for i, cell in enumerate(rows[index]) if cell and i != file_column}
        if others and others <= below and rows[index][file_column]:
            start = index  # A labelled file whose name does not end as an image's.
        elif others:
            return rows[index], index + 1
    return None, start


def _level_columns(
    table: Path, header: list[str] | None, file_column: int, body: Rows, levels: Sequence[str] | None
) -> list[int]:
    if levels:
        titles = [title.casefold() for title in header or []]
        for name in (name for name in levels if clean(name).casefold() not in titles):
            raise ValueError(f"{table} has no column {name!r}. Its header is {header}.")
        return [titles.index(clean(name).casefold()) for name in levels]
    used = (i for i in range(len(body[0])) if any(row[i] for row in body))
    columns = [i for i in used if i != file_column and (not header or header[i])]
    if not columns:
        raise ValueError(f"{table} has no labels. Beside the file column, give one column per level.")
    return columns


def _require_one_spelling(table: Path, paths: set[tuple[str, ...]]) -> None:
    """`Gull` and `gull` may be one class or two. Single letters are taken to be two."""
    seen: dict[tuple[str, ...], str] = {}
    for *above, name in sorted({path[: end + 1] for path in paths for end in range(len(path))}):
        if len(name) > 1 and (other := seen.setdefault((*above, name.casefold()), name)) != name:
            raise ValueError(f"{table} has both {other!r} and {name!r}. Spell them alike, or rename one.")


def _require_coarse_to_fine(table: Path, paths: set[tuple[str, ...]], names: Sequence[str] | None) -> None:
    """A column that groups the classes of the one before it, and splits none, is not their next level."""
    for level in range(1, max(map(len, paths), default=0)):
        pairs = {path[level - 1 : level + 1] for path in paths if len(path) > level}
        parents, children = (set(side) for side in zip(*pairs, strict=True))
        if len(children) < len(parents) == len(pairs):
            this, before = (repr(names[i]) if names else f"label {i + 1}" for i in (level, level - 1))
            raise ValueError(f"In {table}, {this} is coarser than {before} before it. {_NAME_THE_LEVELS}")


def _locator(folder: Path) -> Callable[[str], Path]:
    """Finds a cell's file, also where the table was written on Windows, which ignores letter case."""

    @cache
    def entries(parent: Path) -> dict[str, Path]:
        return {clean(path.name).casefold(): path for path in parent.iterdir()} if parent.is_dir() else {}

    def locate(cell: str) -> Path:
        written = folder / cell.replace("\\", "/")
        if written.exists():
            return written
        windows = PureWindowsPath(cell)
        # Of a path on another machine's drive, take the longest ending that is here.
        for start in range(1, len(windows.parts)) if windows.drive else [0]:
            path = folder
            for part in windows.parts[start:]:
                path = entries(path).get(part.casefold(), path / part)
            if path.exists():
                return path
        return written

    return locate

"""A finished table, as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from hdcaps_tf.distribute import Replicas
from hdcaps_tf.files import write_text


def number(value: float | None, deviation: float | None = None) -> str:
    """A cell: two decimals, with the deviation if there is one. Empty if there is no value."""
    return " ± ".join(f"{each:.2f}" for each in (value, deviation) if pd.notna(each))


def table(rows: Sequence[Any], headers: Sequence[str]) -> str:
    """Cells of text as a Markdown table."""
    return tabulate(rows, headers, "pipe", disable_numparse=True)


@dataclass(frozen=True)
class Sheet:
    """A table in two forms: `data` for programs, and `lines` under `headers` for readers."""

    data: pd.DataFrame
    caption: str
    headers: Sequence[str]
    lines: Sequence[Sequence[str]]
    text_columns: int = 1

    def markdown(self) -> str:
        """The caption, then the table."""
        return f"{self.caption}\n\n{self._render('pipe')}\n"

    def latex(self) -> str:
        """A `table*` float. It needs the booktabs package."""
        caption = re.sub(r"([%&_#$])", r"\\\1", self.caption)
        lines = [
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption}}}",
            self._render("latex_booktabs"),
            r"\end{table*}",
        ]
        return "\n".join([*lines, ""]).replace("±", r"$\pm$")

    def publish(self, stem: Path) -> None:
        """Write the three files, and print the table."""
        if not Replicas.current().is_chief:
            return
        csv = self.data.to_csv(index=False, float_format="%.2f", lineterminator="\n")
        for suffix, text in {".csv": csv, ".md": self.markdown(), ".tex": self.latex()}.items():
            write_text(stem.with_suffix(suffix), text)
        print(f"\n{self.markdown()}\nWritten to {stem}.csv, .md and .tex")

    def _render(self, style: str) -> str:
        alignment = ["left" if i < self.text_columns else "right" for i in range(len(self.headers))]
        return tabulate(self.lines, self.headers, style, disable_numparse=True, colalign=alignment)

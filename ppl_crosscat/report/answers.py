"""Tables of answers in plain text."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ppl_crosscat.data.table import Table
from ppl_crosscat.display import figure
from ppl_crosscat.report.wording import about_table, count, paragraphs, printable, shortened

if TYPE_CHECKING:
    from ppl_crosscat.runner.result import Fit

_ROWS, _WIDEST = 40, 80


def describe_types(table: Table) -> str:
    """How each column was read."""
    names = f"Objects: {', '.join(table.objects[:3])}{', ...' if len(table.objects) > 3 else ''}"
    lines = about_table("Columns", table, types=False)
    types = table.types()
    return f"{paragraphs([[*lines, names]])}\n\n{describe_frame(types, len(types))}"


def describe_answers(fit: "Fit", found: dict[str, Any]) -> str:
    """Frames and single figures, and then whether to rely on them."""
    parts = []
    for name, x in found.items():
        if isinstance(x, pd.DataFrame):
            parts.append(
                describe_frame(
                    x.drop(columns=["chances"] if name == "cells" else [], errors="ignore")
                )
            )
        else:
            shown = x if isinstance(x, str) else f"{x:.4f}"
            parts.append(f"{name.replace('_', ' ').capitalize()}: {shown}")
    note = [f"This table is {fit.table.note}."] if fit.table.note else []
    return "\n\n".join([*parts, paragraphs([[*note, fit.diagnostics.verdict]])])


def describe_frame(frame: pd.DataFrame, most: int = _ROWS) -> str:
    """Its first rows, without the columns that are empty in them."""
    if frame.empty:
        return "None."
    shown = frame[:most].dropna(axis=1, how="all").reset_index(allow_duplicates=True)
    columns = []
    for name, cells in shown.items():
        texts = [printable(str(name)), *map(_text, cells)]
        pad = str.rjust if pd.api.types.is_numeric_dtype(cells) else str.ljust
        columns.append([pad(text, max(map(len, texts))) for text in texts])
    more = (
        [f"and {count(len(frame) - most, 'more row')}; --out saves them all"]
        if len(frame) > most
        else []
    )
    return "\n".join([*("  ".join(row).rstrip() for row in zip(*columns, strict=True)), *more])


def _text(cell: object) -> str:
    if pd.isna(cell):
        return ""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell % 1 == 0 and abs(cell) < 1e15 else figure(float(cell))
    return shortened(printable(str(cell)), _WIDEST)

"""What the text of a cell means, and whether a column holds names or values."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ppl_crosscat.errors import InputError

_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null", "?"], np.nan),
}


def number(text: str) -> float | None:
    # "1,000" is a thousand to some and one to others, so it is not read at all.
    if "_" in text or text.endswith(",000"):
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def cell_value(text: str) -> float | None:
    """0, 1, NaN for a missing cell, or None for anything else."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    value = number(word)
    return value if value in (0, 1) else None


def is_binary(text: str) -> bool:
    return cell_value(text) in (0, 1)


def counts_up(cells: Sequence[str]) -> bool:
    """Whether cells number themselves 0, 1, 2... or 1, 2..., going past 1."""
    numbered = any(list(cells) == [str(i + start) for i in range(len(cells))] for start in (0, 1))
    return numbered and not all(map(is_binary, cells))


def holds_names(cells: Sequence[str]) -> bool:
    """Whether cells are labels. A slip among binary values must not make them look so."""
    other = [cell for cell in cells if cell_value(cell) is None]
    measurements = all(number(cell) is not None and not cell.isdigit() for cell in other)
    return counts_up(cells) or (not measurements and len(other) > sum(map(is_binary, cells)))


def parse_cells(
    rows: Sequence[Sequence[str]], row_labels: Sequence[str], features: Sequence[str]
) -> np.ndarray:
    """Turn text into values, or report where it is not binary."""
    values = [[cell_value(text) for text in row] for row in rows]
    wrong = [(i, j) for i, row in enumerate(values) for j, cell in enumerate(row) if cell is None]
    if wrong:
        shown = [
            f"{row_labels[i]}, column {features[j]!r}: {rows[i][j][:40]!r}" for i, j in wrong[:5]
        ]
        more = [f"and {len(wrong) - 5:,} more"] if len(wrong) > 5 else []
        heading = "Cells must be 0/1, true/false, yes/no or empty. Not binary:"
        whole_column = sum(j == wrong[0][1] for _, j in wrong) == len(rows) > 1
        hint = ["Names go in the first column, and every other must be a feature."] * whole_column
        raise InputError("\n  ".join([heading, *shown, *more, *hint]))
    return np.array(values, dtype=float)

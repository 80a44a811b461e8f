"""What the text of a cell means, and whether a column holds names or values."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from ppl_crosscat.errors import InputError

_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null", "?"], np.nan),
}
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_CORNERS = ("", "name", "object", "item", "id", "index", "row", "subject", "participant")
# A thousand to some, and about one to others.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


@lru_cache(maxsize=4096)
def cell_value(text: str) -> float | None:
    """A finite number, NaN for a missing cell, or None for anything else."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    try:
        value = float(word.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in word else None


def is_binary(text: str) -> bool:
    return cell_value(text) in (0, 1)


def is_word(text: str) -> bool:
    return cell_value(text) is None


def is_quantity(text: str) -> bool:
    """Whether it is a number other than 0 and 1."""
    return not (is_word(text) or is_binary(text) or text.lower() in _WORDS)


def is_corner(heading: str) -> bool:
    """Whether it heads a column of names. pandas calls an empty heading "Unnamed: 0"."""
    return heading.strip().lower() in (*_CORNERS, "unnamed: 0")


def counts_up(cells: Sequence[str]) -> bool:
    """Whether cells number themselves 0, 1, 2... or 1, 2..., going past 1."""
    numbered = any(list(cells) == [str(i + start) for i in range(len(cells))] for start in (0, 1))
    return numbered and not all(map(is_binary, cells))


def holds_words(cells: Sequence[str]) -> bool:
    """Whether cells are labels. A slip among values must not make them look so."""
    n_words, quantities = sum(map(is_word, cells)), list(filter(is_quantity, cells))
    n_values = sum(map(is_binary, cells)) + len(quantities)
    return n_words > n_values or (n_words == n_values > 0 and len(quantities) == n_values)


def parse_cells(
    rows: Sequence[Sequence[str]], row_labels: Sequence[str], features: Sequence[str]
) -> np.ndarray:
    """Turn text into values, or report where that cannot be done."""

    def report(heading: str, wrong: list[tuple[int, int]], hint: str = "") -> InputError:
        shown = [
            f"{row_labels[i]}, column {features[j]!r}: {rows[i][j][:40]!r}" for i, j in wrong[:5]
        ]
        more = [f"and {len(wrong) - 5:,} more"] if len(wrong) > 5 else []
        return InputError("\n  ".join(filter(None, [heading, *shown, *more, hint])))

    def places(texts: set[str]) -> list[tuple[int, int]]:
        return [(i, j) for i, row in enumerate(rows) for j, text in enumerate(row) if text in texts]

    texts = set(chain.from_iterable(rows))
    if words := set(filter(is_word, texts)):
        wrong = places(words)
        whole_column = sum(j == wrong[0][1] for _, j in wrong) == len(rows) > 1
        hint = "Names go in the first column. Code a feature's unordered values as 0, 1, 2, ..."
        heading = "Cells must be numbers, true/false, yes/no or empty. These are not:"
        raise report(heading, wrong, hint * whole_column)
    commas = [text for text in texts if "," in text]
    decimal = "." if all(map(_THOUSANDS.fullmatch, commas)) else ","
    marked = filter(None, map(_THOUSANDS.fullmatch, texts)) if commas else ()
    if doubtful := {match[0] for match in marked if match[1] != decimal}:
        heading = "These could be decimals or thousands. Save them without separators of thousands:"
        raise report(heading, places(doubtful))
    values = map(cell_value, chain.from_iterable(rows))
    return np.fromiter(values, float, len(rows) * len(features)).reshape(len(rows), len(features))

"""What the text of a cell means, and whether a column holds names or values."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "#null!"], np.nan),
    **dict.fromkeys(["?", ".", "--", "missing"], np.nan),
}
UNLESS_LABELS = ("none", "-", "\N{EN DASH}", "\N{EM DASH}")  # missing among numbers
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_CORNERS = ("", "name", "object", "item", "id", "index", "row", "subject", "participant")
TICKS = frozenset("x*\N{MULTIPLICATION SIGN}✓✔☑✅√•●")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d.{0,20}"
DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|(19|20)\d\d[-/][01]\d"
    rf"|(\d\d?[-. ]+)?{_MONTH}[-, ]+\d[\d, ]*"
    rf"|\d\d?[-. ]+{_MONTH}|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d)([ T]{_TIME})?"
    rf"|(-?\d+ days?,? \+?)?{_TIME}",
    re.IGNORECASE,
)
_FORMULA = re.compile(r"'*\s*[-=+@]")
_TAG = re.compile(r"(?<=..)(id|no|number|index|label|name)$")


@lru_cache(maxsize=4096)
def cell_value(text: str) -> float | None:
    """A finite number, NaN for a missing cell, or None for anything else."""
    word = text.lower().replace("\N{MINUS SIGN}", "-")
    if word in _WORDS:
        return _WORDS[word]
    try:
        value = float(word.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in word else None


def folded(text: str) -> str:
    """What is left of a label without its letter case, its spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def heading_stem(heading: str) -> str:
    """Its letters and digits, without a tag such as "id" or "label" at the end."""
    return _TAG.sub("", "".join(filter(str.isalnum, heading.casefold())))


def escaped(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it or `unescaped` would alter it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def as_float32(number: float) -> float:
    """What a decimal such as 0.7 has become in a column of float32."""
    return float(np.float32(number)) if number % 1 else number


def reaches(cells: np.ndarray | float, threshold: float) -> np.ndarray | bool:
    return (cells >= threshold) | (cells == as_float32(threshold))


def is_gap(text: str, missing: Collection[str] = ()) -> bool:
    """Whether it is missing, among numbers at least. `missing` has more spellings."""
    word, value = text.casefold(), cell_value(text)
    if value is None:
        return word in UNLESS_LABELS or word in map(str.casefold, missing)
    return math.isnan(value) or value in map(cell_value, missing)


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
    cells = [cell for cell in cells if cell.lower() not in UNLESS_LABELS] or cells
    n_words, quantities = sum(map(is_word, cells)), list(filter(is_quantity, cells))
    n_values = sum(map(is_binary, cells)) + len(quantities)
    return n_words > n_values or (n_words == n_values > 0 and len(quantities) == n_values)

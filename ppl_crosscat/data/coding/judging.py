"""What a column was meant to hold: labels, values with slips among them, or nothing to model."""

import re
from collections import Counter

import numpy as np

from ppl_crosscat.data.columns import is_whole
from ppl_crosscat.data.parsing.cells import (
    DATE,
    cell_value,
    folded,
    is_binary,
    is_corner,
    is_gap,
    is_quantity,
    is_word,
)
from ppl_crosscat.data.parsing.sheet import Texts

_USUAL_LEVELS = 100
_SLIPS = 0.05
_SENTENCE = 7  # words
_ROW_NUMBERS = 8
_ADORNED = re.compile(r"[-+$€£¥\s]*\d[\d.,'\s]*[%$€£¥]?")
_MEASURE = re.compile(r"[<>≤≥~]?\s*-?\d[\d.,]*\s*([^\W\d_]{0,4}|°[CF]?|\w+/\w+)")
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|uuid))|.*[a-z](ID|Id)")


def words_among(counts: Counter[str]) -> set[str]:
    """Yes and no are words among quantities. So are y, n, t and f together, or two would merge."""
    letters = {text.lower() for text in counts}
    mixed = letters & {"y", "n"} and letters & {"t", "f"} and max(map(len, letters)) == 1
    flags = {text for text in counts if text.isalpha()}
    words = {text for text in counts if is_word(text) or is_gap(text)}  # a gap kept as a label
    return words | flags if flags and (mixed or any(map(is_quantity, counts))) else words


def why_unusable(name: str, cells: Texts | np.ndarray, words: set[str]) -> str:
    named = is_corner(name) or _IDENTIFIER.fullmatch(name)
    if words and isinstance(cells, Texts):
        n_dates = sum(bool(DATE.fullmatch(text)) for text in cells.spellings)
        return "dates or times" if 2 * n_dates > len(words) else ("identifiers" if named else "")
    numbers = cells.mapped(cell_value) if isinstance(cells, Texts) else cells
    seen = numbers[~np.isnan(numbers)]
    if not len(seen) or seen.max() <= 1 or not is_whole(np.minimum(seen, 2**53)):
        return ""
    if named or (len(seen) >= _ROW_NUMBERS and seen[0] <= 1 and (np.diff(seen) == 1).all()):
        return "identifiers"
    return "dates or times" if all(DATE.fullmatch(f"{x:.0f}") for x in seen) else ""


def are_slips(words: set[str], counts: Counter[str]) -> bool:
    """Whether the column was meant to hold numbers, or yes and no."""
    n_words = sum(counts[text] for text in words)
    flags = [text for text in counts if text.isalpha() and is_binary(text) and text not in words]
    n_flags = sum(counts[text] for text in flags)
    # An "f" alone is as likely to stand beside "m".
    answers = len(set(map(cell_value, flags))) > 1 or any(len(text) > 1 for text in flags)
    n_numbers = len(counts) - len(words) - len(flags)
    units = {match and match[1] for match in map(_MEASURE.fullmatch, words)}
    return (
        counts.total() - n_words - n_flags >= n_words
        or (answers and n_words <= max(1, _SLIPS * n_flags) and n_words < n_flags)
        or (n_numbers > 0 and not any(map(is_word, words)))
        or (len(units) == 1 and None not in units and len(counts) > 2)
        or all(map(_ADORNED.fullmatch, words))
    )


def why_no_categories(counts: Counter[str], n_rows: int) -> str:
    n_labels, n_cells = len(set(map(folded, counts))), counts.total()
    if np.mean([len(text.split()) for text in counts]) >= _SENTENCE:
        return "free text"
    unique = n_labels == n_cells and (n_cells > 2 or n_cells < n_rows)
    if unique or n_labels > max(10, n_cells / 2):
        return f"identifiers or free text: {n_labels:,} values in {n_cells:,} cells"
    return f"{n_labels:,} values, which is over {_USUAL_LEVELS}" if n_labels > _USUAL_LEVELS else ""

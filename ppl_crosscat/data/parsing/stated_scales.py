"""Scales that a user states, in an option or as the levels of a `pd.Categorical`."""

import re
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ppl_crosscat.data.columns import MAX_RATINGS, Column, is_whole
from ppl_crosscat.data.parsing.cells import cell_value, folded, is_word
from ppl_crosscat.errors import InputError

_ENDS = re.compile(r"\s*(-?\d+)\s*\.\.\s*(-?\d+)\s*")


class Scale(NamedTuple):
    """All the values that a column could have, as they are written."""

    levels: tuple[str, ...]
    ordered: bool = True

    @classmethod
    def of(cls, what: str, given: Any) -> "Scale":
        """From "1..7", (1, 7), "low<middle<high" or a list of the values in order."""
        levels = given
        if isinstance(given, str):
            ends = _ENDS.fullmatch(given)
            levels = tuple(map(int, ends.groups())) if ends else given.split("<")
        listed = isinstance(levels, list | tuple | range | np.ndarray)
        if listed and len(levels) == 2 and all(isinstance(x, Integral) for x in levels):
            levels = range(levels[0], levels[1] + 1)
        if listed and 2 <= len(levels) <= MAX_RATINGS:
            texts = tuple(str(level).strip() for level in levels)
            if all(texts) and len(set(map(folded, texts))) == len(texts):
                return cls(texts)
        raise InputError(
            f"{what} must be the ends of a scale, as in '1..7', or its 2 to {MAX_RATINGS} values "
            f"in order, as in 'low<middle<high'; not {given!r}."
        )

    def place(self, column: Column | None, cells: np.ndarray) -> tuple[Column, np.ndarray]:
        """The column on this scale, and its cells, which are NaN where they are not on it.

        `column` has the labels that the cells stand for, if they are not plain numbers.
        """
        numbers = np.array([cell_value(level) for level in self.levels], float)
        numeric = not any(is_word(x) or x.isalpha() for x in self.levels) and is_whole(numbers)
        # Codes that are stated out of their own order are only labels.
        numeric &= not self.ordered or len(set(np.sign(np.diff(numbers)))) == 1
        labels = self.levels if self.ordered else tuple(sorted(self.levels, key=folded))
        meanings: dict[Any, float] = {}
        for code, label in enumerate(labels):
            value = cell_value(label)
            meanings[folded(label)] = meanings[value] = (
                value if numeric and value is not None else code
            )
        meanings.pop(None, None)
        distinct, which = np.unique(cells, return_inverse=True)
        keys: list[Any] = distinct.tolist()
        if column is not None and column.labels:
            keys = [None if text is None else _key(text) for text in column.decode(distinct)]
        placed = np.array([meanings.get(key, np.nan) for key in keys])[which]
        levels = sorted(numbers.tolist()) if numeric else range(len(labels))
        shown = () if numeric else labels
        if (self.ordered and len(levels) <= MAX_RATINGS) or len(levels) == 2:
            return Column.rated(levels, shown), placed
        return Column("categorical", tuple(levels), shown), placed


def _key(text: str) -> Any:
    value = cell_value(text)
    return folded(text) if value is None or text.isalpha() else value

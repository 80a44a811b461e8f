"""Named columns of cells as they were found, before any is given a type."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_crosscat.data.parsing.cells import (
    SUMMARIES,
    counts_up,
    holds_words,
    is_binary,
    is_corner,
    is_quantity,
)
from ppl_crosscat.data.parsing.stated_scales import Scale
from ppl_crosscat.data.table import check_size, position
from ppl_crosscat.errors import InputError

_SHOWN = 5
_LAST = 4  # rows, among which a summary is looked for
_MANY_DISTINCT = 8  # whole numbers, which then look like identifiers
_RARE = 0.01  # the share of repeated names that can be told apart by a number


class Texts(NamedTuple):
    """A column of text, with each spelling held once."""

    spellings: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[str] | np.ndarray) -> "Texts":
        codes, spellings = pd.factorize(np.asarray(cells, object))
        return cls(spellings.tolist(), codes.astype(np.min_scalar_type(len(spellings))))

    def counts(self) -> Counter[str]:
        counts = np.bincount(self.codes, minlength=len(self.spellings)).tolist()
        return Counter(dict(zip(self.spellings, counts, strict=True)))

    def mapped(self, value_of: Callable[[str], float | None]) -> np.ndarray:
        return np.array(list(map(value_of, self.spellings)), float)[self.codes]

    def respelled(self, spellings: Mapping[str, str]) -> "Texts":
        new = Texts.of([spellings.get(text, text) for text in self.spellings])
        return Texts(new.spellings, new.codes[self.codes])

    def at(self, row: int) -> str:
        return self.spellings[self.codes[row]]

    def cells(self) -> list[str]:
        return np.array(self.spellings, object)[self.codes].tolist()


def as_texts(cells: Texts | np.ndarray) -> Texts:
    if isinstance(cells, Texts):
        return cells
    distinct, codes = np.unique(cells, return_inverse=True)
    return Texts([repr(x).removesuffix(".0").replace("nan", "") for x in distinct.tolist()], codes)


@dataclass
class Sheet:
    objects: Sequence[str]
    columns: dict[str, Texts | np.ndarray]
    lines: Sequence[int] | None = None  # of a file
    unit: str = "line"  # or "column", if the file was turned
    remarks: tuple[str, ...] = ()
    separator: str = ""  # of a text file
    declared: dict[str, Scale] = field(default_factory=dict)  # the levels of Categoricals

    @classmethod
    def of(
        cls, headings: Sequence[str], columns: Sequence[Texts | np.ndarray], *rest: object
    ) -> "Sheet":
        places: dict[str, int] = {}
        for place, heading in enumerate(headings, 1):
            if places.setdefault(heading, place) != place:
                raise InputError(
                    f"Two features are both named {heading!r}, in columns {places[heading]} and "
                    f"{place} of the header; rename one."
                )
        n_rows = len(columns[0].codes if isinstance(columns[0], Texts) else columns[0])
        check_size(n_rows, max(1, len(columns) - 1))
        objects = [f"object{i + 1}" for i in range(n_rows)]
        return cls(objects, dict(zip(headings, columns, strict=True)), *rest)  # type: ignore[arg-type]

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"{self.unit} {self.lines[row]}"

    def refusal(self, problem: str, wrong: dict[str, set[str]], hint: str = "") -> InputError:
        """Name the first cells that have the `wrong` spellings of each column."""
        found, total = [], 0
        for j, (name, spellings) in enumerate(wrong.items()):
            texts = as_texts(self.columns[name])
            rows = np.flatnonzero(texts.mapped(spellings.__contains__))
            found += [(i, j, name, texts.at(i)) for i in rows[:_SHOWN]]
            total += len(rows)
        shown = [
            f"{'' if self.lines is None else self.place(i) + ', '}row {self.objects[i]!r}, "
            f"column {name!r}: {text[:40]!r}"
            for i, _, name, text in sorted(found)[:_SHOWN]
        ]
        more = f"and {total - _SHOWN:,} more" if total > _SHOWN else ""
        return InputError("\n  ".join(filter(None, [problem, *shown, more, hint])))

    def take_names(self, names: str | bool | None, headed: bool = True) -> bool:
        """Let a column name the objects: the one given, or else the first if it seems to.

        Returns whether one does.
        """
        first, *others = self.columns
        if names is None:
            cells = as_texts(self.columns[first]).cells()
            names = _holds_names(cells, first if headed else None)
            second = self.columns[others[0]] if len(others) > 1 else None
            # An index that pandas or R saved before the real names.
            numbered = counts_up(cells) or cells == ["0", "1"]
            if names and is_corner(first) and numbered and _are_names(second):
                del self.columns[first]
                first = others[0]
        self._refuse_summaries(names if isinstance(names, str) and names in self.columns else first)
        if isinstance(names, str):
            position(names, tuple(self.columns), "column")
        if names is not False:
            heading = first if names is True else str(names)
            self.name_objects(as_texts(self.columns.pop(heading)).cells())
        return names is not False

    def _refuse_summaries(self, heading: str) -> None:
        cells = self.columns[heading]
        for row in range(max(1, len(self.objects) - _LAST), len(self.objects)):
            own = cells.at(row) if isinstance(cells, Texts) else ""
            for name in (own, self.objects[row]):
                # A label that recurs, such as "average", is not a summary.
                if (
                    name.lower().partition("(")[0].strip(": ") in SUMMARIES
                    and as_texts(cells).counts()[name] <= 1
                    and any(is_quantity(as_texts(x).at(row)) for x in self.columns.values())
                ):
                    raise InputError(
                        f"{self.place(row).capitalize()}, {name!r}, looks like a summary. "
                        "Remove it, or rename it."
                    )

    def name_objects(self, names: list[str]) -> None:
        self.objects = names
        if "" in names:
            raise InputError(f"{self.place(names.index('')).capitalize()} has no object name.")
        taken, rows, repeats = set(names), dict[str, int](), []
        if len(taken) == len(names):
            return
        for row, name in enumerate(names):
            if rows.setdefault(name, row) != row:
                repeats.append(row)
        name = names[repeats[0]]
        clash = f"{self.place(rows[name])} and {self.place(repeats[0])} are both named {name!r}"
        if len(repeats) > _RARE * len(names):
            raise InputError(
                f"The names of the objects must differ, but {clash}. Rename one or, if that "
                "column is a feature, read with names=False. If each row is one feature of an "
                "object, read with long=True."
            )
        copies: Counter[str] = Counter()
        for row in repeats:
            name = names[row]
            while names[row] in taken:
                copies[name] += 1
                names[row] = f"{name} ({copies[name] + 1})"
            taken.add(names[row])
        self.remarks += (f"Repeated names were numbered, {len(repeats):,} in all: {clash}.",)


def _are_names(cells: Texts | np.ndarray | None) -> bool:
    distinct = isinstance(cells, Texts) and len(cells.spellings) == len(cells.codes)
    return distinct and holds_words(cells.spellings)  # type: ignore[union-attr]


def _holds_names(cells: list[str], heading: str | None) -> bool:
    n_distinct = len(set(cells))
    if heading in ("", "Unnamed: 0") or counts_up(cells):
        return True
    if heading is not None and is_corner(heading):
        return n_distinct == len(cells) or not all(is_binary(cell) or not cell for cell in cells)
    if holds_words(cells):
        return 2 * n_distinct > len(cells)
    if n_distinct == len(cells) >= _MANY_DISTINCT and all(map(str.isdecimal, cells)):
        raise InputError(
            f"The first column ({', '.join(cells[:3])}, ...) could be identifiers or a feature. "
            "Head it 'id', or read with names=True or names=False."
        )
    return False

"""Columns that mark what is present, and leave the rest empty."""

from collections.abc import Collection

import numpy as np

from ppl_crosscat.data.parsing.cells import (
    TICKS,
    UNLESS_LABELS,
    cell_value,
    is_gap,
    is_word,
)
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts, as_texts
from ppl_crosscat.display import listing
from ppl_crosscat.errors import InputError

# Each column's different values, in which "2" stands for every number but 0 and 1.
Marks = dict[str, set[str]]


def read_ticks(sheet: Sheet, options: Options) -> bool:
    """Turn ticks into yes and the empty cells beside them into no. Say whether there were any."""
    marks = {
        name: _marks(cells, options.missing_for(name))
        for name, cells in sheet.columns.items()
        if options.types.get(name) not in ("ignore", "categorical")
    }
    gappy = {name for name in marks if _has_empty(sheet.columns[name])}
    # An x is no tick if it is also one label among others, or the opposite of a check mark.
    shared = {x for own in marks.values() if len(own) > 1 for x in own}
    ticked = {name for name, own in marks.items() if own and own <= TICKS - shared}
    single = {name for name in gappy if len(marks[name]) == 1 and not marks[name] & {"0", "2"}}
    if options.empty == "missing":
        for name in ticked:
            _fill(sheet, name, marks[name], "")
        return False
    if options.empty is not None:
        chosen = single | {name for name, own in marks.items() if own <= {*TICKS, "0", "1"}}
        _refuse_slips(sheet, marks, chosen, gappy)
        if options.empty == "zero":
            chosen |= {name for name, own in marks.items() if not any(map(is_word, own))}
    else:
        _refuse_doubtful(marks, [name for name in marks if name in single - ticked])
        chosen = ticked if ticked & gappy else set()
        if 2 * len(chosen) > sum(map(bool, marks.values())):
            chosen |= {name for name in gappy if marks[name] <= {"1"}}
    for name in chosen:
        _fill(sheet, name, marks[name], "0")
    if emptied := [name for name in marks if name in chosen and name in gappy]:
        sheet.remarks += (f"Empty cells were read as absent, or 0, in {listing(emptied)}.",)
    return bool(emptied)


def _refuse_doubtful(marks: Marks, single: list[str]) -> None:
    """Columns with only 1 or one word could be ticks, unless absence is written out elsewhere."""
    written = any("0" in own for own in marks.values())
    if any(marks[name] <= TICKS for name in single) or (len(single) > 1 and not written):
        raise InputError(
            f"The columns {listing(list(map(repr, single)))} each have one value and empty cells, "
            "like ticks. Read with empty='absent' if an empty cell means no, or with "
            "empty='missing' if it is unknown."
        )


def _refuse_slips(sheet: Sheet, marks: Marks, chosen: set[str], gappy: set[str]) -> None:
    slips = {}
    for name, own in marks.items():
        if len(own & TICKS) > 1 or (own & TICKS and name in gappy and name not in chosen):
            odd = own - TICKS or own
            slips[name] = {x for x in as_texts(sheet.columns[name]).spellings if _mark(x) in odd}
    if slips:
        hint = "Correct them, or give the column the type 'categorical'."
        raise sheet.refusal("These stand among ticks:", slips, hint)


def _mark(text: str) -> str:
    value = cell_value(text)
    if value is None or value != value:
        return text.casefold()
    return {0.0: "0", 1.0: "1"}.get(value, "2")


def _marks(cells: Texts | np.ndarray, missing: Collection[str]) -> set[str]:
    if not isinstance(cells, Texts):
        numbers = [x for text in missing if (x := cell_value(text)) is not None]
        seen = cells[~np.isin(cells, numbers)] if numbers else cells
        kinds = {"0": seen == 0, "1": seen == 1, "2": (seen != 0) & (seen != 1) & (seen == seen)}
        return {mark for mark, found in kinds.items() if found.any()}
    marks = {_mark(text) for text in cells.spellings if not is_gap(text, missing)}
    # Beside a word, None or a dash is the other label.
    if any(map(is_word, marks)):
        others = set(UNLESS_LABELS) - set(map(str.casefold, missing))
        marks |= others.intersection(map(str.casefold, cells.spellings))
    return marks


def _has_empty(cells: Texts | np.ndarray) -> bool:
    return "" in cells.spellings if isinstance(cells, Texts) else bool(np.isnan(cells).any())


def _fill(sheet: Sheet, name: str, marks: set[str], empty: str) -> None:
    cells = sheet.columns[name]
    if isinstance(cells, Texts):
        ticks = [x for x in cells.spellings if is_word(x) and x.casefold() in marks]
        # As words, to which no threshold applies.
        no = "no" if empty and ticks else empty
        sheet.columns[name] = cells.respelled({**dict.fromkeys(ticks, "yes"), "": no})
    elif empty:
        sheet.columns[name] = np.where(np.isnan(cells), 0.0, cells)

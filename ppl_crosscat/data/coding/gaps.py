"""Cells that are missing, however they are spelled."""

import math
from collections import Counter

import numpy as np

from ppl_crosscat.data.parsing.cells import (
    UNLESS_LABELS,
    as_float32,
    cell_value,
    is_binary,
    is_quantity,
    is_word,
)
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts
from ppl_crosscat.display import listing

_COULD_BE_LABELS = ("na", "null", "missing", "--", *UNLESS_LABELS)


def clear_gaps(sheet: Sheet, options: Options) -> None:
    """Spell every missing cell as empty, and count those that could have been something else."""
    kept = () if isinstance(options.not_missing, bool) else options.not_missing
    labels = {text.casefold() for text in kept}
    words, among_numbers = _words(sheet, options)
    asked, assumed = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for name, cells in sheet.columns.items():
        given = {text.casefold() for text in options.missing_for(name)}
        numbers = [x for text in given if (x := cell_value(text)) is not None]
        numbers += list(map(as_float32, numbers))
        if not isinstance(cells, Texts):
            if numbers and (coded := np.isin(cells, numbers)).any():
                sheet.columns[name] = np.where(coded, np.nan, cells)
                for code, count in zip(*np.unique(cells[coded], return_counts=True), strict=True):
                    asked[f"{code:.7g}", name] += count
            continue
        labelled, gaps = bool(words[name] - among_numbers), []
        for text, count in cells.counts().items():
            word, value = text.casefold(), cell_value(text)
            if not text or (text == "-" and "+" in cells.spellings):
                continue
            if word in given or value in numbers:
                asked[text, name] += count
                gaps.append(text)
            elif word in among_numbers or (value is not None and math.isnan(value)):
                if labelled and word in labels:
                    continue
                if word == "none" or (labelled and word in _COULD_BE_LABELS):
                    assumed[text, name] += count
                gaps.append(text)
        if gaps:
            sheet.columns[name] = cells.respelled(dict.fromkeys(gaps, ""))
    if taken := assumed + asked:
        listed = listing([f"{text!r} in {name!r} ({n:,})" for (text, name), n in taken.items()])
        hint = " If a word is a label, read with not_missing=WORD." if assumed else ""
        sheet.remarks += (f"Read as missing: {listed}.{hint}",)


def _words(sheet: Sheet, options: Options) -> tuple[dict[str, set[str]], set[str]]:
    """Each column's words; and those such as "None" that stand among numbers, so are no labels."""
    words, among_numbers = {}, set()
    for name, cells in sheet.columns.items():
        if isinstance(cells, Texts):
            own = {text.casefold() for text in cells.spellings if is_word(text)}
            words[name] = own = own - set(map(str.casefold, options.missing_for(name)))
            if own <= set(UNLESS_LABELS) and any(
                is_binary(text) or is_quantity(text) for text in cells.spellings
            ):
                among_numbers |= own
    return words, among_numbers

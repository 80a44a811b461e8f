"""Give each column of a sheet its type, and its cells their numbers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl_crosscat.data.cells import (
    UNLESS_LABELS,
    cell_value,
    folded,
    is_binary,
    is_quantity,
    is_word,
)
from ppl_crosscat.data.columns import KINDS, MAX_LEVELS, Column, is_whole
from ppl_crosscat.data.judging import are_slips, why_no_categories, why_unusable, words_among
from ppl_crosscat.data.sheet import Sheet, Texts, as_texts
from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import InputError, one_of

_TYPES = (*KINDS, "ignore")
# A thousand to some, and about one to others.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_FAILED_FORMULA = re.compile(r"#[A-Z][A-Z/0]+[!?]")
_OVERRIDE = "Correct them, read with missing=SPELLING, or give the column a type (types=, --type)."


def code_sheet(
    sheet: Sheet, types: Mapping[str, str], threshold: float | None, missing: Sequence[str]
) -> Table:
    for name, kind in types.items():
        position(name, tuple(sheet.columns), "feature")
        one_of(f"The type of {name!r}", kind, _TYPES, InputError)
    clear_gaps(sheet, missing)
    values, columns, left_out, slips = {}, {}, {}, {}
    for name, cells in sheet.columns.items():
        asked = types.get(name)
        counts = cells.counts() if isinstance(cells, Texts) else Counter()
        del counts[""]
        words = words_among(counts)
        why = (
            "on request" if asked == "ignore" else "" if asked else why_unusable(name, cells, words)
        )
        if why:
            left_out[name] = why
        elif not words:
            values[name] = cells.mapped(cell_value) if isinstance(cells, Texts) else cells
        elif failed := set(filter(_FAILED_FORMULA.fullmatch, words)):
            slips[name] = failed
        elif asked in ("count", "number") or (not asked and are_slips(words, counts)):
            slips[name] = words
        elif not asked and (why := why_no_categories(counts, len(sheet.objects))):
            left_out[name] = why
        else:
            columns[name], values[name] = _label(sheet, name, exact=bool(asked))
    if slips:
        raise sheet.refusal(
            "These cells cannot be read like the rest of their column:", slips, _OVERRIDE
        )
    if not values:
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in [*left_out.items()][:5])
        raise InputError(f"No column can be modelled.{reasons}")
    refuse_thousands(sheet, [name for name in values if name not in columns])
    for name, cells in values.items():
        if name in types:
            columns[name], values[name] = _as_asked(sheet, name, types[name], cells, columns)
        elif threshold is not None and name not in columns and not _in_words(sheet.columns[name]):
            columns[name] = replace(Column.labelled(["no", "yes"]), threshold=threshold)
            values[name] = np.where(np.isnan(cells), np.nan, cells >= threshold)
    cells = np.array(list(values.values())).T
    if np.isnan(cells).any() and (np.fmax.reduce(cells) <= np.fmin.reduce(cells)).mean() > 0.5:
        sheet.remarks += (
            "Most features have only one value. An empty cell is unknown, not absent.",
        )
    about = {"left_out": left_out, "remarks": sheet.remarks, "missing": tuple(missing)}
    return Table(cells, tuple(sheet.objects), tuple(values), columns=columns, **about)  # type: ignore[arg-type]


def clear_gaps(sheet: Sheet, missing: Sequence[str]) -> None:
    """Spell every missing cell as empty. "None" is a label unless it also stands among numbers."""
    own = {text.casefold() for text in missing}
    numbers = [x for text in missing if (x := cell_value(text)) is not None]
    for spellings in (x.spellings for x in sheet.columns.values() if isinstance(x, Texts)):
        words = {text.casefold() for text in spellings if is_word(text)} - own
        if words <= set(UNLESS_LABELS) and any(is_binary(x) or is_quantity(x) for x in spellings):
            own |= words

    def is_gap(text: str) -> bool:
        value = cell_value(text)
        return text.casefold() in own or (
            value is not None and (math.isnan(value) or value in numbers)
        )

    for name, cells in sheet.columns.items():
        if isinstance(cells, Texts):
            signs = {"-"} if "+" in cells.spellings else set()
            kept = Texts.of(["" if is_gap(x) and x not in signs else x for x in cells.spellings])
            sheet.columns[name] = Texts(kept.spellings, kept.codes[cells.codes])
        elif numbers:
            sheet.columns[name] = np.where(np.isin(cells, numbers), np.nan, cells)


def refuse_thousands(sheet: Sheet, names: Sequence[str]) -> None:
    texts = {n: c.spellings for n in names if isinstance(c := sheet.columns[n], Texts)}
    commas = [text for own in texts.values() for text in own if "," in text]
    decimal = "." if all(map(_THOUSANDS.fullmatch, commas)) else ","
    doubtful = {}
    for name, own in texts.items():
        marked = [match for match in map(_THOUSANDS.fullmatch, own) if match]
        # 1.250 beside 980 is written neither with fixed decimals nor with the fewest.
        small = [text for text in own if text.isdecimal() and len(text) < 4]
        grouped = small and len(small) + len(marked) == len(list(filter(None, own)))
        grouped = grouped and any(match[0].endswith("0") for match in marked)
        doubtful[name] = {m[0] for m in marked if m[1] != decimal or (grouped and not commas)}
    if any(doubtful.values()):
        problem = "These could be decimals or thousands. Save them without thousands' marks:"
        raise sheet.refusal(problem, doubtful)


def _in_words(cells: Texts | np.ndarray) -> bool:
    return isinstance(cells, Texts) and any(map(str.isalpha, cells.spellings))


def _label(sheet: Sheet, name: str, exact: bool) -> tuple[Column, np.ndarray]:
    """Number the labels in alphabetical order. Unless `exact`, letter case does not count."""
    cells, groups = as_texts(sheet.columns[name]), defaultdict(list)
    for text, _ in sorted(cells.counts().items(), key=lambda item: (-item[1], item[0])):
        if text:
            groups[folded(text), text * exact].append(text)
    merged = [texts for texts in groups.values() if len(texts) > 1]
    # As with the genotypes AA and Aa.
    if short := [texts for texts in merged if len(texts[0]) == 2 and is_word(texts[0])]:
        hint = "Spell them alike or, to keep them apart, give the column the type 'categorical'."
        raise sheet.refusal(f"{short[0]} could be one label or more:", {name: {short[0][1]}}, hint)
    if merged:
        alike = "; ".join(" and ".join(map(repr, texts)) for texts in merged[:3])
        sheet.remarks += (f"In {name!r}, these were read as one label: {alike}.",)
    ordered = [groups[key] for key in sorted(groups)]
    codes = {text: code for code, texts in enumerate(ordered) for text in texts}
    return Column.labelled([texts[0] for texts in ordered]), cells.mapped(codes.get)


def _as_asked(
    sheet: Sheet, name: str, kind: str, cells: np.ndarray, labelled: dict[str, Column]
) -> tuple[Column, np.ndarray]:
    column = labelled.get(name) or Column.of(kind, cells)  # type: ignore[arg-type]
    pair = kind == "binary" and len(np.unique(cells[~np.isnan(cells)])) == 2
    if (kind == "categorical" and not is_whole(cells)) or (pair and not column.admits(cells).all()):
        column, cells = _label(sheet, name, exact=True)
    if len(column.levels) > (2 if kind == "binary" else MAX_LEVELS):
        raise InputError(
            f"The column {name!r} has {len(column.levels):,} values, which is too many to be "
            f"{kind}. A categorical column can have {MAX_LEVELS:,}."
        )
    if not (admitted := column.admits(cells)).all():
        texts = as_texts(sheet.columns[name])
        wrong = {texts.spellings[code] for code in set(texts.codes[~admitted])}
        raise sheet.refusal(f"These cells do not fit the type {kind!r}:", {name: wrong})
    return column, cells

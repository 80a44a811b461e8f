"""Give each column of a sheet its type, and its cells their numbers."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppl_crosscat.data.coding.gaps import clear_gaps
from ppl_crosscat.data.coding.judging import are_slips, why_no_categories, why_unusable, words_among
from ppl_crosscat.data.coding.levels import settle_levels, with_ratings
from ppl_crosscat.data.coding.ticks import read_ticks
from ppl_crosscat.data.coding.totals import totals
from ppl_crosscat.data.columns import KINDS, MAX_LEVELS, Column, is_whole
from ppl_crosscat.data.parsing import missing_codes, numerals
from ppl_crosscat.data.parsing.cells import cell_value, folded, is_gap, is_word, reaches
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts, as_texts
from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import InputError, one_of

_TYPES = (*KINDS, "ignore")
_FAILED_FORMULA = re.compile(r"#[A-Z][A-Z/0]+[!?]")
_OVERRIDE = "Correct them, read with missing=SPELLING, or give the column a type (types=, --type)."


def code_sheet(sheet: Sheet, options: Options) -> Table:
    types, threshold, missing = options.types, options.threshold, options.missing
    for name in options.missing_in:
        position(name, tuple(sheet.columns), "feature")
    for name, kind in types.items():
        position(name, tuple(sheet.columns), "feature")
        one_of(f"The type of {name!r}", kind, _TYPES, InputError)
    read_numerals(sheet, options)
    if read_ticks(sheet, options) and options.empty is None:
        options = replace(options, empty="absent")
    clear_gaps(sheet, options)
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
    for name in totals({name: x for name, x in values.items() if name not in columns}):
        if name not in types and len(values) > 1:
            left_out[name] = "a total of other columns"
            del values[name]
    numbers = {name: x for name, x in values.items() if name not in columns}
    refuse_codes(sheet, missing_codes.suspects(numbers, options.not_missing))
    for name, cells in values.items():
        if types.get(name) == "ordinal":
            continue  # it may share the scale of others
        if name in types:
            columns[name], values[name] = _as_asked(sheet, name, types[name], cells, columns)
        elif threshold is not None and name not in columns and not _in_words(sheet.columns[name]):
            columns[name] = replace(Column.labelled(["no", "yes"]), threshold=threshold)
            values[name] = np.where(np.isnan(cells), np.nan, reaches(cells, threshold))
        elif name not in columns and _in_words(sheet.columns[name]):
            columns[name] = Column()
    settle_levels(sheet, options, columns, values)
    cells = np.array(list(values.values())).T
    if np.isnan(cells).any() and (np.fmax.reduce(cells) <= np.fmin.reduce(cells)).mean() > 0.5:
        sheet.remarks += (
            "Most features have only one value. An empty cell is unknown, not absent.",
        )
    about = {"left_out": left_out, "remarks": sheet.remarks, "missing": tuple(missing)}
    about["reading"] = options.for_new_objects()
    table = Table(cells, tuple(sheet.objects), tuple(values), columns=columns, **about)  # type: ignore[arg-type]
    table = with_ratings(table, [name for name, kind in types.items() if kind == "ordinal"])
    return _without_constants(table, types)


def _without_constants(table: Table, types: Mapping[str, str]) -> Table:
    """A number that never varies has no scale, and its density would only reward lumping."""
    constant = (table.values == table.values[0]).all(0) & (len(table.objects) > 2)
    constant &= [x.kind == "number" and name not in types for name, x in table.columns.items()]
    if constant.all() or not constant.any():
        return table
    kept = tuple(itertools.compress(table.features, ~constant))
    dropped = dict.fromkeys(itertools.compress(table.features, constant), "always the same number")
    return replace(
        table,
        values=table.values[:, ~constant],
        features=kept,
        columns={name: table.columns[name] for name in kept},
        left_out={**table.left_out, **dropped},
    )


def read_numerals(sheet: Sheet, options: Options) -> None:
    """Spell every number plainly."""
    texts = {
        name: cells
        for name, cells in sheet.columns.items()
        if isinstance(cells, Texts) and options.types.get(name) not in ("ignore", "categorical")
    }
    filled = {}
    for name, cells in texts.items():
        missing = options.missing_for(name)
        filled[name] = [x for x in cells.spellings if x[-1:].isdigit() or not is_gap(x, missing)]
    plain, doubtful = numerals.plain_numerals(
        filled,
        options.decimal,
        with_units=[name for name, kind in options.types.items() if kind in ("count", "number")],
        semicolons=sheet.separator == ";",
    )
    if doubtful:
        raise sheet.refusal(numerals.problem(options.decimal), doubtful, numerals.ADVICE)
    for name, spellings in plain.items():
        sheet.columns[name] = texts[name].respelled(spellings)


def refuse_codes(sheet: Sheet, found: Mapping[str, set[float]], hint: str = "") -> None:
    if codes := set[float]().union(*found.values()):
        wrong = {
            name: {x for x in as_texts(sheet.columns[name]).spellings if cell_value(x) in own}
            for name, own in found.items()
        }
        raise sheet.refusal(missing_codes.PROBLEM, wrong, missing_codes.advice(codes) + hint)


def _in_words(cells: Texts | np.ndarray) -> bool:
    return isinstance(cells, Texts) and any(map(str.isalpha, cells.spellings))


def _label(sheet: Sheet, name: str, exact: bool) -> tuple[Column, np.ndarray]:
    """Number the labels in alphabetical order. Unless `exact`, letter case does not count."""
    cells, groups = as_texts(sheet.columns[name]), defaultdict(list)
    for text, _ in sorted(cells.counts().items(), key=lambda item: (-item[1], item[0])):
        if text:
            groups[folded(text).rstrip("."), text * exact].append(text)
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

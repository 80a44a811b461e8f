"""New objects, read in the terms of a table that is already typed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ppl_crosscat.data.coding.gaps import clear_gaps
from ppl_crosscat.data.coding.sheets import read_numerals, refuse_codes
from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.parsing import missing_codes
from ppl_crosscat.data.parsing.cells import (
    TICKS,
    cell_value,
    folded,
    holds_words,
    is_corner,
    reaches,
)
from ppl_crosscat.data.parsing.frames import PARQUET, frame_sheet, has_names, read_parquet
from ppl_crosscat.data.parsing.headings import sheet_of, with_unanswered
from ppl_crosscat.data.parsing.lines import read_rows, rectangle
from ppl_crosscat.data.parsing.long_form import widened
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts, as_texts
from ppl_crosscat.data.parsing.subheadings import SAMPLE, find_subheadings
from ppl_crosscat.data.read import TableLike, array_frame, in_file
from ppl_crosscat.data.table import MAX_OBJECTS, Table, position
from ppl_crosscat.errors import InputError, suggestion

Rows: TypeAlias = "TableLike | Mapping[str, Any] | pd.Series | list[Mapping[str, Any]]"


def read_newcomers(source: Rows, table: Table) -> Table:
    """Features are matched by name, or by position if there are no names. Others are missing.

    Objects with no names are called new1, new2, and so on.
    """
    if isinstance(source, str | os.PathLike):
        with in_file(path := Path(source).expanduser()):
            if path.suffix.lower() in PARQUET:
                return read_newcomers(read_parquet(path), table)
            return _coded(_file_sheet(path, table), table, is_file=True)
    if isinstance(source, Table):
        # Its numbers were settled when it was read.
        settled = replace(table, reading={**table.reading, "not_missing": True})
        new = read_newcomers(source.to_frame(labels=True), settled)
        return replace(new, reading=table.reading)
    if isinstance(source, pd.Series):
        source = source.to_frame("new1" if source.name is None else source.name).T
    elif isinstance(source, Mapping):
        source = pd.DataFrame([source or {table.features[0]: None}], ["new1"], dtype=object)
    elif isinstance(source, list) and source and all(isinstance(row, Mapping) for row in source):
        source = pd.DataFrame(source, dtype=object)
    if isinstance(source, pd.DataFrame):
        sheet = frame_sheet(source)
        if not has_names(source):
            _name(sheet, table)
    else:
        sheet = _by_position(frame_sheet(array_frame(source)), table)
    return _coded(sheet, table)


def _options(table: Table) -> Options:
    return Options(missing=table.missing, **table.reading)


def _file_sheet(path: Path, table: Table) -> Sheet:
    options, known = _options(table), set(map(folded, table.features))
    found = read_rows(path, MAX_OBJECTS, "objects", options)
    matches = [len(known.intersection(map(folded, row.cells))) for row in found.rows[:100]]
    start, headed = int(np.argmax(matches)), any(matches)
    # In long form, the features' names run down a column, below a header that has none.
    if start and max(matches) == 1 and 2 * sum(matches) > len(matches):
        rows = rectangle(found.rows[start - 1 :])
        if wide := widened(
            sheet_of(rows, True), replace(options, empty=options.empty or "missing")
        ):
            return wide
    rows = rectangle(found.rows[start:])
    extra, sure = find_subheadings([row.cells for row in rows[:SAMPLE]], table.missing)
    if headed and sure:
        del rows[1 : 1 + extra]
    sheet = sheet_of(rows, headed)
    if not headed or not _has_names(sheet, table):
        sheet = with_unanswered(sheet, rows, headed, found.empty)
    sheet.separator = found.separator
    return _name(sheet, table) if headed else _by_position(sheet, table)


def _by_position(sheet: Sheet, table: Table) -> Sheet:
    if len(sheet.columns) != len(table.features):
        raise InputError(
            f"The rows have {len(sheet.columns)} columns and none is headed like a feature, such "
            f"as {table.features[0]!r}. Without a header they need all {len(table.features)}."
        )
    sheet.columns = dict(zip(table.features, sheet.columns.values(), strict=True))
    return _name(sheet, table)


def _has_names(sheet: Sheet, table: Table) -> bool:
    """A first column that is no feature may have the names. Otherwise it is refused later."""
    first, known = next(iter(sheet.columns)), (*table.features, *table.left_out)
    absent = [name for name in table.features if name not in sheet.columns]
    feature = folded(first) in map(folded, known) or suggestion(first, absent, cutoff=0.8)
    wordy = table.has_names and holds_words(as_texts(sheet.columns[first]).spellings)
    return not feature and (wordy or is_corner(first))


def _name(sheet: Sheet, table: Table) -> Sheet:
    sheet.objects = [f"new{i + 1}" for i in range(len(sheet.objects))]
    if _has_names(sheet, table):
        sheet.take_names(True)
    return sheet


def _coded(sheet: Sheet, table: Table, is_file: bool = False) -> Table:
    known = (*table.features, *table.left_out)
    spelled = {folded(name): name for name in known} | {name: name for name in known}
    columns = {
        spelled.get(name, spelled.get(folded(name), name)): cells
        for name, cells in sheet.columns.items()
    }
    if len(columns) < len(sheet.columns):
        raise InputError("Two columns name the same feature.")
    sheet.columns = {
        n: c for n, c in columns.items() if position(n, known, "feature") < table.shape[1]
    }
    options = _options(table)
    labelled = [n for n, x in table.columns.items() if x.labels and x.threshold is None]
    read_numerals(sheet, replace(options, types=dict.fromkeys(labelled, "categorical")))
    as_given = {name: as_texts(cells) for name, cells in sheet.columns.items()}
    if options.empty in ("absent", "zero"):
        as_given |= _ticked(as_given, table, is_file)
    sheet.columns = {**as_given}
    clear_gaps(sheet, options)
    _refuse_codes(sheet, table, [name for name in sheet.columns if name not in labelled])
    values = np.full((len(sheet.objects), len(table.features)), np.nan)
    for name, cells in sheet.columns.items():
        assert isinstance(cells, Texts)
        column = table.columns[name]
        # A label of the table's own is never a gap.
        gaps = set(as_given[name].spellings) - {*cells.spellings, *column.labels}
        cells = as_given[name]
        meanings = {x: _value("" if x in gaps else x, column) for x in cells.spellings}
        if wrong := {text for text, value in meanings.items() if value is None}:
            shown = ", ".join(map(column.name_of, column.levels[:10]))
            allowed = f"one of {shown}{', ...' if len(column.levels) > 10 else ''}" if shown else ""
            problem = f"In the fit, {name!r} is {allowed or 'a ' + column.kind}. These are not:"
            raise sheet.refusal(problem, {name: wrong})
        values[:, table.features.index(name)] = cells.mapped(meanings.get)
    return replace(table, values=values, objects=tuple(sheet.objects), note="", remarks=())


def _ticked(columns: dict[str, Texts], table: Table, is_file: bool) -> dict[str, Texts]:
    """Empty cells are absent, as in the table. In Python, NaN stays unknown unless beside ticks."""
    zero = table.reading["empty"] == "zero"
    own = {
        name: cells
        for name, cells in columns.items()
        if not (column := table.columns[name]).labels or (zero and column.threshold is not None)
        if zero or column.kind == "binary"
    }
    ticks = {x: "1" for cells in own.values() for x in cells.spellings if x.casefold() in TICKS}
    spellings = {**ticks, "": "0"} if ticks or is_file else {}
    return {name: cells.respelled(spellings) for name, cells in own.items()}


def _refuse_codes(sheet: Sheet, table: Table, names: list[str]) -> None:
    """New numbers are set against the table's own."""
    pooled, accepted = {}, {}
    for name in names:
        threshold = table.columns[name].threshold
        new = as_texts(sheet.columns[name]).mapped(cell_value)
        if threshold is None:
            accepted[name] = table.values[:, table.features.index(name)]
        else:  # its numbers are gone, so the threshold stands for the middle of their scale
            accepted[name] = np.array([0, 2 * threshold])
        # Other single digits are for the program's cell family to judge.
        if (np.abs(new) > 9).any() or (new < 0).any():
            pooled[name] = np.concatenate([accepted[name], new])
    found = missing_codes.suspects(pooled, _options(table).not_missing)
    found = {name: {x for x in own if x not in accepted[name]} for name, own in found.items()}
    refuse_codes(sheet, found, " New objects take the options of the fit's table.")


def _value(text: str, column: Column) -> float | None:
    """Whether a number is possible is for the program's cell family to say."""
    value = cell_value(text)
    if not text or not column.labels:
        return None if text.isalpha() and column.kind != "binary" else value
    if text not in column.labels:
        text = text.removeprefix("'")  # as exported, so that a spreadsheet would not run it
    if column.threshold is not None:
        return value if value is None or text.isalpha() else float(reaches(value, column.threshold))
    labels = column.labels if text in column.labels else tuple(map(folded, column.labels))
    wanted = text if text in column.labels else folded(text)
    return float(labels.index(wanted)) if labels.count(wanted) == 1 else None

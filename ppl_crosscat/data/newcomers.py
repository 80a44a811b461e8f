"""New objects, read in the terms of a table that is already typed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ppl_crosscat.data.cells import cell_value, folded, holds_words, is_corner
from ppl_crosscat.data.coding import clear_gaps, refuse_thousands
from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.frames import PARQUET, frame_sheet, has_names, read_parquet
from ppl_crosscat.data.headings import sheet_of
from ppl_crosscat.data.lines import read_rows, rectangle
from ppl_crosscat.data.read import TableLike, array_frame, in_file
from ppl_crosscat.data.sheet import Sheet, Texts, as_texts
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
            return _coded(_file_sheet(path, table), table)
    if isinstance(source, Table):
        source = source.to_frame(labels=True)
    elif isinstance(source, pd.Series):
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


def _file_sheet(path: Path, table: Table) -> Sheet:
    rows, known = read_rows(path, MAX_OBJECTS, "objects"), set(map(folded, table.features))
    matches = [len(known.intersection(map(folded, row.cells))) for row in rows[:100]]
    if not any(matches):
        return _by_position(sheet_of(rectangle(rows), headed=False), table)
    return _name(sheet_of(rectangle(rows[int(np.argmax(matches)) :]), headed=True), table)


def _by_position(sheet: Sheet, table: Table) -> Sheet:
    if len(sheet.columns) != len(table.features):
        raise InputError(
            f"The rows have {len(sheet.columns)} columns and none is headed like a feature, such "
            f"as {table.features[0]!r}. Without a header they need all {len(table.features)}."
        )
    sheet.columns = dict(zip(table.features, sheet.columns.values(), strict=True))
    return _name(sheet, table)


def _name(sheet: Sheet, table: Table) -> Sheet:
    """A first column that is no feature may have the names. Otherwise it is refused later."""
    first, known = next(iter(sheet.columns)), (*table.features, *table.left_out)
    absent = [name for name in table.features if name not in sheet.columns]
    feature = folded(first) in map(folded, known) or suggestion(first, absent, cutoff=0.8)
    sheet.objects = [f"new{i + 1}" for i in range(len(sheet.objects))]
    wordy = table.has_names and holds_words(as_texts(sheet.columns[first]).spellings)
    if not feature and (wordy or is_corner(first)):
        sheet.take_names(True)
    return sheet


def _coded(sheet: Sheet, table: Table) -> Table:
    known = (*table.features, *table.left_out)
    spelled = {folded(name): name for name in known} | {name: name for name in known}
    columns = {
        spelled.get(name, spelled.get(folded(name), name)): as_texts(cells)
        for name, cells in sheet.columns.items()
    }
    if len(columns) < len(sheet.columns):
        raise InputError("Two columns name the same feature.")
    sheet.columns = {
        n: c for n, c in columns.items() if position(n, known, "feature") < table.shape[1]
    }
    as_given = dict(columns)
    clear_gaps(sheet, table.missing)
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
            allowed = f"one of {shown}{', ...' * (len(column.levels) > 10)}" if shown else ""
            problem = f"In the fit, {name!r} is {allowed or 'a ' + column.kind}. These are not:"
            raise sheet.refusal(problem, {name: wrong})
        values[:, table.features.index(name)] = cells.mapped(meanings.get)
    refuse_thousands(sheet, [name for name in sheet.columns if not table.columns[name].labels])
    return replace(table, values=values, objects=tuple(sheet.objects), note="", remarks=())


def _value(text: str, column: Column) -> float | None:
    """Whether a number is possible is for the program's cell family to say."""
    value = cell_value(text)
    if not text or not column.labels:
        return None if text.isalpha() and column.kind != "binary" else value
    if text not in column.labels:
        text = text.removeprefix("'")  # as exported, so that a spreadsheet would not run it
    if column.threshold is not None:
        return value if value is None or text.isalpha() else float(value >= column.threshold)
    labels = column.labels if text in column.labels else tuple(map(folded, column.labels))
    wanted = text if text in column.labels else folded(text)
    return float(labels.index(wanted)) if labels.count(wanted) == 1 else None

"""Settle the values that each column could have had, beyond those that it happens to have."""

from dataclasses import replace

import numpy as np

from ppl_crosscat.data.coding.label_sets import shared_labels
from ppl_crosscat.data.columns import MAX_RATINGS, Column, is_whole, value_counts
from ppl_crosscat.data.parsing.cells import cell_value, is_gap
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, as_texts
from ppl_crosscat.data.parsing.stated_scales import Scale
from ppl_crosscat.data.scales import shared_scales
from ppl_crosscat.data.table import Table
from ppl_crosscat.display import listing
from ppl_crosscat.errors import InputError


def settle_levels(
    sheet: Sheet, options: Options, columns: dict[str, Column], values: dict[str, np.ndarray]
) -> None:
    """Change `columns` and `values`. Plain numbers are left to the table, which infers theirs."""
    stated = dict(options.scales)
    for name, scale in sheet.declared.items():
        asked = options.types.get(name)
        if name in values and name not in stated and asked in (None, "categorical", "ordinal"):
            levels = tuple(x for x in scale.levels if not is_gap(x, options.missing_for(name)))
            counted = name in columns and columns[name].threshold is not None
            if len(levels) > 1 and not counted:
                stated[name] = Scale(levels, asked == "ordinal" if asked else scale.ordered)
    for name, scale in stated.items():
        column, cells = scale.place(columns.get(name), values[name])
        if (wrong := np.isnan(cells) & ~np.isnan(values[name])).any():
            texts = as_texts(sheet.columns[name])
            spellings = {texts.spellings[code] for code in set(texts.codes[wrong])}
            problem = f"These cells are not on the scale {listing(scale.levels)}:"
            raise sheet.refusal(problem, {name: spellings})
        columns[name], values[name] = column, cells
    free = [name for name in values if name not in stated and name not in options.types]
    if options.scale is not None:
        free = _on_common_scale(options.scale, free, columns, values)
    _share_labels(sheet, free, columns, values)
    unordered = [name for name, kind in options.types.items() if kind == "categorical"]
    coded = [name for name in unordered if name not in stated and not columns[name].labels]
    scales = shared_scales({j: value_counts(values[name]) for j, name in enumerate(coded)})
    columns.update({coded[j]: Column("categorical", levels) for j, levels in scales.items()})


def with_ratings(table: Table, names: list[str]) -> Table:
    """Make those features ordinal, on a scale of their own if they share none."""
    columns = dict(table.columns)
    for name in names:
        column, cells = columns[name], table.values[:, table.features.index(name)]
        if column.kind != "ordinal":
            seen = cells[~np.isnan(cells)]
            few = len(seen) and is_whole(seen) and 0 < np.ptp(seen) < MAX_RATINGS
            if column.labels or not few:
                raise InputError(
                    f"The scale of {name!r} is not known. Give it as the column's type, as in "
                    f"'1..7' or 'low<middle<high'. It can have {MAX_RATINGS} values."
                )
            columns[name] = Column.of("ordinal", cells)
    return replace(table, columns=columns) if names else table


def _on_common_scale(
    scale: Scale, names: list[str], columns: dict[str, Column], values: dict[str, np.ndarray]
) -> list[str]:
    """Put those columns on it whose cells all fit, and return the others."""
    others, worded = [], any(cell_value(x) is None for x in scale.levels)
    for name in names:
        column, cells = scale.place(columns.get(name), values[name])
        # Yes and no are not the 1 and 0 of a scale of numbers.
        if (np.isnan(cells) == np.isnan(values[name])).all() and worded == (name in columns):
            columns[name], values[name] = column, cells
        else:
            others.append(name)
    if others == names:
        raise InputError(f"No column has all its cells on the scale {listing(scale.levels)}.")
    return others


def _share_labels(
    sheet: Sheet, names: list[str], columns: dict[str, Column], values: dict[str, np.ndarray]
) -> None:
    labelled = {x: columns[x] for x in names if x in columns and columns[x].labels}
    labelled = {name: column for name, column in labelled.items() if column.threshold is None}
    widened = []
    for name, (column, codes) in shared_labels(labelled).items():
        if len(column.labels) > len(codes) and column.labels[-1] != f"not {column.labels[0]}":
            widened.append(name)
        seen = ~np.isnan(values[name])
        values[name][seen] = codes[values[name][seen].astype(int)]
        columns[name] = column
    if widened:
        sheet.remarks += (f"The labels of other columns are also allowed in {listing(widened)}.",)

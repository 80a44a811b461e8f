"""People's ratings of how alike two objects are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from ppl_crosscat.data.parsing import missing_codes
from ppl_crosscat.data.parsing.options import Options, Spellings
from ppl_crosscat.data.parsing.records import plain_name
from ppl_crosscat.data.parsing.sort_shapes import MAX_OBJECTS
from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Similarity:
    """Ratings of pairs. Make them with `read_similarity`."""

    values: Float[np.ndarray, "objects objects"]  # symmetric; NaN for a pair with no rating
    objects: tuple[str, ...]
    name: str = "similarities"

    def __repr__(self) -> str:
        return f"<{self.name}: similarities of {len(self.objects)} objects>"


def read_similarity(
    source: "TableLike | Similarity",
    *,
    missing: Spellings = (),
    not_missing: Spellings | bool = (),
    long: Sequence[str] | bool | None = None,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Similarity:
    """Read a matrix with the objects' names on both sides. Higher means more alike.

    One triangle is enough. Where both are given, they are averaged. The options are those of
    `read_table`; with `long`, there is a row for each pair.
    """
    if isinstance(source, Similarity):
        return source
    table = source
    if not isinstance(table, Table):
        # Codes are looked for below, among all the pairs at once.
        table = read_table(
            source,
            missing=missing,
            not_missing=True,
            empty="missing",
            long=long,
            header=header,
            decimal=decimal,
            encoding=encoding,
            sheet=sheet,
        )
    if worded := [name for name, column in table.columns.items() if column.labels]:
        raise InputError(f"{table.name}: similarities are numbers, but {worded[0]!r} has words.")
    if long:
        table = _square(table)
    rows, columns = (
        [plain_name(name) for name in side] for side in (table.objects, table.features)
    )
    if odd := sorted(set(rows) ^ set(columns)) or [r for r in rows if rows.count(r) > 1]:
        raise InputError(
            f"{table.name}: a similarity matrix has each name once among its rows and once among "
            f"its columns, which {odd[0]!r} is not."
        )
    if not 3 <= len(rows) <= MAX_OBJECTS:
        raise InputError(f"{table.name}: a similarity matrix has 3 to {MAX_OBJECTS} objects.")
    values = table.values[:, [columns.index(name) for name in rows]]
    upper = np.triu(np.ones(values.shape, bool), 1)
    pairs = {"": values[upper | upper.T]}
    if found := missing_codes.suspects(pairs, Options.of(not_missing=not_missing).not_missing):
        row, column = np.argwhere(np.isin(values, list(found[""])) & (upper | upper.T))[0]
        raise InputError(
            f"{table.name}: some similarities, as of {table.objects[row]!r} and "
            f"{table.objects[column]!r}, look like codes for missing. "
            f"{missing_codes.advice(found[''])}"
        )
    # Some programs write zeros for the triangle that they leave out.
    for half in (upper, upper.T):
        if not values[half].any() and np.nan_to_num(values[half.T]).any():
            values[half] = np.nan
    values = (np.fmax(values, values.T) + np.fmin(values, values.T)) / 2
    if np.isnan(values[upper]).all():
        raise InputError(f"{table.name}: no pair has a similarity.")
    if (np.diag(values) < np.nanmean(values[upper])).all():
        raise InputError(
            f"{table.name}: objects are less like themselves than like others, so these look like "
            "distances. Subtract them from their maximum; or, if they are similarities, leave the "
            "diagonal empty."
        )
    return Similarity(values, table.objects, table.name)


def _square(table: Table) -> Table:
    """A list of pairs need not have every object on both sides."""
    frame = table.to_frame()
    names = pd.Index([*table.objects, *table.features]).unique()
    values = frame.reindex(index=names, columns=names).to_numpy()
    return Table(values, tuple(names), tuple(names), table.name)

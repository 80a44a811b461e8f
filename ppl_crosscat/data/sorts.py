"""What people did: their sorts of the objects, or their ratings of similarity."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_crosscat.data.cells import SUMMARIES
from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.records import (
    PARTICIPANT,
    UNNAMED,
    Source,
    find_column,
    labels,
    name_of,
    plain_name,
    records,
    refuse_rows,
)
from ppl_crosscat.errors import InputError

UNPLACED = -1
MAX_OBJECTS, MAX_SORTS = 300, 20_000

_SORT = ("sort", "sortid", "sortno", "sortnumber", "trial", "round")
_OBJECT = ("object", "item", "stimulus", "card", "term", "word")
_PILE = ("pile", "category", "group", "cluster")


@dataclass(frozen=True, eq=False, repr=False)
class Sorts:
    """People's sorts. Make them with `read_sorts`."""

    piles: np.ndarray  # (sorts, objects): numbered in order of appearance, or UNPLACED
    objects: tuple[str, ...]
    participants: tuple[str, ...]  # who made each sort
    name: str = "sorts"
    remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = f"{len(self.piles):,} sorts of {len(self.objects)} objects"
        return f"<{self.name}: {size} by {len(set(self.participants)):,} participants>"


@dataclass(frozen=True, eq=False, repr=False)
class Similarity:
    """Ratings of pairs. Make them with `read_similarity`."""

    values: np.ndarray  # (objects, objects), symmetric; NaN for a pair with no rating
    objects: tuple[str, ...]
    name: str = "similarities"

    def __repr__(self) -> str:
        return f"<{self.name}: similarities of {len(self.objects)} objects>"


def read_sorts(source: "Source | Sorts") -> Sorts:
    """Read a row for each sort with a column for each object, or a row for each placement.

    The first shape may have the columns participant and sort. The second has participant, object,
    pile and, if anyone sorted twice, sort. An empty pile means that the object was not placed.
    """
    if isinstance(source, Sorts):
        return source
    with records(source) as frame:
        who, which, item, pile = (
            find_column(frame, x) for x in (PARTICIPANT, _SORT, _OBJECT, _PILE)
        )
        for column in filter(None, (who, which)):
            refuse_rows(labels(frame[column]) == "", frame[column], "must not be empty or NA")
        remarks: tuple[str, ...] = ()
        if item is not None and pile is not None:
            people, piles = _from_placements(frame, who, which, item, pile)
        else:
            people, piles, remarks = _from_rows(frame, who, which)
        for column in piles:
            coded = piles[column].str.fullmatch(r"-\d+(\.0)?").astype(bool)
            refuse_rows(
                coded, piles[column], "has piles that look like codes for missing; empty them"
            )
        _check_size(*piles.shape)
        codes = np.array([in_order(row) for row in labels(piles).to_numpy()])
        kept = (codes != UNPLACED).any(1)
        if not kept.any():
            raise InputError("No object is in any pile.")
    names = tuple(map(str, np.asarray(people)[kept]))
    return Sorts(codes[kept], tuple(piles.columns), names, name_of(source, "sorts"), remarks)


def in_order(piles: np.ndarray) -> np.ndarray:
    """Number the piles by first appearance, so that equal sorts look equal."""
    placed = piles != ("" if piles.dtype == object else UNPLACED)
    codes = np.full(len(piles), UNPLACED)
    codes[placed] = pd.factorize(piles[placed])[0]
    return codes


def _from_rows(
    frame: pd.DataFrame, who: str | None, which: str | None
) -> tuple[pd.Series, pd.DataFrame, tuple[str, ...]]:
    unnamed = [heading for heading in frame if plain_name(heading) in UNNAMED]
    if {*map(plain_name, frame.iloc[:, 0])} == {*map(plain_name, frame.columns[1:])}:
        raise InputError(
            "The rows have the same names as the columns, like a similarity matrix. For that, use "
            "--similarity or read_similarity."
        )
    piles, who = (
        frame.drop(columns=[who, which, *unnamed], errors="ignore"),
        who or next(iter(unnamed), None),
    )
    if who is None:
        remark = "There is no column 'participant', so each sort counts as another person's."
        return pd.Series(range(len(frame))), piles, (remark,)
    people = labels(frame[who])
    refuse_rows(people.str.rstrip(":").isin(SUMMARIES), frame[who], "has a summary; remove it")
    if which is not None:
        refuse_rows(
            labels(frame[[who, which]]).duplicated(), frame[which], "has a person's sort twice"
        )
    return people, piles, ()


def _from_placements(
    frame: pd.DataFrame, who: str | None, which: str | None, item: str, pile: str
) -> tuple[pd.Index, pd.DataFrame]:
    if who is None:
        raise InputError(f"Beside the columns {item!r} and {pile!r} there must be 'participant'.")
    refuse_rows(frame[item] == "", frame[item], "must not be empty")
    spelling = frame[item].groupby(frame[item].map(plain_name).to_numpy()).transform("first")
    number = "" if which is None else labels(frame[which])
    keys = pd.DataFrame({"who": labels(frame[who]), "which": number, "object": spelling})
    hint = " (with several sorts a person, add the column 'sort')" * (which is None)
    refuse_rows(keys.duplicated(), frame[item], f"has an object twice in one sort{hint}")
    _check_size(len(keys[["who", "which"]].drop_duplicates()), spelling.nunique())
    wide = keys.assign(pile=frame[pile]).pivot(
        index=["who", "which"], columns="object", values="pile"
    )
    return wide.index.get_level_values("who"), wide[spelling.unique()].fillna("")


def _check_size(n_sorts: int, n_objects: int) -> None:
    if not 3 <= n_objects <= MAX_OBJECTS or n_sorts > MAX_SORTS:
        raise InputError(
            f"Found {n_sorts:,} sorts of {n_objects:,} objects. There must be 3 to {MAX_OBJECTS} "
            f"objects and at most {MAX_SORTS:,} sorts. Give each object a column, or use the "
            "columns participant, sort, object and pile."
        )


def read_similarity(source: "TableLike | Similarity") -> Similarity:
    """Read a matrix with the objects' names on both sides. Higher means more alike.

    One triangle is enough. Where both are given, they are averaged.
    """
    if isinstance(source, Similarity):
        return source
    table = read_table(source)
    if worded := [name for name, column in table.columns.items() if column.labels]:
        raise InputError(f"{table.name}: similarities are numbers, but {worded[0]!r} has words.")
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

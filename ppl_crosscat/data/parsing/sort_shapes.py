"""The shapes in which sorts come: a row for each sort, for each placement or for each pile."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_crosscat.data.parsing.cells import SUMMARIES, TICKS, cell_value, is_word
from ppl_crosscat.data.parsing.records import UNNAMED, labels, plain_name, refuse_rows
from ppl_crosscat.display import listing
from ppl_crosscat.errors import InputError

SHAPES = ("sorts", "placements", "piles")
MAX_OBJECTS, MAX_SORTS = 300, 20_000

_FEW_COLUMNS = 16  # an export of placements has no more
_BY_SORT = "If each row is a whole sort, read with shape='sorts'."


class Headings(NamedTuple):
    participant: str | None
    sort: str | None
    object: str | None
    pile: str | None


class Piles(NamedTuple):
    people: list[str]
    labels: pd.DataFrame  # a row for each sort, and a column for each object
    remarks: tuple[str, ...] = ()


def read_piles(frame: pd.DataFrame, headings: Headings, shape: str | None) -> Piles:
    who, which, item, pile = headings
    for column in filter(None, (who, which)):
        refuse_rows(labels(frame[column]) == "", frame[column], "must not be empty or NA")
    if shape == "placements" or (shape is None and item is not None and pile is not None):
        return _from_placements(frame, headings)
    if {*map(plain_name, frame.iloc[:, 0])} == {*map(plain_name, frame.columns[1:])}:
        raise InputError(
            "The rows have the same names as the columns, like a similarity matrix. For that, use "
            "--similarity or read_similarity."
        )
    unnamed = [heading for heading in frame if plain_name(heading) in UNNAMED]
    cells = frame.drop(columns=[who, which, *unnamed], errors="ignore")
    if shape != "sorts":
        sorts = _keys(frame, who, which)
        found = _from_piles(
            cells.drop(columns=[pile], errors="ignore"), sorts, bool(shape), bool(pile)
        )
        if found is not None:
            return found
        _refuse_placements(frame, cells, who)
        if pile is not None:
            raise InputError(
                f"There is a column {pile!r}. If each row is one pile, give each of its members a "
                f"cell of its own and read with shape='piles'. {_BY_SORT}"
            )
        if item in cells and who is None and frame[item].is_unique:
            people = cells.set_index(item).T.rename_axis(columns=None)
            return Piles(
                list(people.index), people, ("Each column was read as one person's sort.",)
            )
    return _from_sorts(frame, cells, who or next(iter(unnamed), None), which)


def check_size(n_sorts: int, n_objects: int) -> None:
    if not 3 <= n_objects <= MAX_OBJECTS or n_sorts > MAX_SORTS:
        raise InputError(
            f"Found {n_sorts:,} sorts of {n_objects:,} objects. There must be 3 to {MAX_OBJECTS} "
            f"objects and at most {MAX_SORTS:,} sorts. Give each object a column, or name the "
            "columns with participant=, object= and pile=."
        )


def _keys(frame: pd.DataFrame, who: str | None, which: str | None) -> pd.DataFrame:
    """The sort that each row belongs to."""
    own = {"who": "1" if who is None else labels(frame[who])}
    return pd.DataFrame(
        {**own, "which": "" if which is None else labels(frame[which])}, frame.index
    )


def _from_sorts(
    frame: pd.DataFrame, cells: pd.DataFrame, who: str | None, which: str | None
) -> Piles:
    if who is None:
        remark = "There is no column 'participant', so each sort counts as another person's."
        return Piles(list(map(str, range(len(frame)))), cells, (remark,))
    people = labels(frame[who])
    refuse_rows(people.str.rstrip(":").isin(SUMMARIES), frame[who], "has a summary; remove it")
    if which is not None:
        repeated = _keys(frame, who, which).duplicated()
        refuse_rows(repeated, frame[which], "has a person's sort twice")
    return Piles(list(people), cells)


def _from_placements(frame: pd.DataFrame, headings: Headings) -> Piles:
    who, which, item, pile = headings
    if item is None or pile is None:
        raise InputError("Name the columns of the objects and their piles with object= and pile=.")
    if who is None:
        raise InputError(
            f"Beside the columns {item!r} and {pile!r} there must be 'participant'. If it has "
            "another heading, give that with participant=."
        )
    refuse_rows(frame[item] == "", frame[item], "must not be empty")
    hint = "" if which else " (with several sorts a person, add the column 'sort' or give sort=)"
    return _pivot(_keys(frame, who, which), frame[item], frame[pile], hint)


def _pivot(sorts: pd.DataFrame, objects: pd.Series, piles: pd.Series, hint: str = "") -> Piles:
    spelling = objects.groupby(objects.map(plain_name).to_numpy()).transform("first")
    keys = sorts.assign(object=spelling.to_numpy())
    refuse_rows(keys.duplicated().to_numpy(), objects, f"has an object twice in one sort{hint}")
    check_size(len(sorts.drop_duplicates()), spelling.nunique())
    placed = keys.assign(pile=piles.to_numpy())
    wide = placed.pivot(index=["who", "which"], columns="object", values="pile")
    return Piles(list(wide.index.get_level_values("who")), wide[spelling.unique()].fillna(""))


def _from_piles(cells: pd.DataFrame, sorts: pd.DataFrame, asked: bool, named: bool) -> Piles | None:
    """A row that is a pile marks its members, or lists them. `named` if a column names it."""
    if cells.empty or not (asked or sorts.duplicated().any()):
        return None
    texts, groups = labels(cells), sorts.groupby(["who", "which"], sort=False).ngroup().to_numpy()
    spellings = pd.unique(texts.to_numpy().ravel())
    marks = [x for x in spellings if x in TICKS or cell_value(x) == 1]
    fitting = texts.isin([*marks, *(x for x in spellings if not x or cell_value(x) == 0)])
    if marked := bool(marks) and fitting.all().mean() > 0.5:
        # A column with no marks at all names the piles, or comments on them.
        beside = [x for x in cells if not (fitting[x].all() or texts[x].isin(marks).any())]
        cells = cells.drop(columns=beside)
        rows, columns = np.nonzero(texts[cells.columns].isin(marks).to_numpy())
        members = cells.columns.to_numpy()[columns]
    else:
        rows, columns = np.nonzero((texts != "").to_numpy())
        beside, members = [], cells.to_numpy()[rows, columns]
    if not len(rows):
        return None
    if not asked:
        placed = pd.DataFrame({"sort": groups[rows], "member": members})
        if marked:
            placed = placed[placed["member"].isin(fitting.columns[fitting.all()])]
            likely, sure = _marks_piles(placed, fitting.columns[fitting.all()], np.bincount(groups))
        else:
            likely, sure = _lists_piles(placed), named
        if not likely:
            return None
        if not sure:
            raise InputError(
                f"If each row is one pile, as it seems, read with shape='piles'. {_BY_SORT}"
            )
    for name in cells.columns if marked else []:
        hint = "If it is no object, head it 'pile' or give pile=."
        refuse_rows(~fitting[name], cells[name], "must have only 1, 0 or ticks", hint)
    objects = pd.Series(members, cells.index[rows], object, "objects")
    hint = " (with several sorts a person, add the column 'sort' or give sort=)"
    found = _pivot(sorts.iloc[rows], objects, pd.Series([f"pile {row}" for row in rows]), hint)
    piles = found.labels.reindex(columns=cells.columns, fill_value="") if marked else found.labels
    left_out = f" These columns are left out: {listing(beside)}." if beside else ""
    return Piles(found.people, piles, (f"Each row was read as one pile.{left_out}",))


def _marks_piles(placed: pd.DataFrame, objects: pd.Index, n_rows: np.ndarray) -> tuple[bool, bool]:
    """Whether that is likely, and whether it is sure: every object comes up once in a sort."""
    times = pd.crosstab(placed["sort"], placed["member"]).reindex(columns=objects, fill_value=0)
    times = times[n_rows[times.index] > 1]
    least, most = times.min(axis=1), times.max(axis=1)
    return ((most == least) | (most == 1)).mean() > 0.5, (least * most == 1).mean() > 0.5


def _lists_piles(placed: pd.DataFrame) -> bool:
    """The labels of piles recur within a sort. The names of objects recur only between sorts."""
    names = placed["member"].unique()
    shared = len(names) < 0.9 * len(placed)
    return shared and placed.duplicated().mean() < 0.1 and all(map(is_word, names))


def _refuse_placements(frame: pd.DataFrame, cells: pd.DataFrame, who: str | None) -> None:
    """Under other headings, placements show by one column running through the objects for each
    value of another."""
    if frame.shape[1] > _FEW_COLUMNS:
        return
    counts = frame.nunique()
    for person, item in permutations(frame.columns, 2):
        if item not in cells or person not in ([who] if who else cells):
            continue
        crossed = 2 <= counts[person] <= len(frame) / 3 and 3 <= counts[item] <= len(frame) / 1.5
        if crossed and frame.duplicated([person, item]).mean() < 0.02:
            raise InputError(
                f"There seems to be a row for each pair of {person!r} and {item!r}. If each row "
                "places one object, name the columns with participant=, object= and pile=. "
                f"{_BY_SORT}"
            )

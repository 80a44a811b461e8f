"""People's sorts of the objects."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int

from ppl_crosscat.data.parsing import missing_codes
from ppl_crosscat.data.parsing.cells import cell_value
from ppl_crosscat.data.parsing.options import Options, Spellings
from ppl_crosscat.data.parsing.records import (
    PARTICIPANT,
    Source,
    find_column,
    labels,
    name_of,
    records,
    without,
)
from ppl_crosscat.data.parsing.sheet import Texts
from ppl_crosscat.data.parsing.sort_shapes import SHAPES, Headings, check_size, read_piles
from ppl_crosscat.errors import InputError, one_of

UNPLACED = -1


def _tagged(names: tuple[str, ...], *tags: str) -> tuple[str, ...]:
    return tuple(name + tag for name in names for tag in tags)


_SORT = (("sort", "sortid", "sortno", "sortnumber", "trial", "round"),)
_OBJECTS = ("object", "item", "stimulus", "card", "term", "word")
_PILES = ("pile", "category", "group", "cluster")
_NAMED, _NUMBERED = ("label", "name"), ("id", "no", "number", "index")
# An object is matched to the table by its name, whereas two piles may well have the same one.
_OBJECT = (_OBJECTS, _tagged(_OBJECTS, *_NAMED), _tagged(_OBJECTS, *_NUMBERED))
_PILE = (_PILES, _tagged(_PILES, *_NUMBERED), _tagged(_PILES, *_NAMED))


@dataclass(frozen=True, eq=False, repr=False)
class Sorts:
    """People's sorts. Make them with `read_sorts`."""

    piles: Int[np.ndarray, "sorts objects"]  # numbered in order of appearance, or UNPLACED
    objects: tuple[str, ...]
    participants: tuple[str, ...]  # who made each sort
    name: str = "sorts"
    remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = f"{len(self.piles):,} sorts of {len(self.objects)} objects"
        return f"<{self.name}: {size} by {len(set(self.participants)):,} participants>"


def read_sorts(
    source: "Source | Sorts",
    *,
    shape: str | None = None,
    participant: str | None = None,
    sort: str | None = None,
    object: str | None = None,
    pile: str | None = None,
    missing: Spellings = (),
    not_missing: Spellings | bool = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Sorts:
    """Read a row for each sort, for each placement of an object, or for each pile.

    Args:
        source: A file or a DataFrame. An empty pile means that the object was not placed.
        shape: What the rows are: "sorts", "placements" or "piles". By default it is inferred.
        participant, sort, object, pile: The headings of those columns, if they are not found.
        missing, not_missing, encoding, sheet: As in `read_table`.
    """
    if isinstance(source, Sorts):
        return source
    if shape is not None:
        one_of("shape", shape, SHAPES, InputError)
    options = Options.of(missing=missing, not_missing=not_missing, encoding=encoding, sheet=sheet)
    with records(source, options) as (frame, remarks):
        headings = Headings(
            find_column(frame, "participant", PARTICIPANT, participant),
            find_column(frame, "sort", _SORT, sort),
            find_column(frame, "object", _OBJECT, object),
            find_column(frame, "pile", _PILE, pile),
        )
        # A participant or an object may be numbered 99.
        for column in set(frame) - set(headings[:3]):
            frame[column] = without(frame[column], options.missing_for(column))
        people, piles, more = read_piles(frame, headings, shape)
        check_size(*piles.shape)
        _refuse_codes(piles, options.not_missing)
        codes = np.array([in_order(row) for row in labels(piles).to_numpy()])
        kept = (codes != UNPLACED).any(1)
        if not kept.any():
            raise InputError("No object is in any pile.")
    names = tuple(map(str, np.asarray(people)[kept]))
    name = name_of(source, "sorts")
    return Sorts(codes[kept], tuple(piles.columns), names, name, (*remarks, *more))


def in_order(piles: np.ndarray) -> np.ndarray:
    """Number the piles by first appearance, so that equal sorts look equal."""
    placed = piles != ("" if piles.dtype == object else UNPLACED)
    codes = np.full(len(piles), UNPLACED)
    codes[placed] = pd.factorize(piles[placed])[0]
    return codes


def _refuse_codes(piles: pd.DataFrame, not_missing: tuple[str, ...] | bool) -> None:
    """Piles are numbered from 0 or 1, so any negative number is in doubt too."""
    cells = piles.to_numpy()
    numbers = Texts.of(cells.ravel()).mapped(cell_value)
    codes = missing_codes.suspects({"": numbers}, not_missing).get("", set())
    if not_missing is not True:
        codes |= set(numbers[numbers < 0].tolist()) - set(map(cell_value, not_missing or ()))
    if codes:
        name = piles.columns[np.isin(numbers, list(codes)).argmax() % piles.shape[1]]
        advice = missing_codes.advice(codes)
        raise InputError(f"Some piles, as of {name!r}, look like codes for missing. {advice}")

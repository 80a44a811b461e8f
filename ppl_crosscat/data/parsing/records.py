"""Records under named columns, from a file or a DataFrame."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ppl_crosscat.data.parsing.cells import as_float32, cell_value, folded
from ppl_crosscat.data.parsing.lines import read_rows, rectangle, usual_width
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.subheadings import SAMPLE, find_subheadings, remark_on
from ppl_crosscat.errors import InputError, suggestion

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"

MAX_RECORDS = 500_000
_WHO = ("participant", "subject", "subj", "person", "ppt", "pp")
_ONLINE = ("user", "respondent", "sorter", "worker")
_TAGS = ("", "id", "no", "number")
PARTICIPANT = (
    (*(who + tag for who in _WHO for tag in _TAGS), "pid"),
    tuple(who + tag for who in _ONLINE for tag in _TAGS),
    ("id", "responseid"),
)
UNNAMED = ("", "unnamed:_0")  # the headings of an index that R or pandas saved
_SHOWN = 5


@contextmanager
def records(source: Source, options: Options) -> Iterator[tuple[pd.DataFrame, tuple[str, ...]]]:
    """Cells as text, indexed by where each record stands, and remarks on them.

    Complaints inside name the file.
    """
    if isinstance(source, pd.DataFrame):
        yield _checked(_from_frame(source), ())
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a file or a DataFrame, not a {type(source).__name__}.")
    try:
        yield _checked(*_from_file(Path(source).expanduser(), options))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def name_of(source: Source, otherwise: str) -> str:
    return otherwise if isinstance(source, pd.DataFrame) else Path(source).name


def plain_name(name: object) -> str:
    """What is left of a name without its letter case and spacing."""
    return "_".join(folded(str(name)).replace("_", " ").split())


def find_column(
    frame: pd.DataFrame, role: str, ranks: Sequence[Sequence[str]], given: str | None = None
) -> str | None:
    """The heading that is `given`, or is the `role` itself, or is alone in the best of `ranks`."""
    if given is not None:
        headings = {plain_name(heading): heading for heading in frame.columns}
        if plain_name(given) not in headings:
            raise InputError(f"There is no column {given!r}.{suggestion(given, frame.columns)}")
        return headings[plain_name(given)]
    bare = {heading: "".join(filter(str.isalnum, heading.casefold())) for heading in frame.columns}
    for names in ((role,), *ranks):
        found = [heading for heading in bare if bare[heading] in names]
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]!r} and {found[1]!r} could be the column {role!r}. Choose one "
                f"with {role}=."
            )
        if found:
            return found[0]
    return None


def without(cells: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Empty where a cell has one of the user's own spellings of missing."""
    words = {text.casefold() for text in missing}
    numbers = {x for text in missing if (x := cell_value(text)) is not None}
    numbers |= set(map(as_float32, numbers))
    gaps = [x for x in cells.unique() if x.casefold() in words or cell_value(x) in numbers]
    return cells.mask(cells.isin(gaps), "")


def labels(cells: "pd.Series | pd.DataFrame") -> "pd.Series | pd.DataFrame":
    """One spelling for each label, so that 1 and 1.0 agree; empty where it is missing."""

    def label(text: str) -> str:
        value = cell_value(text)
        if text == "-" or (value is not None and np.isnan(value)):
            return ""
        return folded(text if value is None else text.removesuffix(".0"))

    return cells.map({text: label(text) for text in pd.unique(cells.to_numpy().ravel())}.get)


def refuse_rows(
    wrong: pd.Series | np.ndarray, cells: pd.Series, problem: str, hint: str = ""
) -> None:
    """Report the records where `wrong` holds."""
    if wrong.any():
        shown = [f"{where}: {text[:40]!r}" for where, text in cells[wrong][:_SHOWN].items()]
        more = [f"and {wrong.sum() - _SHOWN:,} more"] if wrong.sum() > _SHOWN else []
        raise InputError(
            "\n  ".join(filter(None, [f"Column {cells.name!r} {problem}:", *shown, *more, hint]))
        )


def _from_file(path: Path, options: Options) -> tuple[pd.DataFrame, tuple[str, ...]]:
    rows, _, _, remarks = read_rows(path, MAX_RECORDS, "rows", options)
    width = usual_width(rows)
    fullest = max(sum(map(bool, row.cells[:width])) for row in rows[:50])
    # A title fills fewer cells than the header below it, which leaves at most its corner empty.
    least = max(fullest - 1, fullest // 2 + 1)
    start = next(i for i, row in enumerate(rows) if sum(map(bool, row.cells)) >= least)
    header, *body = rectangle(rows[start:])
    return pd.DataFrame(
        [row.cells for row in body], [f"line {row.line}" for row in body], header.cells, object
    ), remarks


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if len(frame) > MAX_RECORDS:
        raise InputError(f"There are more than the limit of {MAX_RECORDS:,} rows.")
    where = [f"row {name}" for name in frame.index]
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    text = frame.astype(object).where(frame.notna(), "").map(lambda cell: str(cell).strip())
    headings = [str(heading).strip() for heading in frame.columns]
    text = pd.DataFrame(text.to_numpy(object), where, headings, object)
    return text[(text != "").any(axis=1).to_numpy()]


def _checked(frame: pd.DataFrame, remarks: tuple[str, ...]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    if frame.empty:
        raise InputError("There are no rows below the header.")
    for name, count in Counter(map(plain_name, frame.columns)).items():
        if count > 1:
            raise InputError(f"{count} columns are headed {name!r}; each needs its own name.")
    extra, sure = find_subheadings([list(frame.columns), *frame[:SAMPLE].to_numpy().tolist()])
    return (frame[extra:].copy(), (*remarks, *remark_on(extra))) if sure else (frame, remarks)

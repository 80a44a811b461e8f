"""Records under named columns, from a file or a DataFrame."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ppl_crosscat.data.cells import cell_value, counts_up, folded
from ppl_crosscat.data.lines import read_rows, rectangle, usual_width
from ppl_crosscat.errors import InputError

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"

MAX_RECORDS = 500_000
_WHO = ("participant", "subject", "subj", "person", "ppt", "pp")
PARTICIPANT = (*(who + tag for who in _WHO for tag in ("", "id", "no", "number")), "id", "pid")
UNNAMED = ("", "unnamed:_0")  # the headings of an index that R or pandas saved
_SHOWN = 5


@contextmanager
def records(source: Source) -> Iterator[pd.DataFrame]:
    """Cells as text, indexed by where each record stands. Complaints inside name the file."""
    if isinstance(source, pd.DataFrame):
        yield _checked(_from_frame(source))
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a file or a DataFrame, not a {type(source).__name__}.")
    try:
        yield _checked(_from_file(Path(source).expanduser()))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def name_of(source: Source, otherwise: str) -> str:
    return otherwise if isinstance(source, pd.DataFrame) else Path(source).name


def plain_name(name: object) -> str:
    """What is left of a name without its letter case and spacing."""
    return "_".join(folded(str(name)).replace("_", " ").split())


def find_column(frame: pd.DataFrame, names: Sequence[str]) -> str | None:
    """The heading that is the first of `names` or, failing that, the only one of the others."""
    bare = {heading: "".join(filter(str.isalnum, heading.casefold())) for heading in frame.columns}
    found = [heading for heading in bare if bare[heading] == names[0]]
    found = found or [heading for heading in bare if bare[heading] in names]
    if len(found) > 1:
        raise InputError(
            f"Both {found[0]!r} and {found[1]!r} could be the column {names[0]!r}. Give that "
            "heading to the right one."
        )
    return found[0] if found else None


def labels(cells: "pd.Series | pd.DataFrame") -> "pd.Series | pd.DataFrame":
    """One spelling for each label, so that 1 and 1.0 agree; empty where it is missing."""

    def label(text: str) -> str:
        value = cell_value(text)
        if text == "-" or (value is not None and np.isnan(value)):
            return ""
        return folded(text if value is None else text.removesuffix(".0"))

    return cells.map({text: label(text) for text in pd.unique(cells.to_numpy().ravel())}.get)


def refuse_rows(wrong: pd.Series, cells: pd.Series, problem: str) -> None:
    """Report the records where `wrong` holds."""
    if wrong.any():
        shown = [f"{where}: {text[:40]!r}" for where, text in cells[wrong][:_SHOWN].items()]
        more = [f"and {wrong.sum() - _SHOWN:,} more"] * bool(wrong.sum() > _SHOWN)
        raise InputError("\n  ".join([f"Column {cells.name!r} {problem}:", *shown, *more]))


def _from_file(path: Path) -> pd.DataFrame:
    rows = read_rows(path, MAX_RECORDS, "rows")
    width = usual_width(rows)
    fullest = max(sum(map(bool, row.cells[:width])) for row in rows[:50])
    # A title fills fewer cells than the header below it, which leaves at most its corner empty.
    least = max(fullest - 1, fullest // 2 + 1)
    start = next(i for i, row in enumerate(rows) if sum(map(bool, row.cells)) >= least)
    numbered = counts_up([row.cells[0] for row in rows[start + 1 :]])
    if len(rows[start].cells) == width - 1 and numbered and rows[-1].cells[-1]:
        rows[start].cells.insert(0, "")  # R writes no heading for its row numbers
    header, *body = rectangle(rows[start:])
    return pd.DataFrame(
        [row.cells for row in body], [f"line {row.line}" for row in body], header.cells, object
    )


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if len(frame) > MAX_RECORDS:
        raise InputError(f"There are more than the limit of {MAX_RECORDS:,} rows.")
    where = [f"row {name}" for name in frame.index]
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    text = frame.astype(object).where(frame.notna(), "").map(lambda cell: str(cell).strip())
    headings = [str(heading).strip() for heading in frame.columns]
    text = pd.DataFrame(text.to_numpy(object), where, headings, object)
    return text[(text != "").any(axis=1).to_numpy()]


def _checked(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.empty:
        raise InputError("There are no rows below the header.")
    for name, count in Counter(map(plain_name, frame.columns)).items():
        if count > 1:
            raise InputError(f"{count} columns are headed {name!r}; each needs its own name.")
    return frame

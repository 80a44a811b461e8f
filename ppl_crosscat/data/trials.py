"""Judgments of how far a category generalizes, and the examples that each judge had seen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_crosscat.data.parsing.records import labels, plain_name
from ppl_crosscat.errors import InputError, suggestion

SIMULATED = "simulated"
MAX_EXAMPLES, MAX_PARTICIPANTS = 1000, 5000


class Examples(NamedTuple):
    """Positions on the unit scale: of the category that is asked about, and of a second one."""

    target: tuple[float, ...]
    other: tuple[float, ...] = ()

    @classmethod
    def of(cls, target: Iterable[float], other: Iterable[float] = ()) -> "Examples":
        found = cls(*(tuple(sorted(map(float, each))) for each in (target, other)))
        if not found.target or max(map(len, found)) > MAX_EXAMPLES:
            raise InputError(
                f"A category that is asked about needs 1 to {MAX_EXAMPLES:,} examples."
            )
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """Make them with `read_trials` or `simulate_experiment`.

    `frame` has a row for each trial. Its `x` and `response` are on the unit scale, `seen` is a
    place among `examples`, and `participant` and any other columns are text.
    """

    frame: pd.DataFrame
    examples: tuple[Examples, ...]
    stimulus_range: tuple[float, float] = (0.0, 1.0)
    name: str = "trials"
    remarks: tuple[str, ...] = ()  # what was left out or converted

    def __post_init__(self) -> None:
        if not 1 <= len(self.participants) <= MAX_PARTICIPANTS:
            raise InputError(
                f"There must be responses from 1 to {MAX_PARTICIPANTS:,} participants, and there "
                f"are {len(self.participants):,}."
            )

    @property
    def participants(self) -> tuple[str, ...]:
        return tuple(self.frame["participant"].unique())

    @property
    def note(self) -> str:
        simulated = any(name.startswith(SIMULATED) for name in self.participants)
        return f"{SIMULATED}: these participants are not people" if simulated else ""

    def cover_stories(self) -> pd.Series:
        """Each participant's condition."""
        if "condition" not in self.frame:
            raise InputError("The trials have no column 'condition' or 'cover story'.")
        stories = self.frame.groupby("participant", sort=False)["condition"]
        wrong = (stories.nunique() > 1) | (stories.first() == "")
        if wrong.any():
            raise InputError(f"Participant {wrong.idxmax()!r} must have exactly one condition.")
        return stories.first()

    def where(self, **values: Any) -> "Trials":
        """The trials with these values, as in `where(task="one_category", block=[1, 3])`."""
        kept = np.ones(len(self.frame), bool)
        for column, wanted in values.items():
            if plain_name(column) not in self.frame:
                known = self.frame.columns
                raise InputError(
                    f"The trials have no column {column!r}.{suggestion(column, known)}"
                )
            cells = labels(self.frame[plain_name(column)].astype(str))
            wanted = labels(pd.Series(np.ravel(wanted)).astype(str))
            if missing := sorted(set(wanted) - set(cells)):
                raise InputError(
                    f"No trial has {column} {missing[0]!r}.{suggestion(missing[0], cells)}"
                )
            kept &= cells.isin(wanted).to_numpy()
        return self.keeping(kept)

    def keeping(self, rows: Any, *remarks: str) -> "Trials":
        frame = self.frame[np.asarray(rows)].reset_index(drop=True)
        return replace(self, frame=frame, remarks=(*self.remarks, *remarks))

    def to_frame(self) -> pd.DataFrame:
        """The trials, with `x` in its own units."""
        low, high = self.stimulus_range
        return self.frame.drop(columns="seen").assign(x=low + (high - low) * self.frame["x"])

    def difference(self, other: object) -> str:
        """In words, how the responses differ, in whatever order; else nothing."""
        if not isinstance(other, Trials):
            return "only one is of trials"
        columns = ["participant", "x", "response"]
        mine, theirs = (sorted(t.frame[columns].itertuples(index=False)) for t in (self, other))
        return "their responses differ" if mine != theirs else ""

    def __repr__(self) -> str:
        who = f"{len(self.participants):,} {'simulated ' if self.note else ''}participants"
        return f"<Trials {self.name}: {len(self.frame):,} responses from {who}>"

"""A table of objects by features."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ppl_crosscat.errors import InputError, suggestion

MAX_OBJECTS = 2_000_000
MAX_FEATURES = 5_000
MAX_CELLS = 100_000_000


def check_size(n_objects: int, n_features: int) -> None:
    """Refuse an empty table, or one past the size limits."""
    size = f"The table has {n_objects:,} objects and {n_features:,} features"
    if n_objects < 1 or n_features < 1:
        raise InputError(f"{size}; it needs at least one of each.")
    if n_objects > MAX_OBJECTS or n_features > MAX_FEATURES or n_objects * n_features > MAX_CELLS:
        raise InputError(
            f"{size}; the limits are {MAX_OBJECTS:,} objects, {MAX_FEATURES:,} features "
            f"and {MAX_CELLS:,} cells."
        )


def position(name: str, names: tuple[str, ...], kind: str) -> int:
    """Where `name` stands among a table's objects or features."""
    if str(name) not in names:
        raise InputError(f"The table has no {kind} named {name!r}.{suggestion(name, names)}")
    return names.index(str(name))


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Named objects by named features. Make one with `read_table`."""

    values: np.ndarray  # (objects, features): numbers, or NaN where missing
    objects: tuple[str, ...]
    features: tuple[str, ...]
    name: str = "table"
    note: str = ""  # where the cells came from, when a reader of results must be told

    def __post_init__(self) -> None:
        values = np.array(self.values, dtype=float)
        values.flags.writeable = False
        object.__setattr__(self, "values", values)
        for kind in ("objects", "features"):
            names = tuple(str(name) for name in getattr(self, kind))
            object.__setattr__(self, kind, names)
            repeated = [name for name, count in Counter(names).items() if count > 1]
            if repeated:
                raise InputError(f"Two {kind} are both named {repeated[0]!r}; rename one.")
        check_size(*self.shape)
        if values.shape != self.shape:
            raise InputError(f"The values have shape {values.shape}, but the names {self.shape}.")
        wrong = np.argwhere(np.isinf(values))
        if len(wrong):
            row, column = wrong[0]
            raise InputError(
                f"Row {self.objects[row]!r}, column {self.features[column]!r}: "
                f"{values[row, column]:g} is not a finite number."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.objects), len(self.features)

    @property
    def observed(self) -> np.ndarray:
        """True where a cell has a value."""
        return ~np.isnan(self.values)

    def blank(self) -> "Table":
        """The same names with every cell missing, for draws from the prior."""
        return replace(self, values=np.full(self.shape, np.nan), note="")

    def difference(self, other: object) -> str:
        """In words, the first way in which the cells differ, in whatever order; else nothing."""
        if not isinstance(other, Table):
            return "only one is a table"
        for kind in ("objects", "features"):
            odd = sorted(set(getattr(self, kind)) ^ set(getattr(other, kind)))
            if odd:
                return f"only one has {odd[0]!r} among its {kind}"
        theirs = other.to_frame().loc[list(self.objects), list(self.features)].to_numpy()
        unequal = np.argwhere((self.values != theirs) & (self.observed | ~np.isnan(theirs)))
        if not len(unequal):
            return ""
        row, column = unequal[0]
        return f"they differ at row {self.objects[row]!r}, column {self.features[column]!r}"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, list(self.objects), list(self.features), copy=True)

    def __repr__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"<Table {self.name}: {self.shape[0]} objects by {self.shape[1]} features{note}>"

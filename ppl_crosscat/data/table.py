"""A table of objects by features."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ppl_crosscat.data.columns import Column, infer_columns
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError, suggestion

MAX_OBJECTS = 2_000_000
MAX_FEATURES = 5_000
MAX_CELLS = 100_000_000
_SHOWN = 5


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


def positions(wanted: Iterable[str] | None, names: tuple[str, ...], kind: str) -> np.ndarray:
    """Of one name, of several or, by default, of all."""
    if wanted is None:
        return np.arange(len(names))
    places = {name: place for place, name in enumerate(names)}
    wanted = dict.fromkeys(map(str, [wanted] if np.isscalar(wanted) else wanted))
    return np.array([places[x] if x in places else position(x, names, kind) for x in wanted], int)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Named objects by named features. Make one with `read_table`."""

    values: Float[np.ndarray, "objects features"]  # numbers, or NaN where missing
    objects: tuple[str, ...]
    features: tuple[str, ...]
    name: str = "table"
    note: str = ""  # where the cells came from, when a reader of results must be told
    columns: Mapping[str, Column] = field(default_factory=dict)  # inferred where not given
    left_out: Mapping[str, str] = field(default_factory=dict)  # columns of the source, and why
    remarks: tuple[str, ...] = ()  # on how the source was read
    missing: tuple[str, ...] = ()  # its own spellings of a missing cell
    reading: Mapping[str, Any] = field(default_factory=dict)  # other options, for new objects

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
        untyped = [j for j, name in enumerate(self.features) if name not in self.columns]
        found = zip(untyped, infer_columns(values, untyped), strict=True)
        columns = {**self.columns, **{self.features[j]: column for j, column in found}}
        object.__setattr__(self, "columns", {name: columns[name] for name in self.features})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.objects), len(self.features)

    @property
    def observed(self) -> np.ndarray:
        """True where a cell has a value."""
        return ~np.isnan(self.values)

    @property
    def has_names(self) -> bool:
        """Whether the source named the objects."""
        return self.objects[0] != "object1"

    def blank(self) -> "Table":
        """The same names with every cell missing, for draws from the prior."""
        return replace(self, values=np.full(self.shape, np.nan), note="")

    def with_values(self, values: np.ndarray) -> "Table":
        """Other cells. A feature keeps its type if they fit it."""
        pairs = zip(self.columns.items(), values.T, strict=True)
        kept = {name: column for (name, column), cells in pairs if column.admits(cells).all()}
        return replace(self, values=values, columns=kept)

    def with_priors_from(self, values: np.ndarray, levels: bool = False) -> "Table":
        """Other cells of the same types, whose centres and spreads are theirs alone.

        With `levels`, so are the values of a feature that shares no scale.
        """
        pairs = zip(self.columns.items(), values.T, strict=True)
        columns = {name: column.with_prior_from(cells, levels) for (name, column), cells in pairs}
        return replace(self, values=values, columns=columns)

    def of_kind(self, kind: str) -> list[str]:
        """The features that are "binary", "categorical", "ordinal", "count" or "number"."""
        return [name for name, column in self.columns.items() if column.kind == kind]

    def types(self) -> pd.DataFrame:
        """How each column of the source was read, or why it was left out."""
        rows: dict[str, tuple] = {}
        for (name, column), cells in zip(self.columns.items(), self.values.T, strict=True):
            seen = cells[~np.isnan(cells)]
            if column.kind == "ordinal":
                shown = " to ".join(map(column.name_of, (column.levels[0], column.levels[-1])))
            elif column.levels:
                shown = ", ".join(map(column.name_of, column.levels[:_SHOWN]))
                more = len(column.levels) - _SHOWN
                shown += f" and {more} more" if more > 0 else ""
            else:
                ends = (seen.min(), seen.max()) if len(seen) else ()
                shown = " to ".join(map(column.name_of, ends))
            rows[name] = column.kind, len(cells) - len(seen), shown
        rows |= {name: ("left out", None, why) for name, why in self.left_out.items()}
        frame = pd.DataFrame.from_dict(rows, "index", columns=["type", "missing", "values"])
        return frame.astype({"missing": "Int64"}).rename_axis("column")

    def digest(self) -> str:
        """Of the cells, with their names and types."""
        digest = hashlib.sha256(np.ascontiguousarray(self.values).data)
        digest.update(repr((self.objects, self.columns)).encode())
        return digest.hexdigest()

    def difference(self, other: object) -> str:
        """In words, the first way in which the cells differ, in whatever order; else nothing."""
        if not isinstance(other, Table):
            return "only one is a table"
        for kind in ("objects", "features"):
            odd = sorted(set(getattr(self, kind)) ^ set(getattr(other, kind)))
            if odd:
                return f"only one has {odd[0]!r} among its {kind}"
        for name, column in self.columns.items():
            if column.labels and other.columns[name].labels not in ((), column.labels):
                return f"the column {name!r} has other labels"
        theirs = other.to_frame().loc[list(self.objects), list(self.features)].to_numpy()
        unequal = np.argwhere((self.values != theirs) & (self.observed | ~np.isnan(theirs)))
        if not len(unequal):
            return ""
        row, column = unequal[0]
        return f"they differ at row {self.objects[row]!r}, column {self.features[column]!r}"

    def to_frame(self, labels: bool = False) -> pd.DataFrame:
        """The numbers that a program sees or, with `labels`, the text that they stand for."""
        frame = pd.DataFrame(self.values, list(self.objects), list(self.features), copy=True)
        for name, column in self.columns.items():
            if labels and column.labels:
                frame[name] = column.decode(frame[name].to_numpy())
        return frame

    def _repr_html_(self) -> str:
        return as_html(repr(self)[1:-1], self.types(), *self.remarks)

    def __repr__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"<Table {self.name}: {self.shape[0]} objects by {self.shape[1]} features{note}>"

"""The options that say how a source is read."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ppl_crosscat.data.parsing.stated_scales import Scale
from ppl_crosscat.errors import InputError

Spellings: TypeAlias = Sequence[str | float] | str | float

_EMPTY = ("missing", "absent", "zero")


def spelled(given: object) -> tuple[str, ...]:
    """One spelling or several, as text."""
    given = sorted(given, key=str) if isinstance(given, set | frozenset) else given
    return tuple(map(str, np.ravel(np.array(given, object))))


@dataclass(frozen=True)
class Options:
    """As in `read_table`. Whatever is None is inferred."""

    types: Mapping[str, str] = field(default_factory=dict)
    scales: Mapping[str, Scale] = field(default_factory=dict)  # those given in place of a type
    scale: Scale | None = None
    names: str | bool | None = None
    header: int | None = None  # True for a header of any number of rows
    transpose: bool = False
    threshold: float | None = None
    missing: tuple[str, ...] = ()
    missing_in: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by column
    not_missing: tuple[str, ...] | bool = ()
    empty: str | None = None
    long: tuple[str, ...] | bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Check what a user gave."""
        own = {name: value for name, value in given.items() if value is not None}
        for name, value in own.items():
            if needed := _needed(name, value):
                raise InputError(f"{name} must be {needed}, not {value!r}.")
        if isinstance(own.get("missing"), Mapping):
            own["missing_in"] = {str(k): spelled(x) for k, x in own.pop("missing").items()}
        for name in {"missing", "not_missing", "long"} & set(own):
            if name == "missing" or not isinstance(own[name], bool):
                own[name] = spelled(own[name])
        if isinstance(own.get("threshold"), np.floating):
            own["threshold"] = float(str(own["threshold"]))  # as typed, if it is a float32
        own["types"] = {str(name): kind for name, kind in own.get("types", {}).items()}
        own["scales"] = {
            name: Scale.of(f"The type of {name!r}", kind)
            for name, kind in own["types"].items()
            if not isinstance(kind, str) or ".." in kind or "<" in kind
        }
        own["types"] |= dict.fromkeys(own["scales"], "categorical")
        if "scale" in own:
            own["scale"] = Scale.of("scale", own["scale"])
        return cls(**own)

    def missing_for(self, column: str) -> tuple[str, ...]:
        return (*self.missing, *self.missing_in.get(column, ()))

    def for_new_objects(self) -> dict[str, Any]:
        """What a table keeps, so that new objects are read as it was."""
        kept = ("missing_in", "not_missing", "empty", "decimal", "encoding")
        return {name: getattr(self, name) for name in kept if getattr(self, name)}


def _needed(name: str, value: Any) -> str:
    """What the option must be, if it is not."""
    finite = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    headings = isinstance(value, list | tuple) and len(value) in (2, 3)
    text = value if isinstance(value, str) else ""
    right, what = {
        "types": (isinstance(value, Mapping), "a dict from columns to types"),
        "names": (isinstance(value, str | bool), "a column's heading, True or False"),
        "header": (isinstance(value, int) and value >= 0, "True, False or a number of rows"),
        "transpose": (isinstance(value, bool), "True or False"),
        "threshold": (finite, "a number"),
        "empty": (text in _EMPTY, "'missing', 'absent' or 'zero'"),
        "long": (
            headings or isinstance(value, bool),
            "True, False, or the headings of the objects, the features and any values",
        ),
        "decimal": (text in (".", ","), "'.' or ','"),
        "encoding": (name == "encoding" and _is_encoding(text), "a name such as 'cp1251'"),
    }.get(name, (True, ""))
    return "" if right else what


def _is_encoding(name: str) -> bool:
    try:
        return bool(codecs.lookup(name) and "a".encode(name))
    except (LookupError, ValueError):
        return False

"""A cell family for each type of feature."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_crosscat.data.columns import KINDS, Column
from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.families.categorical import DirichletCategorical
from ppl_crosscat.language.families.normal import Normal
from ppl_crosscat.language.families.ordinal import Ordinal
from ppl_crosscat.language.families.poisson import GammaPoisson
from ppl_crosscat.language.parts import Part

_WITHIN = 0.2  # a category's spread, as a share of its column's
_DOF = 2.0


@dataclass(frozen=True, eq=False)
class ByType:
    """For `observe`: the family that suits each column's type, unless one is given for that type.

    Binary cells are BetaBernoulli(delta), as in the paper. Categorical ones are Dirichlet, with the
    same 2 delta shared among their values. Ratings are Ordinal(levels, delta). Counts are Poisson
    at an exponential rate with the column's mean. Numbers are Normal, with a prior in units of the
    column's own spread.

    With a larger `scale`, categories are expected to differ less. It multiplies delta, the shape of
    a count's Gamma prior, and the spread of numbers within a category.
    """

    delta: Any = 0.25
    binary: CellFamily | None = None
    categorical: CellFamily | None = None
    count: CellFamily | None = None
    number: CellFamily | None = None
    ordinal: CellFamily | None = None
    scale: Any = 1.0

    def families(self, table: Table) -> dict[str, tuple[CellFamily, list[str]]]:
        """For each type that the table has, its family and features."""
        delta, found = BetaBernoulli(self.delta).delta, dict[str, tuple[CellFamily, list[str]]]()
        given = {"delta": delta, "scale": _Scale(self.scale).scale}
        for name, value in given.items():
            if value.ndim and len(value) not in (1, len(table.features)):
                raise ProgramError(
                    f"{name} has shape {value.shape}; give one value, or {len(table.features)} for "
                    "one per feature."
                )
        for kind in KINDS:
            if features := table.of_kind(kind):
                own = np.array([column.kind == kind for column in table.columns.values()])
                columns = [table.columns[name] for name in features]
                usual = _usual(
                    kind, columns, *(x[own] if x.size > 1 else x for x in given.values())
                )
                found[kind] = getattr(self, kind) or usual, features
        return found


class _Scale(Part):
    def __init__(self, scale: Any) -> None:
        self.scale = scale
        self.require_positive("scale", per_feature=True)


def _usual(kind: str, columns: list[Column], delta: Any, scale: Any) -> CellFamily:
    if kind == "binary":
        return BetaBernoulli(delta * scale)
    if kind == "categorical":
        shares = np.array([2 / len(column.levels) for column in columns])
        return DirichletCategorical([column.levels for column in columns], delta * scale * shares)
    if kind == "ordinal":
        return Ordinal([column.levels for column in columns], delta * scale)
    centre, spread = np.array([(column.centre, column.spread) for column in columns]).T
    if kind == "count":
        return GammaPoisson(scale, scale / np.where(centre > 0, centre, 1))
    # With this weight, the categories' means are spread about as widely as the column.
    within = _WITHIN * scale
    return Normal(centre, within * spread, within**2, _DOF)

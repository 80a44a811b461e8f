"""Score a family whose statistics are small whole numbers by one look-up."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.arrays import look_up
from ppl_crosscat.language.families.base import CellFamily, Scorer
from ppl_crosscat.language.parts import Part


class Tabulated(Part):
    """Statistics as the digits of one number. No total reaches its `radix`, so none carries."""

    static = ("radices",)

    def __init__(self, family: CellFamily, radices: tuple[int, ...]) -> None:
        self.family, self.radices = family, radices

    def statistics(self, values: Array) -> Array:
        places = [math.prod(self.radices[i + 1 :]) for i in range(len(self.radices))]
        digits = self.family.statistics(values) * np.reshape(places, (-1, 1, 1))
        return digits.sum(0, keepdims=True).astype(jnp.float32)

    def log_constant(self, values: Array) -> Any:
        return self.family.log_constant(values)

    def scorer(self, n_objects: int) -> Scorer:
        totals = jnp.indices(self.radices, float).reshape(len(self.radices), -1, 1)
        return _Table(self.family.log_marginal(totals)[:, 0])


class _Table(NamedTuple):
    scores: Array

    def log_marginal(self, totals: Array) -> Array:
        return look_up(self.scores, totals[0])

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        return look_up(self.scores, totals[0] + cell[0]) - look_up(self.scores, totals[0])


def radices_for(statistics: np.ndarray, n_objects: int, most: int) -> tuple[int, ...]:
    """Radices for the (statistics, cells) seen, or none if the table would exceed `most`."""
    if not statistics.size or not np.all((statistics >= 0) & (statistics % 1 == 0)):
        return ()
    radices = tuple(int(top) * n_objects + 1 for top in statistics.max(1))
    return radices if math.prod(radices) <= most else ()

"""Cells that take one of several unordered values."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.arrays import sums_before
from ppl_crosscat.errors import whole_number
from ppl_crosscat.language.families.base import CellFamily, Scorer
from ppl_crosscat.language.families.beta import log_rising, require_pseudocount
from ppl_crosscat.language.families.tables import at_count, counted

_MAX_VALUES = 100


class DirichletCategorical(CellFamily):
    """Cells coded 0 to `n_values` - 1, with probabilities from Dirichlet(delta, ..., delta)."""

    static = ("n_values",)

    def __init__(self, n_values: int, delta: Any) -> None:
        self.n_values = whole_number("n_values in DirichletCategorical", n_values, 2, _MAX_VALUES)
        self.delta = delta
        self.validate()

    def validate(self) -> None:
        require_pseudocount(self, "delta")

    def prior(self) -> dict[str, dist.Distribution]:
        return {"probabilities": dist.Dirichlet(self.delta[..., None] * jnp.ones(self.n_values))}

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        return dist.Categorical(parameters["probabilities"])

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        counts = jnp.moveaxis(totals.astype(float), 0, -1)
        return {"probabilities": dist.Dirichlet(self.delta[..., None] + counts)}

    def statistics(self, values: Array) -> Array:
        return jnp.stack([values == code for code in range(self.n_values)]).astype(jnp.float32)

    def log_marginal(self, totals: Array) -> Array:
        everything = log_rising(self.n_values * self.delta, totals.sum(0))
        return log_rising(self.delta, totals).sum(0) - everything

    def likely_slopes(self, totals: Array) -> Array:
        counts = self.delta + totals
        return jnp.log((counts / counts.sum(0)).astype(jnp.float32))

    def scorer(self, n_objects: int) -> Scorer:
        logs = [jnp.log(counted(n * self.delta, n_objects)) for n in (1, self.n_values)]
        return _CountTables(logs[0], logs[1], *map(sums_before, logs))


class _CountTables(NamedTuple):
    log_one: Array  # log(delta + n)
    log_all: Array  # log(n_values delta + n)
    rising_one: Array  # their sums below n
    rising_all: Array

    def log_marginal(self, totals: Array) -> Array:
        rising = sum(at_count(self.rising_one, counts) for counts in totals)
        return rising - at_count(self.rising_all, totals.sum(0))

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        alike = jnp.asarray(sum(counts * hit for counts, hit in zip(totals, cell, strict=True)))
        return (at_count(self.log_one, alike) - at_count(self.log_all, totals.sum(0))) * cell.sum(0)

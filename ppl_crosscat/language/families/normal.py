"""Cells that are measurements."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ppl_crosscat.arrays import log
from ppl_crosscat.language.families.base import CellFamily, Scorer
from ppl_crosscat.language.families.beta import require_pseudocount
from ppl_crosscat.language.families.tables import at_count, counted


class Normal(CellFamily):
    """Normal cells with a mean and a variance unknown in each category.

    The variance is about `scale` squared, a guess worth `dof` cells: it is
    InverseGamma(dof / 2, dof scale^2 / 2). The mean is Normal around `mean`, a guess worth
    `weight` cells: its variance is the category's own divided by `weight`.
    """

    def __init__(self, mean: Any, scale: Any, weight: Any = 1.0, dof: Any = 3.0) -> None:
        self.mean, self.scale, self.weight, self.dof = mean, scale, weight, dof
        self.validate()

    def validate(self) -> None:
        self.require("mean", "a finite number", most_axes=1)
        self.require_positive("scale", per_feature=True)
        self.require_positive("weight", per_feature=True)
        require_pseudocount(self, "dof")

    def prior(self) -> dict[str, dist.Distribution]:
        """The mean's `offset` is in the category's standard deviations, so they are independent."""
        variance = dist.InverseGamma(self.dof / 2, self.dof * self.scale**2 / 2)
        return {"variance": variance, "offset": dist.Normal(0, self.weight**-0.5)}

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        deviation = jnp.sqrt(parameters["variance"])
        return dist.Normal(self.mean + parameters["offset"] * deviation, deviation)

    def statistics(self, values: Array) -> Array:
        # In the prior's own units, so that the sums keep their digits.
        standard = (values - self.mean) / self.scale
        return jnp.stack([jnp.ones_like(standard), standard, standard**2])

    def log_marginal(self, totals: Array) -> Array:
        by_count = _log_by_count(self.weight, self.dof, totals[0])
        return by_count - (self.dof + totals[0]) / 2 * jnp.log(_spread(self, totals) / self.dof)

    def log_constant(self, values: Array) -> Array:
        return jnp.zeros_like(values) - jnp.log(self.scale)

    def draw_posterior(self, key: Array, totals: Array) -> dict[str, Array]:
        variance_key, mean_key = jax.random.split(key)
        n, total, _ = totals
        ratio = dist.InverseGamma((self.dof + n) / 2, _spread(self, totals) / 2).sample(
            variance_key
        )
        centre = total / (self.weight + n) / jnp.sqrt(ratio)
        offset = dist.Normal(centre, (self.weight + n) ** -0.5).sample(mean_key)
        return {"variance": ratio * self.scale**2, "offset": offset}

    def scorer(self, n_objects: int) -> Scorer:
        weight, dof = (x[..., None] for x in jnp.broadcast_arrays(self.weight, self.dof))
        return _ByCount(self.weight, self.dof, _log_by_count(weight, dof, counted(0, n_objects)))


class _ByCount(NamedTuple):
    weight: Array
    dof: Array
    table: Array

    def log_marginal(self, totals: Array) -> Array:
        spread = log(_spread(self, totals) / self.dof)
        return at_count(self.table, totals[0]) - (self.dof + totals[0]) / 2 * spread

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        return self.log_marginal(totals + cell) - self.log_marginal(totals)


def _spread(prior: Normal | _ByCount, totals: Array) -> Array:
    n, total, squares = totals
    return prior.dof + jnp.maximum(squares - total**2 / (prior.weight + n), 0)


def _log_by_count(weight: Array, dof: Array, n: Array) -> Array:
    gammas = gammaln((dof + n) / 2) - gammaln(dof / 2)
    return gammas - jnp.log1p(n / weight) / 2 - n / 2 * jnp.log(np.pi * dof)

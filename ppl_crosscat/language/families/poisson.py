"""Cells that count events, with no upper limit."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.families.beta import log_rising, require_pseudocount


class GammaPoisson(CellFamily):
    """Poisson counts whose mean in a category is Gamma(shape, rate), so about shape / rate."""

    def __init__(self, shape: Any, rate: Any) -> None:
        self.shape, self.rate = shape, rate
        self.validate()

    def validate(self) -> None:
        require_pseudocount(self, "shape")
        self.require_positive("rate", per_feature=True)

    def prior(self) -> dict[str, dist.Distribution]:
        return {"mean": dist.Gamma(self.shape, self.rate)}

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        return dist.Poisson(parameters["mean"])

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        n, events = totals
        return {"mean": dist.Gamma(self.shape + events, self.rate + n)}

    def statistics(self, values: Array) -> Array:
        return jnp.stack([jnp.ones_like(values), values])

    def log_marginal(self, totals: Array) -> Array:
        n, events = totals
        exposure = self.shape * jnp.log1p(n / self.rate) + events * jnp.log(self.rate + n)
        return log_rising(self.shape, events) - exposure

    def log_constant(self, values: Array) -> Array:
        return -gammaln(values + 1)

"""Cell families: how one feature's values arise within one category."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ppl_crosscat.arrays import look_up, sums_before
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.parts import Part


class Scorer(Protocol):
    """Scores statistics of shape (statistics, ..., features), one result per feature."""

    def log_marginal(self, totals: Array) -> Array: ...

    def log_predictive(self, totals: Array, cell: Array) -> Array: ...


class CellFamily(Part, ABC):
    """A conjugate pair: its generative sites, and the same model with parameters integrated out.

    Statistics have their own axis first and features last. They add over objects, and a
    missing cell contributes zeros.
    """

    @abstractmethod
    def prior(self) -> dict[str, dist.Distribution]:
        """The distribution of each parameter that a category has for a feature."""

    @abstractmethod
    def likelihood(self, **parameters: Array) -> dist.Distribution:
        """The distribution of a cell, given its category's parameters."""

    @abstractmethod
    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        """Like `prior`, after cells whose statistics add up to `totals`."""

    @abstractmethod
    def statistics(self, values: Array) -> Array:
        """The sufficient statistics of each cell, stacked on a new first axis."""

    @abstractmethod
    def log_marginal(self, totals: Array) -> Array:
        """The log probability of cells whose statistics add up to `totals`; 0 for no cells."""

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        """The log probability of one more cell."""
        return self.log_marginal(totals + cell) - self.log_marginal(totals)

    def scorer(self, n_objects: int) -> Scorer:
        """What the engine scores with. Override it to return a faster equivalent."""
        return self


class BetaBernoulli(CellFamily):
    """Binary cells whose rate in a category is Beta(delta, delta) (the paper's Equation 4)."""

    def __init__(self, delta: Any) -> None:
        self.delta = delta
        self.validate()

    def validate(self) -> None:
        self.require_positive("delta", per_feature=True)
        # Beyond this, differences of gamma functions lose their digits.
        if self.is_concrete() and self.delta.max() > 1e6:
            raise ProgramError("delta in BetaBernoulli can be at most 1e6.")

    def prior(self) -> dict[str, dist.Distribution]:
        return self.posterior(jnp.zeros(2))

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        return dist.Bernoulli(parameters["rate"])

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        ones, zeros = totals.astype(float)
        return {"rate": dist.Beta(self.delta + ones, self.delta + zeros)}

    def statistics(self, values: Array) -> Array:
        # Single precision counts exactly up to 16 million and halves the memory traffic.
        return jnp.stack([values, 1 - values]).astype(jnp.float32)

    def log_marginal(self, totals: Array) -> Array:
        ones, zeros = totals.astype(float)
        rising = gammaln(self.delta + ones) + gammaln(self.delta + zeros) - 2 * gammaln(self.delta)
        return rising - gammaln(2 * self.delta + ones + zeros) + gammaln(2 * self.delta)

    def scorer(self, n_objects: int) -> Scorer:
        # A subclass may have changed the maths that the tables stand for.
        if jnp.ndim(self.delta) or type(self) is not BetaBernoulli:
            return self
        counts = jnp.arange(n_objects + 1)
        one, both = jnp.log(self.delta + counts), jnp.log(2 * self.delta + counts)
        return _CountTables(one, both, sums_before(one), sums_before(both))


class _CountTables(NamedTuple):
    """Beta-Bernoulli scores by look-up, which is several times faster than taking logs."""

    log_one: Array  # log(delta + n)
    log_both: Array  # log(2 delta + n)
    rising_one: Array  # their sums below n
    rising_both: Array

    def log_marginal(self, totals: Array) -> Array:
        ones, zeros = totals
        rising = look_up(self.rising_one, ones) + look_up(self.rising_one, zeros)
        return rising - look_up(self.rising_both, ones + zeros)

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        ones, zeros = totals
        alike = ones * cell[0] + zeros * cell[1]
        score = look_up(self.log_one, alike) - look_up(self.log_both, ones + zeros)
        return score * (cell[0] + cell[1])

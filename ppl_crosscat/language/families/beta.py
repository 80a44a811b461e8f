"""Cells that are present or absent, once or in several trials."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ppl_crosscat.arrays import sums_before
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.families.base import CellFamily, Scorer
from ppl_crosscat.language.families.tables import at_count, counted

# Beyond this, differences of gamma functions lose their digits.
MAX_PSEUDOCOUNT = 1e6
# Below this, a product of a few leaves the range of a float.
MIN_PSEUDOCOUNT = 1e-60


def require_pseudocount(family: CellFamily, name: str, most_axes: int = 1) -> None:
    family.require(name, "a positive, finite number", lambda x: x > 0, most_axes)
    value = getattr(family, name)
    if isinstance(value, np.ndarray) and value.max() > MAX_PSEUDOCOUNT:
        raise ProgramError(f"{name} in {type(family).__name__} can be at most 1e6.")
    if isinstance(value, np.ndarray) and value.min() < MIN_PSEUDOCOUNT:
        raise ProgramError(f"{name} in {type(family).__name__} must be at least 1e-60.")


def log_rising(base: Any, count: Array) -> Array:
    """log(base (base + 1) ... (base + count - 1))."""
    return gammaln(base + count.astype(float)) - gammaln(base)


class _BetaRate(CellFamily):
    """A rate from Beta(delta, delta_zero), whose statistics count the ones and the zeros."""

    def __init__(self, delta: Any, delta_zero: Any = None) -> None:
        self.delta, self.delta_zero = delta, delta if delta_zero is None else delta_zero
        self.validate()

    def validate(self) -> None:
        require_pseudocount(self, "delta")
        require_pseudocount(self, "delta_zero")

    def prior(self) -> dict[str, dist.Distribution]:
        return {"rate": dist.Beta(self.delta, self.delta_zero)}

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        ones, zeros = totals.astype(float)
        return {"rate": dist.Beta(self.delta + ones, self.delta_zero + zeros)}

    def likely_slopes(self, totals: Array) -> Array:
        counts = jnp.stack([self.delta + totals[0], self.delta_zero + totals[1]])
        return jnp.log((counts / counts.sum(0)).astype(jnp.float32))

    def _log_sequence(self, totals: Array) -> Array:
        ones, zeros = totals
        both = log_rising(self.delta + self.delta_zero, ones + zeros)
        return log_rising(self.delta, ones) + log_rising(self.delta_zero, zeros) - both


class BetaBernoulli(_BetaRate):
    """Binary cells whose rate in a category is Beta(delta, delta) (the paper's Equation 4).

    With `delta_zero` the prior is Beta(delta, delta_zero).
    """

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        return dist.Bernoulli(parameters["rate"])

    def statistics(self, values: Array) -> Array:
        # Single precision counts exactly up to 16 million and halves the memory traffic.
        return jnp.stack([values, 1 - values]).astype(jnp.float32)

    def log_marginal(self, totals: Array) -> Array:
        return self._log_sequence(totals)

    def scorer(self, n_objects: int) -> Scorer:
        one, zero = jnp.broadcast_arrays(self.delta, self.delta_zero)
        logs = [jnp.log(counted(base, n_objects)) for base in (one, zero, one + zero)]
        pseudocounts = jnp.stack([one + zero, one, zero]).reshape(3, -1)
        return BinaryTables(
            pseudocounts, jnp.concatenate(logs[:2], -1), logs[2], *map(sums_before, logs)
        )


class BinaryTables(NamedTuple):
    pseudocounts: Array  # of any value, and of each; with these, kernels simply count
    log_alike: Array  # log(delta + n), and then log(delta_zero + n)
    log_both: Array  # log(delta + delta_zero + n)
    rising_one: Array  # their sums below n
    rising_zero: Array
    rising_both: Array

    def log_marginal(self, totals: Array) -> Array:
        ones, zeros = totals
        rising = at_count(self.rising_one, ones) + at_count(self.rising_zero, zeros)
        return rising - at_count(self.rising_both, ones + zeros)

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        ones, zeros = totals
        alike = ones * cell[0] + (zeros + self.log_both.shape[-1]) * cell[1]
        score = at_count(self.log_alike, alike) - at_count(self.log_both, ones + zeros)
        return score * (cell[0] + cell[1])


class NoisyAnd(BetaBernoulli):
    """Binary cells for `overlap`: 1 if a gate opens in every one of the feature's systems.

    Each gate opens at the rate of the object's category in that system, and the rates are
    Beta(delta, delta_zero). A feature in no system has one rate for all objects.
    """

    def validate(self) -> None:
        require_pseudocount(self, "delta", 0)
        require_pseudocount(self, "delta_zero", 0)


class BetaBinomial(_BetaRate):
    """Counts out of `trials`, at a rate from Beta(delta, delta_zero) (the paper's footnote 12)."""

    def __init__(self, trials: Any, delta: Any, delta_zero: Any = None) -> None:
        self.trials = trials
        super().__init__(delta, delta_zero)

    def validate(self) -> None:
        self.require("trials", "a whole number of at least 1", lambda x: (x >= 1) & (x % 1 == 0), 1)
        super().validate()

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        return dist.Binomial(self.trials.astype(int), parameters["rate"])

    def statistics(self, values: Array) -> Array:
        return jnp.stack([values, self.trials - values])

    def log_marginal(self, totals: Array) -> Array:
        return self._log_sequence(totals)

    def log_constant(self, values: Array) -> Array:
        return gammaln(self.trials + 1) - gammaln(values + 1) - gammaln(self.trials - values + 1)

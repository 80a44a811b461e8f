"""Cells that are ratings: one of a few values, which stand in order."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.nn import logsumexp, softmax
from jaxtyping import Float

from ppl_crosscat.arrays import exp, log, look_up, sums_before
from ppl_crosscat.data.columns import MAX_RATINGS
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.families.base import Scorer
from ppl_crosscat.language.families.beta import log_rising
from ppl_crosscat.language.families.categorical import NEVER, DirichletCategorical
from ppl_crosscat.language.families.tables import counted

_PEAK = 4.0  # times delta: the weight of the typical rating
_FALL = 81.0  # from one end of the scale to the other; threefold a step on five points
_MOST_TABULATED = 20_000  # objects


class Ordinal(DirichletCategorical):
    """A category has a typical rating, and its members tend to lie near it.

    The typical rating is equally likely to be any of the n `values`. Given it, the chances are
    Dirichlet, with the weight 4 delta / 81^(steps / (n - 1)) for a rating so many steps away.
    `values` is as in `DirichletCategorical`, with each feature's in order.
    """

    static = ("n_values", "one_scale")

    def __init__(self, values: int | Sequence[Sequence[float]], delta: Any) -> None:
        super().__init__(values, delta)
        if self.n_values > MAX_RATINGS:
            raise ProgramError(f"values in Ordinal can be at most {MAX_RATINGS}.")
        self.one_scale = self.sizes is None or bool((self.sizes == self.n_values).all())

    def prior(self) -> dict[str, dist.Distribution]:
        return self._mixture(self._log_typical(), self._weights())

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        counts = jnp.moveaxis(totals.astype(float), 0, -1)
        return self._mixture(self._log_terms(totals), self._weights() + counts[..., None, :])

    def log_marginal(self, totals: Array) -> Array:
        return logsumexp(self._log_terms(totals), axis=-1)

    def likely_slopes(self, totals: Array) -> Array:
        weights = self._weights() + jnp.moveaxis(totals, 0, -1)[..., None, :]
        shares = softmax(self._log_terms(totals), axis=-1) / weights.sum(-1)
        chances = (shares[..., None] * weights).sum(-2)
        return jnp.log(jnp.moveaxis(chances, -1, 0).astype(jnp.float32))

    def scorer(self, n_objects: int) -> Scorer:
        if n_objects > _MOST_TABULATED:
            return self
        weights = self._weights().reshape(-1, self.n_values, self.n_values)
        # The first row has the weight at each number of steps.
        bases = weights[:, 0].T, weights.sum(-1).T
        by_steps, rising_all = (sums_before(jnp.log(counted(base, n_objects))) for base in bases)
        log_typical = self._log_typical().reshape(-1, self.n_values).T[..., None]
        return RatingTables(*bases, by_steps, log_typical - rising_all)

    def _size(self) -> Array:
        """(features, 1), or (1,) if they all have as many values."""
        return jnp.asarray(self.n_values if self.one_scale else self.sizes, float)[..., None]

    def _log_typical(self) -> Array:
        return jnp.where(np.arange(self.n_values) < self._size(), -jnp.log(self._size()), -jnp.inf)

    def _weights(self) -> Array:
        """(..., typical rating, rating)."""
        places, size = np.arange(self.n_values), self._size()[..., None]
        fall = _FALL ** (np.abs(places[:, None] - places) / jnp.maximum(size - 1, 1))
        return jnp.where(places < size, _PEAK * self.delta[..., None, None] / fall, NEVER)

    def _log_terms(self, totals: Array) -> Array:
        """(..., features, typical rating): log p(that rating, the cells)."""
        weights, counts = self._weights(), jnp.moveaxis(totals, 0, -1)[..., None, :]
        sequence = log_rising(weights, counts).sum(-1) - log_rising(weights.sum(-1), counts.sum(-1))
        return self._log_typical() + sequence

    @staticmethod
    def _mixture(log_terms: Array, weights: Array) -> dict[str, dist.Distribution]:
        logits = jnp.broadcast_to(log_terms, weights.shape[:-1])
        typical = dist.Categorical(logits=logits, validate_args=False)
        return {"probabilities": _Dirichlets(typical, dist.Dirichlet(weights))}


class _Dirichlets(dist.MixtureSameFamily):
    def sample_with_intermediates(self, key: Array, sample_shape: tuple[int, ...] = ()) -> tuple:
        """NumPyro's own would draw from every component, and keep one."""
        typical_key, chances_key = jax.random.split(key)
        typical = self.mixing_distribution.sample(typical_key, sample_shape)
        chosen = jax.nn.one_hot(typical, self.mixture_size)[..., None]
        weights = (chosen * self.component_distribution.concentration).sum(-2)
        return dist.Dirichlet(weights).sample(chances_key), [typical]


class RatingTables(NamedTuple):
    """Each has a row for every feature on its second axis, or one that they share."""

    weights: Float[Array, "steps features"]
    strengths: Float[Array, "typical_rating features"]  # the sum of all the weights
    rising: Float[Array, "steps features count"]  # log rising factorials of `weights`
    rest: Float[Array, "typical_rating features count"]  # its log prior, less those of `strengths`

    def log_marginal(self, totals: Array) -> Array:
        terms = self._log_terms(totals)
        most = lax.stop_gradient(reduce(jnp.maximum, terms))
        return most + log(sum(exp(terms - most)))

    def shares(self, totals: Array) -> Float[Array, "typical_rating ..."]:
        """The posterior of the typical rating. With these, kernels need only count."""
        terms = self._log_terms(totals)
        weights = exp(terms - lax.stop_gradient(reduce(jnp.maximum, terms)))
        return weights / sum(weights)

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        typical, shares = _places(totals), self.shares(totals)
        rating = (cell * _places(cell)).sum(0)
        alike = (jnp.moveaxis(totals, 0, -1) * jnp.moveaxis(cell, 0, -1)).sum(-1)
        weight = _at(self.weights[..., None], jnp.abs(typical - rating), 0)
        strength = _at(self.strengths[..., None], typical, 0)
        chance = (shares * (weight + alike) / (strength + totals.sum(0))).sum(0)
        return jnp.log(chance) * cell.sum(0)

    def _log_terms(self, totals: Array) -> Array:
        """(typical rating, ..., features)."""
        typical = _places(totals)
        terms = (_at(self.rising, np.abs(typical - i), count) for i, count in enumerate(totals))
        return sum(terms, _at(self.rest, typical, totals.sum(0)))


def _places(totals: Array) -> np.ndarray:
    """0, 1, ... along the first axis."""
    return np.arange(len(totals), dtype=np.int32).reshape(-1, *[1] * (totals.ndim - 1))


def _at(table: Array, row: Any, count: Any) -> Array:
    """`table[row, feature, count]`, with the features on the last axis of the result."""
    _, n_features, n_counts = table.shape
    row, count = (jnp.asarray(x).astype(jnp.int32) for x in (row, count))
    features = np.arange(n_features, dtype=np.int32)
    return look_up(table.ravel(), (row * n_features + features) * n_counts + count)

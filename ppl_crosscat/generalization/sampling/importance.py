"""The marginal likelihood of people's responses, by importance sampling.

Each participant's traits are integrated out on their own. A population's values are sampled
around that, which leaves the estimate unbiased (Tran, Scharth, Pitt and Kohn 2013).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from scipy.special import logsumexp

from ppl_crosscat.devices import computing
from ppl_crosscat.generalization.posterior.population import Point, Population
from ppl_crosscat.generalization.sampling.approximation import (
    Approximation,
    Guess,
    from_moments,
    joined,
)
from ppl_crosscat.generalization.sampling.modes import scout
from ppl_crosscat.generalization.sampling.proposals import approximate
from ppl_crosscat.runner.compiling import Compiler

_ABREAST = 64  # participants times draws
_ALONE = 4000  # draws in a batch, for each participant
_OUTER, _PILOT = 50, 64
_DEGREES = 7


class Sums(NamedTuple):
    """Logs of the mean weight, the mean squared weight, and the largest; for each integral."""

    mean: np.ndarray
    square: np.ndarray
    largest: np.ndarray


class Importance:
    """Batches are independent. Each has one integral a participant, or one in all if pooled."""

    def __init__(self, population: Population, points: Point, seed: int) -> None:
        with computing():
            self.population = jax.device_put(population)
        self.call, self.rng = Compiler(), np.random.default_rng([seed, 0, 1])
        self.proposals = approximate(self.call, population, points)
        self.batch_size = _OUTER if population.pooled else _ALONE
        if population.pooled:
            values = np.concatenate(points.values)
            self.outer = scipy.stats.multivariate_t(values.mean(0), np.cov(values.T), _DEGREES)
            pilot = self._people(values.mean(0), _PILOT, self.rng.integers(2**63))
            # The work is least when the inner estimates add a variance of about 1 to a log weight.
            self.inner = int(np.clip(np.expm1(pilot.square - 2 * pilot.mean).sum(), 16, 2000))
        else:
            # Scouted afresh, so that a mode which the chains missed gets a second chance.
            modes = scout(self.population, self.rng, self.call).approximations
            tails = _tails(population, np.concatenate(points.traits))
            self.proposals = joined(self.proposals, tails, modes)

    def batch(self, seed: int) -> Sums:
        rng, population = np.random.default_rng(seed), self.population
        if not population.pooled:
            return self._people(np.zeros(0), _ALONE, seed)
        logs = np.array(
            [
                self._people(values, self.inner, rng.integers(2**63)).mean.sum()
                + float(self.call(Population.log_prior, population, values))
                - self.outer.logpdf(values)
                for values in self.outer.rvs(_OUTER, rng)
            ]
        )
        logs = np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)[:, None]
        mean, square = (logsumexp(k * logs, 0) - np.log(_OUTER) for k in (1, 2))
        return Sums(mean, square, logs.max(0))

    def _people(self, values: np.ndarray, count: int, seed: Any) -> Sums:
        sums = self.call(_weigh, np.int64(seed), self.population, self.proposals, values, count)
        return Sums(*np.asarray(sums))


def _tails(population: Population, traits: np.ndarray) -> Approximation:
    """A part for each tail of each trait, so that no ridge is undersampled."""
    parts, count = [], max(len(traits) // 8, 2)
    for order in np.moveaxis(np.argsort(traits, 0), -1, 0):
        for tail in (order[:count], order[-count:]):
            own = np.take_along_axis(traits, tail[..., None], 0)
            spread = own.mean(0) + 1.3 * (own - own.mean(0))
            parts.append(from_moments(spread, population.centre, population.width, 0.05))
    return Approximation(*map(np.stack, zip(*parts, strict=True)))


def _weigh(
    seed: Array, population: Population, proposals: Approximation, values: Array, count: Array
) -> Array:
    means, spreads, _ = population.norms(values)
    guess = Guess.of(proposals, means[population.conditions], spreads)
    abreast = max(1, _ABREAST // len(population.conditions))

    def log_weights(key: Array) -> Array:
        traits = guess.propose(key)
        return population.log_densities(traits, values) - guess.log_proposal(traits)

    def add(number: Array, sums: Array) -> Array:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), number), abreast)
        logs = jax.vmap(log_weights)(keys)
        both = jnp.logaddexp(sums[:2], jax.nn.logsumexp(jnp.stack([logs, 2 * logs]), 1))
        return jnp.vstack([both, jnp.maximum(sums[2], logs.max(0))])

    rounds = -(-count // abreast)
    sums = lax.fori_loop(0, rounds, add, jnp.full((3, len(population.conditions)), -jnp.inf))
    return sums - jnp.array([[1], [1], [0]]) * jnp.log(rounds * abreast)

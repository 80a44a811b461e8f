"""Each participant's most probable traits (MAP), from several starts."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.optimize import minimize
from scipy.stats import norm

from ppl_crosscat.devices import computing
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.posterior.likelihood import People, trial_scores
from ppl_crosscat.generalization.posterior.population import Population
from ppl_crosscat.generalization.sampling.modes import scout
from ppl_crosscat.runner.compiling import Compiler

_LEAST, _MOST = 14, 60  # starts
AGREEING = 3
_SAME = 0.01  # nats
_SAME_RANK = 0.2
_REACH = 25.0  # on the unconstrained scale, within which a bounded trait keeps its digits


def find_maxima(
    population: Population, seed: int, call: Compiler, tick: Callable[[int], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Everyone's traits where the density on their own scale peaks, and how many starts agree."""
    found, modes = [], scout(population, np.random.default_rng([seed, 0, 2]), call)
    leads = np.concatenate([modes.ends[:AGREEING], modes.centres[1:]])
    for number in range(len(population.conditions)):
        with computing():
            person = jax.device_put(jax.tree.map(itemgetter(number), population.people))
        rng = np.random.default_rng([seed, number])
        found.append(_climb(population, person, leads[:, number], rng, call))
        tick(1)
    traits, agreeing = map(np.array, zip(*found, strict=True))
    return traits, agreeing


def _climb(
    population: Population,
    person: People,
    leads: np.ndarray,
    rng: np.random.Generator,
    call: Compiler,
) -> tuple:
    def cost(traits: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = map(np.asarray, call(_cost, traits, person, learner=population.learner))
        return (float(value), slope) if np.isfinite([value, *slope]).all() else (1e30, 0 * traits)

    ends: list[Any] = []
    box = [(centre - _REACH, centre + _REACH) for centre in population.centre]
    while True:
        # The density on the traits' own scale can peak elsewhere than at the scouts' modes.
        start = population.centre + 1.5 * population.width * rng.normal(size=len(box))
        if len(ends) < len(leads):
            start = leads[len(ends)]
        ends.append(minimize(cost, start, jac=True, method="L-BFGS-B", bounds=box, tol=1e-11))
        best = min(ends, key=itemgetter("fun"))
        agreeing = sum(end.fun < min(best.fun + _SAME, 1e15) for end in ends)
        if len(ends) >= (_LEAST if agreeing >= AGREEING else _MOST):
            level = np.array([end.x for end in ends if end.fun < best.fun + _SAME / 10])
            # On a plateau, starts reach one density with other traits, and none is the estimate.
            ranks = norm.cdf(level, population.centre, population.width)
            return best.x, agreeing * (np.ptp(ranks, axis=0).max() < _SAME_RANK)


def _cost(traits: Array, person: People, learner: Learner) -> tuple[Array, Array]:
    def cost(traits: Array) -> Array:
        individual = learner.at(traits)
        return -trial_scores(individual, person).sum() - individual.log_prior.sum()

    return jax.value_and_grad(cost)(traits)

"""Each participant's most probable traits (MAP), from several starts."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import scipy
from jax import Array

from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.posterior.likelihood import People, trial_scores
from ppl_crosscat.generalization.posterior.population import Point, Population
from ppl_crosscat.generalization.sampling.modes import scout
from ppl_crosscat.generalization.sampling.sampler import TraitSampler, TraitState
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.progress import progress_bar
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.sampler import Run
from ppl_crosscat.runner.settings import Settings

_LEAST, _MOST = 14, 60  # starts
AGREEING = 3
_SAME = 0.01  # nats
_SAME_RANK = 0.2
_REACH = 25.0  # on the unconstrained scale, within which a bounded trait keeps its digits


def find_maxima(sampler: TraitSampler, settings: Settings, options: RunOptions) -> Run:
    """Everyone's traits where the density on their own scale peaks, as a run of one draw.

    Its tally has the number of starts that agree on each.
    """
    population, call, seed = sampler.population, sampler.call, settings.seed
    if population.pooled:
        raise InputError(
            "A hierarchy's density has no useful maximum. Use method mcmc with pooling."
        )
    found, modes = [], scout(population, np.random.default_rng([seed, 0, 2]), call)
    leads = np.concatenate([modes.ends[:AGREEING], modes.centres[1:]])
    with progress_bar(options.progress, " participants") as bar:
        bar.reset(total=len(population.conditions))
        for number in range(len(population.conditions)):
            person = call.put(jax.tree.map(itemgetter(number), population.people))
            rng = np.random.default_rng([seed, number])
            found.append(_climb(population, person, leads[:, number], rng, call))
            bar.update()
    traits, agreeing = map(np.array, zip(*found, strict=True))
    state = TraitState(seed, 0, Point(traits, np.zeros(0)), agreeing[:, None], np.zeros(0))
    draws = sampler.summarised(Point(*(x[None, None] for x in state.point)))
    return Run(replace(settings, chains=1, draws=1), draws, (state,))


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
        ends.append(
            scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=box, tol=1e-11)
        )
        best = min(ends, key=itemgetter("fun"))
        agreeing = sum(end.fun < min(best.fun + _SAME, 1e15) for end in ends)
        if len(ends) >= (_LEAST if agreeing >= AGREEING else _MOST):
            level = np.array([end.x for end in ends if end.fun < best.fun + _SAME / 10])
            # On a plateau, starts reach one density with other traits, and none is the estimate.
            ranks = scipy.stats.norm.cdf(level, population.centre, population.width)
            return best.x, agreeing * (np.ptp(ranks, axis=0).max() < _SAME_RANK)


def _cost(traits: Array, person: People, learner: Learner) -> tuple[Array, Array]:
    def cost(traits: Array) -> Array:
        individual = learner.at(traits)
        return -trial_scores(individual, person).sum() - individual.log_prior.sum()

    return jax.value_and_grad(cost)(traits)

"""Fit a learner to people's trials: sample their traits, or find the most probable."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from ppl_crosscat.errors import InputError, Interrupted, ProgramError
from ppl_crosscat.generalization.posterior import draws
from ppl_crosscat.generalization.posterior.likelihood import by_trial
from ppl_crosscat.generalization.posterior.population import Population
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.generalization.sampling.maximum import find_maxima
from ppl_crosscat.generalization.sampling.moves import Point
from ppl_crosscat.generalization.sampling.sampler import TraitChains
from ppl_crosscat.generalization.setup import MOST_REFINED, NOT_SMOOTH, Setup
from ppl_crosscat.generalization.storage import named_posterior
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.progress import progress_bar
from ppl_crosscat.runner.settings import Settings

WARMUP = 300
_MAX_STORED = 100_000_000
_AVERAGED = 200  # draws, for the predictions
_QUADRATURE_ERROR = 1e-4  # in a predicted probability


def default_budget(setup: Setup) -> int:
    return int(np.clip(round(1e8 / len(setup.trials.frame), -3), 4000, 16_000))


def fit_trials(setup: Setup, settings: Settings, progress: bool | None, began: float) -> TrialsFit:
    """The quadrature is chosen before the traits are known, so it is tried again on the draws."""
    size = len(setup.members) * len(setup.learner.traits)
    if settings.method == "map" and setup.pooling != "none":
        raise InputError(
            "A hierarchy's density has no useful maximum. Use method mcmc with pooling."
        )
    if settings.chains * settings.draws * size > _MAX_STORED:
        raise InputError(
            f"For these trials, chains times draws can be at most {_MAX_STORED // size:,}."
        )
    call, population = Compiler(), setup.population(settings.refinement)
    found = None
    with progress_bar(progress) as bar, _keeping(lambda: found):
        run = _climb if settings.method == "map" else _sample
        for ended, points, tally in run(population, settings, call, bar):
            log_joint, *sites = draws.at_each(call, draws.summary, population, points)
            some = _some(points)
            predicted = draws.at_each(call, draws.predictions, population, some)
            finer = _refinement(setup, settings.refinement, some, predicted, call)
            if finer > settings.refinement:
                return fit_trials(setup, replace(settings, refinement=finer), progress, began)
            found = TrialsFit(
                setup.trials,
                ended,
                call.split(time.perf_counter() - began),
                named_posterior(setup, *sites),
                points,
                log_joint,
                by_trial(setup.trials, predicted.mean(0)),
                tally,
                population,
            )
            if settings.max_sweeps is None or settings.chains == 1:
                return found
            if found.diagnostics.converged:
                return replace(found, settings=replace(ended, stopped="converged"))
    assert found is not None
    return replace(found, settings=replace(found.settings, stopped="budget"))


@contextmanager
def _keeping(latest: Callable[[], TrialsFit | None]) -> Iterator[None]:
    """On Ctrl-C, hand over the last round that was finished."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        if (found := latest()) is None or isinstance(interruption, Interrupted):
            raise
        settings = replace(found.settings, stopped="interrupted")
        raise Interrupted(replace(found, settings=settings)) from None


def _some(points: Point) -> Point:
    flat = [np.concatenate(x) for x in points]
    return Point(*(x[:: -(-len(x) // _AVERAGED)] for x in flat))


def _refinement(
    setup: Setup, level: int, points: Point, predicted: np.ndarray, call: Compiler
) -> int:
    """The first level from this one on whose predictions the next leaves as they are."""
    while setup.learner.two is not None:
        finer = draws.at_each(call, draws.predictions, setup.population(level + 1), points)
        if np.abs(finer - predicted).max() < _QUADRATURE_ERROR:
            break
        if (level := level + 1) > MOST_REFINED:
            raise ProgramError(NOT_SMOOTH)
        predicted = finer
    return level


Round = tuple[Settings, Point, np.ndarray]


def _climb(
    population: Population, settings: Settings, call: Compiler, bar: tqdm
) -> Iterator[Round]:
    bar.reset(total=len(population.conditions))
    traits, agreeing = find_maxima(population, settings.seed, call, bar.update)
    yield settings, Point(traits[None, None], np.zeros((1, 1, 0))), agreeing[:, None]


def _sample(
    population: Population, settings: Settings, call: Compiler, bar: tqdm
) -> Iterator[Round]:
    """Each further round is twice as long, and learns from the last as its warm-up."""
    chains = TraitChains(population, settings.seed, settings.chains, call)
    chains.tick = bar.update
    bar.reset(total=settings.chains * settings.sweeps)
    chains.warm_up(settings.warmup)
    while True:
        points, tally = chains.run(settings.draws, settings.thin)
        yield settings, points, tally
        done, settling = settings.sweeps, WARMUP // 3
        settings = replace(settings, warmup=done + settling, thin=2 * settings.thin)
        if settings.sweeps > (settings.max_sweeps or 0):
            return
        bar.reset(total=settings.chains * (settings.sweeps - done))
        chains.retune(points)
        if tally[:, 2].any():
            chains.acceptance = (1 + chains.acceptance) / 2
        chains.run(settling, rate=0.3)

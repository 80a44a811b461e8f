"""Where the chains over people's traits start, and what their moves propose from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.posterior import draws
from ppl_crosscat.generalization.posterior.population import Point, Population
from ppl_crosscat.generalization.sampling.approximation import (
    Approximation,
    from_moments,
    from_slopes,
    joined,
)
from ppl_crosscat.generalization.sampling.moves import TraitTuning
from ppl_crosscat.runner.compiling import Compiler

_CANDIDATES = 12
_MOST_USED = 200  # draws


def first_trait_tuning(
    population: Population, start: Point, modes: list[Approximation], n_chains: int
) -> TraitTuning:
    """In the shapes of a later one, so that nothing is compiled twice."""
    n_people, precision = len(start.traits), 10 / population.width[population.personal] ** 2
    own = Approximation(np.tile(np.diag(precision), (n_people, 1, 1)), precision * start.traits)
    proposals = joined(Approximation(*(np.stack([x] * (n_chains + 1)) for x in own)), *modes)
    scale = np.eye(population.size) / np.sqrt(n_people + 10)
    return TraitTuning(own, proposals, scale, np.full(n_people + 1, 0.1))


def retuned(
    call: Compiler, population: Population, points: Point, tunings: Sequence[TraitTuning]
) -> list[TraitTuning]:
    """From every chain's draws. The proposals of the modes and the step sizes stay."""
    modes = Approximation(*(x[len(tunings) + 1 :] for x in tunings[0].proposals))
    proposals, scale = joined(approximate(call, population, points), modes), np.zeros((0, 0))
    if size := population.size:
        centred = (points.values - points.values.mean(1, keepdims=True)).reshape(-1, size)
        covariance, shrink = centred.T @ centred / len(centred), size / len(centred)
        scale = np.linalg.cholesky(covariance + np.diag(shrink * np.diag(covariance) + 1e-8))
    return [
        TraitTuning(Approximation(*(x[chain] for x in proposals)), proposals, scale, tuning.steps)
        for chain, tuning in enumerate(tunings)
    ]


def approximate(call: Compiler, population: Population, points: Point) -> Approximation:
    """One for each chain's draws, and a last and wider one for all of them."""
    some = Point(*(x[:, :: -(-x.shape[1] // _MOST_USED)] for x in points))
    slopes = np.nan_to_num(draws.at_each(call, draws.slopes, population, some), posinf=0, neginf=0)
    with computing():
        norms: Any = population.norms(some.values.mean((0, 1)))
    means, spreads = (
        np.asarray(norms.means)[np.asarray(population.conditions)],
        np.asarray(norms.spreads),
    )
    # A pooled spread may grow, and the posterior's precision must stay positive when it does.
    floor = 1.0 if population.pooled else 0.05
    parts = [from_slopes(*own, spreads, floor) for own in zip(some.traits, slopes, strict=True)]
    parts.append(from_moments(np.concatenate(points.traits), means, spreads, floor))
    return Approximation(*map(np.stack, zip(*parts, strict=True)))


def starting_point(call: Compiler, population: Population, rng: np.random.Generator) -> Point:
    """For each participant, the best of a few draws from about the prior."""
    centre, width, personal = population.centre, population.width, population.personal
    n_people, values = len(population.conditions), np.zeros(0)
    if population.pooled:
        moved = centre + width * rng.uniform(-0.5, 0.5, len(centre))
        spreads = width[personal] * rng.uniform(0.5, 1.5, len(personal))
        values = population.vector(moved[personal], spreads, moved[population.is_shared])
    traits = (centre + width * rng.normal(size=(_CANDIDATES, n_people, len(centre))))[..., personal]
    scores = draws.at_each(
        call, draws.log_densities, population, Point(traits, np.tile(values, (_CANDIDATES, 1)))
    )
    if not (scores.max(0) > -1e15).all():
        raise InputError(
            "Some participant's responses are impossible under every trait that was tried. Check "
            "that the learner's response distribution covers them."
        )
    return Point(traits[scores.argmax(0), np.arange(n_people)], values)

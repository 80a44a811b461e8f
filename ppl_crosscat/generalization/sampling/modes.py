"""Look for each participant's modes from many starts, where participants are fitted alone.

A learner that fits someone badly can still do well by calling some responses lapses and fitting
the rest tightly. Each choice of those is a mode, and chains do not cross between them unaided.
"""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpyro.optim import Adam

from ppl_crosscat.generalization.posterior import draws
from ppl_crosscat.generalization.posterior.population import Point, Population
from ppl_crosscat.generalization.sampling.approximation import Approximation, from_curvature
from ppl_crosscat.runner.compiling import Compiler

KEPT = 5
_WORK = 100_000  # starts times trials
_STARTS = 50, 400
_STEPS = np.geomspace(0.6, 0.003, 170)
_SCANNED = np.array([0, -6, -4, -2, -1, 1, 2, 3, 4, 5, 6, 8])  # in widths of the prior
_LED = 16  # scouts, for each kind of tie
_LEAST_TIED = 5
_NUDGE = 1e-4
_APART = 4.0  # standard deviations, beyond which two ends are different modes


class Modes(NamedTuple):
    ends: Float[np.ndarray, "starts participants traits"]  # each participant's heaviest first
    centres: Float[np.ndarray, "kept participants traits"]  # distinct, or else the first again
    approximations: Approximation


class _Scorer(NamedTuple):
    """Traits are (starts, participants, traits)."""

    population: Population
    call: Compiler

    def at(self, work: draws.Work, traits: np.ndarray) -> np.ndarray:
        points = Point(traits, np.zeros((len(traits), 0)))
        found = draws.at_each(self.call, work, self.population, points)
        return np.nan_to_num(found, neginf=-1e30, posinf=1e30)

    def climb(self, traits: np.ndarray, steps: np.ndarray) -> np.ndarray:
        padded, count = np.pad(steps, (0, len(_STEPS) - len(steps))), len(traits)
        parts = (traits[np.arange(start, start + _LED) % count] for start in range(0, count, _LED))
        ends = [self.call(_adam, self.population, part, padded, len(steps)) for part in parts]
        return np.concatenate(ends)[:count]

    def scan(self, traits: np.ndarray) -> np.ndarray:
        """The best move of any one trait, since long steps in all would leave a narrow mode."""
        moves = np.concatenate(_SCANNED[:, None, None] * np.diag(np.asarray(self.population.width)))
        scores = [self.at(draws.log_densities, traits + move) for move in moves]
        return traits + moves[np.argmax(scores, 0)]


def _adam(population: Population, starts: Array, steps: Array, count: Array) -> Array:
    """The first `count` of these step sizes, from each start."""
    adam = Adam(lambda number: steps[number], b1=0.7, b2=0.9)

    def step(_: Array, state: Any) -> Any:
        traits = adam.get_params(state)
        slope = jnp.nan_to_num(draws.slopes(population, Point(traits, jnp.zeros(0))))
        slope -= (traits - population.centre) / population.width**2
        return adam.update(-jnp.clip(slope, -1e6, 1e6), state)

    return lax.map(lambda x: adam.get_params(lax.fori_loop(0, count, step, adam.init(x))), starts)


def scout(population: Population, rng: np.random.Generator, call: Compiler) -> Modes:
    centre, width = np.asarray(population.centre), np.asarray(population.width)
    count = (
        int(np.clip(_WORK // population.people.real.size, *_STARTS)) // draws.CHUNK * draws.CHUNK
    )
    people, whole = np.arange(len(population.conditions)), _Scorer(population, call)
    at = whole.at

    def starts(count: int) -> np.ndarray:
        """Up to three times as wide as the prior, since such modes lie far out in it."""
        spread = width * rng.uniform(1, 3, (count, 1, 1))
        return centre + spread * rng.normal(size=(count, len(people), len(width)))

    traits = whole.climb(starts(count), _STEPS)
    if led := [_Scorer(each, call).climb(starts(_LED), _STEPS) for each in _tied(population)]:
        traits = np.concatenate(
            [traits, whole.climb(whole.scan(np.concatenate(led)), _STEPS[-60:])]
        )
    slopes = at(draws.slopes, traits)
    nudged = [slopes - at(draws.slopes, traits + _NUDGE * axis) for axis in np.eye(len(width))]
    found = from_curvature(traits, slopes, np.stack(nudged, -1) / _NUDGE, width)
    precision = found.curvature + np.diag(width**-2)
    masses = at(draws.log_densities, traits) - np.linalg.slogdet(precision)[1] / 2
    left, picks = masses, []
    for _ in range(KEPT):
        picks.append(np.where(left.max(0) > -np.inf, left.argmax(0), masses.argmax(0)))
        gaps = traits - traits[picks[-1], people]
        distances = np.einsum("sni,nij,snj->sn", gaps, precision[picks[-1], people], gaps)
        left = np.where(distances > _APART**2, left, -np.inf)
    kept = np.array(picks), people
    ends = traits[np.argsort(-masses, 0), people]
    return Modes(ends, traits[kept], Approximation(*(x[kept] for x in found)))


def _tied(population: Population) -> Iterator[Population]:
    """With only each person's commonest response, then their next, then both.

    A response that is repeated exactly makes a mode too narrow to be found from afar.
    """
    responses, real = np.asarray(population.people.responses), np.asarray(population.people.real)
    masks, counts = [], []
    for row, kept in zip(responses, real, strict=True):
        values, seen = np.unique(row[kept], return_counts=True)
        top = np.argsort(-seen, kind="stable")[[0, min(1, len(seen) - 1)]]
        masks.append(kept & (row == values[top, None]))
        counts.append(seen[top])
    first, second = np.moveaxis(np.array(masks), 1, 0)
    for mask, count in zip(
        (first, second, first | second), np.max(counts, 0)[[0, 1, 1]], strict=True
    ):
        if count >= _LEAST_TIED:
            narrowed = copy.copy(population)
            narrowed.people = population.people._replace(real=mask)
            yield narrowed

"""Chains over people's traits: their starts, their warm-up, and their draws."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.posterior import draws
from ppl_crosscat.generalization.posterior.population import Population
from ppl_crosscat.generalization.sampling.approximation import (
    Approximation,
    from_moments,
    from_slopes,
    joined,
)
from ppl_crosscat.generalization.sampling.modes import scout
from ppl_crosscat.generalization.sampling.moves import BLOCK, Point, TraitTuning, run_block
from ppl_crosscat.runner.compiling import Compiler, one_to_a_core

_CANDIDATES = 12
_WINDOWS = np.array([0.06, 0.12, 0.22, 0.4, 0.85])  # shares of warm-up, after which it is retuned
_LEAST_WINDOW, _MOST_USED = 12, 200  # draws


class TraitChains:
    """They start apart. In warm-up they pool the proposals of their jumps, and little else."""

    def __init__(self, population: Population, seed: int, count: int, call: Compiler) -> None:
        with computing():
            self.population = jax.device_put(population)
        # Among hundreds of participants some have a sharp posterior, so their steps are short.
        self.call, self.acceptance = call, np.append(np.full(len(population.conditions), 0.97), 0.9)
        self.tick: Callable[[int], object] = int
        self.rngs = [np.random.default_rng([seed, chain]) for chain in range(count)]
        self.points = [_start(self.call, population, rng) for rng in self.rngs]
        traits = np.stack([point.traits for point in self.points])
        n_people, width = traits.shape[1], population.width[population.personal]
        own = Approximation(
            np.tile(np.diag(10 / width**2), (n_people, 1, 1)), 10 * traits[0] / width**2
        )
        self.modes = known_modes(self.population, np.random.default_rng([seed, 0, 2]), call)
        proposals = joined(Approximation(*(np.stack([x] * (count + 1)) for x in own)), *self.modes)
        scale, steps = np.eye(population.size) / np.sqrt(n_people + 10), np.full(n_people + 1, 0.1)
        self.tunings = [
            TraitTuning(own._replace(pull=10 * x / width**2), proposals, scale, steps)
            for x in traits
        ]

    def warm_up(self, sweeps: int) -> None:
        done = 0
        for end in (_WINDOWS * sweeps).astype(int):
            if end - done >= _LEAST_WINDOW:
                points, _ = self.run(end - done, rate=1.5 if end < sweeps / 3 else 0.5)
                self.retune(Point(*(x[:, (end - done) // 4 :] for x in points)))
                done = end
        if sweeps > done:
            self.run(sweeps - done, rate=0.25)

    def retune(self, points: Point) -> None:
        proposals = joined(approximate(self.call, self.population, points), *self.modes)
        scale = np.zeros((0, 0))
        if size := self.population.size:
            centred = (points.values - points.values.mean(1, keepdims=True)).reshape(-1, size)
            covariance, shrink = centred.T @ centred / len(centred), size / len(centred)
            scale = np.linalg.cholesky(covariance + np.diag(shrink * np.diag(covariance) + 1e-8))
        self.tunings = [
            TraitTuning(
                Approximation(*(x[chain] for x in proposals)), proposals, scale, tuning.steps
            )
            for chain, tuning in enumerate(self.tunings)
        ]

    def run(self, count: int, thin: int = 1, rate: float = 0.0) -> tuple[Point, np.ndarray]:
        """Draws as (chain, draw, ...), and the totals of `run_block` over all the chains."""

        def block(chain: int, length: int) -> tuple[Point, np.ndarray]:
            tuning, seed = self.tunings[chain], self.rngs[chain].integers(2**63)
            given = self.population, tuning, self.points[chain], length, thin, rate, self.acceptance
            self.points[chain], steps, kept, tally = self.call(run_block, seed, *given)
            self.tunings[chain] = tuning._replace(steps=steps)
            self.tick(length * thin)
            return Point(*(np.asarray(x)[:length] for x in kept)), np.asarray(tally)

        chains, blocks = range(len(self.points)), []
        with one_to_a_core(len(chains)) as pool:
            for done in range(0, count, BLOCK):
                found = list(pool.map(block, chains, [min(BLOCK, count - done)] * len(chains)))
                blocks.append(jax.tree.map(lambda *x: np.stack(x), *found))
        kept, tallies = zip(*blocks, strict=True)
        return jax.tree.map(lambda *x: np.concatenate(x, 1), *kept), np.sum(tallies, (0, 1))


def known_modes(
    population: Population, rng: np.random.Generator, call: Compiler
) -> list[Approximation]:
    return [] if population.pooled else [scout(population, rng, call).approximations]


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


def _start(call: Compiler, population: Population, rng: np.random.Generator) -> Point:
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

"""From the systems that a procedure's learners end with to their categories."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.procedures import IGNORED, Outcome, Solver
from ppl_crosscat.tables.exact.enumeration import Exact, pick_by
from ppl_crosscat.tables.posterior.draws import ABSENT, Draws
from ppl_crosscat.tables.procedures.listed import ListedSolver
from ppl_crosscat.tables.procedures.sampled import SampledSolver

_SURPLUS = 4  # relaxed draws for each that is kept


class Stages(NamedTuple):
    """The distinct outcomes, and the subset that each of their systems is sorted by."""

    systems: Int[np.ndarray, "outcomes features"]
    weights: Float[np.ndarray, " outcomes"]
    subsets: Bool[np.ndarray, "subsets features"]
    used: Int[np.ndarray, "outcomes systems"]  # a place among the subsets, or ABSENT

    @classmethod
    def of(cls, outcome: Outcome, weights: np.ndarray) -> tuple["Stages", np.ndarray]:
        """Also returns each learner's place among the outcomes."""
        systems, which = np.unique(outcome.systems, axis=0, return_inverse=True)
        numbers = np.arange(systems.max() + 1)[:, None]
        members = systems[:, None] == numbers
        present = members.any(-1)
        gaps = (present != (systems.max(1, keepdims=True) >= numbers.T)).any()
        if gaps or systems.min() < IGNORED or not present.any(1).all():
            raise ProgramError("Each learner's systems must be numbered 0, 1, ... with no gaps.")
        masks = systems[:, None] >= numbers if outcome.nested else members
        subsets, places = np.unique(masks[present], axis=0, return_inverse=True)
        used = np.full(present.shape, ABSENT)
        used[present] = places
        return cls(systems, np.bincount(which, weights), subsets, used), which

    def draws(self, outcomes: np.ndarray, sorts: np.ndarray) -> Draws:
        """Unscored solutions, given a sort for each system that these outcomes have, in order."""
        used = self.used[outcomes]
        categories = np.zeros((*used.shape, sorts.shape[-1]), sorts.dtype)
        categories[used != ABSENT] = sorts
        counts = (used != ABSENT).sum(-1)
        return Draws.from_slots(self.systems[outcomes], categories, 0.0 * counts, counts)

    def likeliest(self, solver: Solver) -> Draws:
        outcome = np.array([self.weights.round(12).argmax()])
        used = self.used[outcome[0]]
        modes = solver.best(self.subsets[used[used != ABSENT]])
        return self.draws(outcome, np.array([mode.sorts[0] for mode in modes]))


class Drawn(NamedTuple):
    draws: Draws  # (chain, draw)
    best: Draws  # (1,): the likeliest outcome, with the most probable sort in each system
    unmixed: Float[np.ndarray, "chain draw"]  # the share of each draw's sorts that may be wrong


def thin_out(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    """Resample each row. Copies stay side by side, where the effective sample size sees them."""
    below = np.cumsum(weights, axis=1) / weights.sum(1, keepdims=True)
    levels = (np.arange(count) + rng.random((len(weights), 1))) / count
    return np.array([*map(np.searchsorted, below, levels)]).clip(max=weights.shape[1] - 1)


def sample_sorts(
    solver: SampledSolver,
    stages: Stages,
    outcomes: np.ndarray,
    power: float,
    rng: np.random.Generator,
) -> Drawn:
    """`outcomes` is (chain, draw). A chain's sorts for one subset come from one run, in order."""
    used = stages.used[outcomes]
    present = used != ABSENT
    chain, subset = np.nonzero(present)[0], used[present]
    counts = np.zeros((len(outcomes), len(stages.subsets)), int)
    np.add.at(counts, (chain, subset), 1)
    runs = solver.sample(stages.subsets, counts.max(0) * (1 if power == 1 else _SURPLUS), power)
    sorts = np.zeros((len(subset), runs[0].sorts.shape[-1]), np.int16)
    order = np.split(np.lexsort([chain, subset]), np.cumsum(counts.sum(0))[:-1])
    for run, places, own in zip(runs, order, counts.T, strict=True):
        weights = softmax((1 - power) * run.log_likelihood, axis=1)
        kept = [
            row[thin_out(rng, w[None], n)[0]]
            for row, w, n in zip(run.sorts, weights, own, strict=True)
        ]
        sorts[places] = np.concatenate(kept)
    unmixed = present & ~np.array([run.mixed for run in runs])[used]
    best = stages.likeliest(solver)
    return Drawn(stages.draws(outcomes, sorts), best, unmixed.sum(-1) / present.sum(-1))


def list_sorts(
    solver: ListedSolver, stages: Stages, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Exact, Drawn]:
    """Exact probabilities, and independent draws of that `shape`."""
    systems, weights, subsets, used = stages
    present, attended = used != ABSENT, systems != IGNORED
    outcomes = rng.choice(len(weights), shape, p=weights)
    wanted = used[outcomes][present[outcomes]]
    # Row 0 takes a system at random, and the others take each feature's.
    shares = np.zeros((1 + systems.shape[1], len(subsets)))
    np.add.at(shares[0], used[present], (present * (weights / present.sum(1))[:, None])[present])
    outcome, feature = np.nonzero(attended)
    np.add.at(shares, (1 + feature, used[outcome, systems[attended]]), weights[outcome])
    shares /= np.maximum(shares.sum(1, keepdims=True), np.finfo(float).tiny)

    chances, picks = np.zeros((len(shares), len(solver.sorts))), np.zeros_like(wanted)
    for place, scores in enumerate(solver.scores(subsets)):
        chances += shares[:, place, None] * softmax(scores)
        picks[wanted == place] = pick_by(rng, scores, int((wanted == place).sum()))
    same = np.tensordot(weights, (systems[:, None] == systems[..., None]) & attended[:, None], 1)
    np.fill_diagonal(same, 1)
    n_systems = np.bincount(present.sum(1), weights)[1:]
    exact = Exact(np.nan, n_systems, np.minimum(same, 1), solver.sorts, chances[0], chances[1:])
    draws, best = stages.draws(outcomes, solver.sorts[picks]), stages.likeliest(solver)
    return exact, Drawn(draws, best, np.zeros(shape))

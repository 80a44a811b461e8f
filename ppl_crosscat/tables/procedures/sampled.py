"""Sorts for many subsets by MCMC. A subset on which the chains disagree is run again for longer."""

import copy
import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.procedures import BestSorts
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.sampler import Sampler
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.procedures.archive import TIE, Archive
from ppl_crosscat.tables.procedures.runs import BATCH, SEGMENT, Schedule, Segment
from ppl_crosscat.tables.procedures.searcher import Searcher, SearcherState, restarts

MAX_R_HAT = 1.1
_GROWTH = 3
_PATIENCE = 2
_LEADERS = 4
# The first starts from scattered sorts, and the others from the best so far.
_SEARCHES = (
    Schedule(10, coldest=4.0),
    Schedule(1, hottest=1.0, coldest=6.0),
    Schedule(5, hottest=0.6, coldest=4.0),
)


class SubsetEffort(NamedTuple):
    """Sweeps of one run at its first attempt, and the most that a later one may take."""

    warmup: int
    thin: int
    max_sweeps: int

    def allows(self, scale: int) -> bool:
        return scale == 1 or scale * (self.warmup + SEGMENT * self.thin) <= self.max_sweeps


class Sampled(NamedTuple):
    """One subset's draws, with (chain, draw) axes."""

    sorts: np.ndarray
    log_likelihood: np.ndarray
    mixed: bool


class SampledSolver:
    """Each chain has a searcher. Their runs are the jobs that are sent out and checkpointed."""

    def __init__(
        self, model: Model, seed: int, effort: SubsetEffort, owner: Sampler, chains: Chains
    ) -> None:
        posterior = Posterior(model)
        self.model, self.effort, self.owner, self.chains = model, effort, owner, chains
        self.archive = Archive(owner.call(target_of, posterior.builder()), owner.call)
        self.searchers = [
            SearcherState(np.random.default_rng([seed, chain]), posterior.likely_slots.categories)
            for chain in range(len(chains.states))
        ]

    @property
    def n_slots(self) -> int:
        return max(searcher.n_slots for searcher in self.searchers)

    def best(self, subsets: np.ndarray) -> list[BestSorts]:
        """Search in rounds. A mode is agreed once a round has not beaten it, if a run from a
        scattered start has reached it, and otherwise once a second round has not."""
        waiting, quiet = np.arange(len(subsets)), np.zeros(len(subsets))
        for scale in itertools.takewhile(self.effort.allows, itertools.count(1)):
            for rows in _batches(waiting, np.zeros(len(subsets))):
                before = self.archive.scores(subsets[rows]).max(1)
                scattered = self._search(subsets[rows], scale)
                after = self.archive.scores(subsets[rows]).max(1)
                confirmed = scattered > after - TIE
                quiet[rows] = np.where(after > before + TIE, 0, quiet[rows] + 1 + confirmed)
            if not len(waiting := np.flatnonzero(quiet < _PATIENCE)):
                break
        return self.archive.best(subsets, (quiet >= _PATIENCE).tolist())

    def log_evidence(self, subsets: np.ndarray) -> np.ndarray:
        raise InputError("The evidence of each subset is known only with method exact.")

    def sample(self, subsets: np.ndarray, counts: np.ndarray, power: float) -> list[Sampled]:
        """At least `counts` draws a chain for each subset."""
        lengths, found = -(-counts // SEGMENT), {}
        waiting, scale = np.arange(len(subsets)), 1
        while len(waiting) and self.effort.allows(scale):
            half = scale * max(1, self.effort.warmup // 2)
            schedule = Schedule(half, half, scale * self.effort.thin, power=power)
            for rows in _batches(waiting, lengths):
                known = np.concatenate(self.archive.leaders(subsets[rows], _LEADERS))
                task = subsets[rows], lengths[rows], schedule, known
                each = self._each(Searcher.sample, *map(itertools.repeat, task))
                for row, runs in zip(rows.tolist(), each, strict=True):
                    r_hat = _r_hat(_draws(runs.log_prior + power * runs.log_likelihood))
                    draws = _draws(runs.sorts), _draws(runs.log_likelihood)
                    found[row] = Sampled(*draws, r_hat < MAX_R_HAT)
            waiting = np.array([row for row in waiting.tolist() if not found[row].mixed])
            scale *= _GROWTH
        return [found[row] for row in range(len(subsets))]

    def _search(self, subsets: np.ndarray, scale: int) -> np.ndarray:
        """Add to the archive, and return the best score that a scattered start led to."""
        n_chains, scores = len(self.searchers), list[list[float]]()
        for schedule in _SEARCHES:
            leaders = self.archive.leaders(subsets, n_chains * restarts(len(subsets)))
            starts = [leaders[:, c::n_chains] if scores else None for c in range(n_chains)]
            schedule = schedule._replace(heating=scale * schedule.heating, thin=scale)
            task = map(itertools.repeat, (subsets, schedule))
            found = self._each(Searcher.search, *task, starts)
            modes = np.array([runs.sorts[:, :, -1] for runs in found])
            self.archive.add(modes.reshape(-1, modes.shape[-1]), self.n_slots)
            scores.append([(runs.log_prior + runs.log_likelihood).max() for runs in found])
        return np.array(scores[0])

    def _each(self, work: Callable[..., list[Segment]], *tasks: Iterable) -> list[Segment]:
        """Each subset's runs, with the axes (chain, segment, draw)."""
        job = partial(_job, self.owner, self.archive.target, work)
        jobs = (partial(job, *own) for own in zip(self.searchers, *tasks, strict=False))
        states, chains = zip(*self.chains.resumable(jobs), strict=True)
        self.searchers = list(states)
        by_subset = zip(*chains, strict=True)
        return [Segment(*map(np.stack, zip(*own, strict=True))) for own in by_subset]


def _job(
    owner: Sampler, target: Target, work: Callable, state: SearcherState, *task: Any
) -> tuple[SearcherState, list[Segment]]:
    searcher = Searcher(target, copy.deepcopy(state), owner.call)
    found = work(searcher, *task)
    return SearcherState(searcher.rng, searcher.n_slots), found


def _batches(rows: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Runs of like length go together."""
    return np.split(rows[np.argsort(lengths[rows], kind="stable")], range(BATCH, len(rows), BATCH))


def _draws(array: np.ndarray) -> np.ndarray:
    """Join the segments, without their modes."""
    return array[:, :, :-1].reshape(len(array), -1, *array.shape[3:])


def _r_hat(trace: np.ndarray) -> float:
    """Plain split R-hat, as ArviZ would take milliseconds for each of thousands of runs."""
    n = trace.shape[1] // 2
    halves = np.concatenate([trace[:, :n], trace[:, -n:]])
    within = halves.var(1, ddof=1).mean() + TIE
    return float(np.sqrt((n - 1) / n + halves.mean(1).var(ddof=1) / within))

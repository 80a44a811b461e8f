"""The exact posterior of a small table.

Every sort of the objects is scored on every subset of the features. Summing over sorts gives
each subset's evidence as a system, and a recursion over subsets sums over the systems.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy.special import logsumexp, softmax

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.set_partitions import (
    SubsetSums,
    all_partitions,
    all_subsets,
    count_partitions,
)
from ppl_crosscat.tables.posterior.target import Target

_MAX_SORTS = 120_000
_MAX_FEATURES = 14
_MAX_PAIRS = 150_000_000  # of a sort and a subset of the features
_MAX_FITS = 20_000_000  # of a feature to a sort
_CHUNK = 2_000_000


@dataclass(frozen=True, eq=False)
class Exact:
    """Posterior probabilities with no Monte Carlo error."""

    log_evidence: float
    n_systems: np.ndarray  # entry i is the probability of i + 1 systems
    same_system: Float[np.ndarray, "features features"]
    sorts: Int[np.ndarray, "sorts objects"]
    sort_probability: Float[np.ndarray, " sorts"]  # in a system taken at random from a solution
    sort_probability_by_feature: Float[
        np.ndarray, "features sorts"
    ]  # one row if all share a system
    # (subsets,): that the features with those bits are a system. Format 1 did not keep it.
    system_probability: np.ndarray | None = None


def enumerable(posterior: Posterior, max_systems: int | None = None) -> bool:
    """Whether the exact posterior takes only seconds."""
    if posterior.model.own is not None or not posterior.can_enumerate:
        return False
    (n_objects, n_features), most = posterior.model.table.shape, posterior.most_slots
    n_sorts = count_partitions(n_objects, most.categories, _MAX_SORTS)
    n_free = 1 if 1 in (most.systems, max_systems) else n_features
    small = n_sorts <= _MAX_SORTS and n_free <= _MAX_FEATURES and n_sorts * n_features <= _MAX_FITS
    return small and n_sorts * 2**n_free <= _MAX_PAIRS


class Enumeration:
    """All solutions of a model, or all with at most `max_systems` systems."""

    def __init__(self, posterior: Posterior, max_systems: int | None = None) -> None:
        n_objects, n_features = posterior.model.table.shape
        if posterior.model.own is not None or not posterior.can_enumerate:
            raise InputError(
                "Exact answers need a program with no sites of its own and no overlap(). "
                "Use method mcmc, or estimate for the evidence."
            )
        if not enumerable(posterior, max_systems):
            raise InputError(
                f"A table of {n_objects} objects by {n_features} features is too large for exact "
                "answers under this model. With many systems they reach 8 objects by 14 features, "
                "9 by 12 or 10 by 10; with one system, 10 objects by 172. Use method mcmc."
            )
        most = posterior.most_slots
        limit = min(most.systems, max_systems or most.systems)
        self.call = Compiler()
        target = self.call(target_of, posterior.builder())
        self.sorts, self.sort_prior, fits = score_every_sort(self.call, target, most.categories)
        if target.known_objects is not None:
            known = np.asarray(target.known_objects.codes)
            penalty = np.where(_agree(self.sorts, known), 0, RULED_OUT)
            if target.anchor is None:
                self.sort_prior = self.sort_prior + penalty
            else:
                fits[:, int(target.anchor)] += penalty

        # Subsets are made of units: single features, or all of them when they cannot part.
        self.unit_of = np.arange(n_features) * (limit > 1)
        self.fits = fits if limit > 1 else fits.sum(1, keepdims=True)
        self.subsets = all_subsets(self.fits.shape[1])
        sizes = self.subsets @ np.bincount(self.unit_of)
        self.subset_prior = np.where(sizes > 0, np.asarray(target.systems.log_size)[sizes], -np.inf)
        if target.known_features is not None:
            self._keep_known(np.asarray(target.known_features.codes), limit)
        self.offset = float(target.offset)
        self.count_prior = np.asarray(target.systems.log_groups)[: limit + 1] + self.offset
        reduced = [(logsumexp(scores, axis=1), scores.max(1)) for _, scores in self._chunks()]
        evidence, peak = (np.concatenate(parts) for parts in zip(*reduced, strict=True))
        self.sums = SubsetSums(self.subset_prior + evidence, limit, np.logaddexp)
        self.peaks = SubsetSums(self.subset_prior + peak, limit, np.maximum)

    def _keep_known(self, codes: np.ndarray, limit: int) -> None:
        """A system has all the features with one label and none with another, or none with any."""
        labelled = codes[:, None] == np.arange(codes.max() + 1)
        if labelled.shape[1] > limit:
            raise InputError(f"The known labels need more than {limit} systems.")
        counts = self.subsets[:, self.unit_of] @ labelled
        whole = ((counts == 0) | (counts == labelled.sum(0))).all(1) & ((counts > 0).sum(1) <= 1)
        self.subset_prior[~whole] = -np.inf

    def _scores(self, subsets: int | slice) -> np.ndarray:
        """log p(sort, cells of the subset's features), with sorts on the last axis."""
        return self.sort_prior + self.subsets[subsets].astype(float) @ self.fits.T

    def _chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        size = max(1, _CHUNK // len(self.sorts))
        for start in range(0, len(self.subsets), size):
            rows = slice(start, start + size)
            yield rows, self._scores(rows)

    def mean_over_sorts(self, values: Any) -> np.ndarray:
        """(subsets, ...): the posterior mean of (sorts, ...) in a system of each subset."""
        return np.concatenate([softmax(scores, axis=1) @ values for _, scores in self._chunks()])

    def mix_sorts(self, weights: np.ndarray) -> np.ndarray:
        """(rows, sorts): the subsets' posteriors over sorts, added up by (rows, subsets)."""
        parts = (weights[:, rows] @ softmax(scores, axis=1) for rows, scores in self._chunks())
        return reduce(np.add, parts)

    def system_probabilities(self, sums: SubsetSums) -> tuple[float, np.ndarray]:
        """The log of the total weight, and the chance that each subset is one of the systems.

        Row k - 1 is for k systems in all.
        """
        total = logsumexp(self.count_prior + sums.totals[:, -1])
        # Reversing the subsets gives their complements.
        rest = self.count_prior[1:, None] + sums.totals[:-1, ::-1]
        return total, np.exp(sums.weights + rest - total)

    def probabilities(self) -> Exact:
        total, is_system = self.system_probabilities(self.sums)
        picked = is_system / np.arange(1, len(is_system) + 1)[:, None]
        holds = self.subsets.T * is_system.sum(0)
        sorts = self.mix_sorts(np.vstack([picked.sum(0), holds]))
        # A limit on the systems conditions the prior, which must then add up to 1 again.
        allowed = SubsetSums(self.subset_prior, len(is_system), np.logaddexp).totals[:, -1]
        return Exact(
            log_evidence=float(total - logsumexp(self.count_prior + allowed) + self.offset),
            n_systems=picked.sum(1),
            same_system=np.minimum(holds @ self.subsets, 1)[np.ix_(self.unit_of, self.unit_of)],
            sorts=self.sorts,
            sort_probability=sorts[0],
            sort_probability_by_feature=sorts[1:],
            system_probability=is_system.sum(0),
        )

    def best(self) -> Draws:
        return self._solutions(self.peaks, lambda scores: int(scores.argmax()), 1)[0]

    def sample(self, rng: np.random.Generator, chains: int, draws: int) -> Draws:
        """Independent draws from the posterior."""

        solutions = self._solutions(self.sums, lambda x: int(pick_by(rng, x, 1)[0]), chains * draws)
        return solutions[np.arange(chains * draws).reshape(chains, draws)]

    def _solutions(self, sums: SubsetSums, select: Callable[[np.ndarray], int], n: int) -> Draws:
        by_count = self.count_prior + sums.totals[:, -1]
        places: dict[int, list[tuple[int, int]]] = {}
        log_joint = np.zeros(n)
        for solution in range(n):
            subsets = sums.choose(select(by_count), select)
            log_joint[solution] = self.count_prior[len(subsets)]
            for system, subset in enumerate(subsets):
                places.setdefault(subset, []).append((solution, system))
        systems = np.zeros((n, len(self.unit_of)), np.int16)
        categories = np.zeros((n, len(by_count) - 1, self.sorts.shape[1]), np.int8)
        for subset, users in places.items():
            scores, features = self._scores(subset), self.subsets[subset, self.unit_of] == 1
            for solution, system in users:
                sort = select(scores)
                systems[solution, features] = system
                categories[solution, system] = self.sorts[sort]
                log_joint[solution] += self.subset_prior[subset] + scores[sort]
        return Draws.from_slots(systems, categories, log_joint)


def score_every_sort(
    call: Compiler, target: Target, n_slots: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every sort, its log prior, and each feature's log probability under it."""
    n_objects = len(target.statistics)
    sorts = all_partitions(n_objects, n_slots)
    if n_slots == 1:
        groups, which = np.ones((1, n_objects), int), np.zeros((1, 1), int)
    else:
        groups = all_subsets(n_objects)
        bits = 1 << np.arange(n_objects)
        which = np.stack([(sorts == slot) @ bits for slot in range(n_slots)])
    fit, prior = call(_score_groups, target, groups, groups.sum(1)[which.T])
    return sorts, np.asarray(prior), reduce(np.add, (np.asarray(fit)[index] for index in which))


def pick_by(rng: np.random.Generator, scores: np.ndarray, n: int) -> np.ndarray:
    """`n` independent places, in proportion to exp(scores)."""
    below = np.cumsum(np.exp(scores - scores.max()))
    return np.searchsorted(below, rng.random(n) * below[-1], side="right")


def _agree(sorts: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Whether each sort has the known objects together just where their codes are."""
    known, codes = sorts[:, codes >= 0], codes[codes >= 0]
    return ((known[:, :, None] == known[:, None]) == (codes[:, None] == codes)).all((1, 2))


def _score_groups(target: Target, groups: Array, sizes: Array) -> tuple[Array, Array]:
    totals = target.totals_of(groups)
    return target.cells.log_marginal(totals), target.categories.log_prob(sizes)

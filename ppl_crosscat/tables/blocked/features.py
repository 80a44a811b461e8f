"""Moves of the features between systems, on a large table."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit, log_expit

from ppl_crosscat.tables.blocked.objects import MoveResult
from ppl_crosscat.tables.blocked.target import (
    BlockedSolution,
    BlockedSystem,
    BlockedTarget,
    by_appearance,
)

_TRIAL_OBJECTS = 128
_SHARES = (0, 0.25, 0.6)  # of the features, the surest first, that shape the trial sorts


def screened_features(
    rng: Generator, target: BlockedTarget, solution: BlockedSolution
) -> MoveResult:
    """Redraw each feature's system, from the totals alone unless one opens or closes.

    Leaves the posterior invariant. The option of a system of its own is first scored as if it
    had one category, with fit g. Between two shared systems the draw is Gibbs sampling. A new
    system is then dealt with weight w, and accepted with the ratio w / g; a lone feature's
    departure has the ratio g / w, for its present sort.
    """
    homes, systems, seats = solution.homes.copy(), list(solution.systems), target.over_features
    if seats.most == 1:
        return solution, 0, 0
    guess = target.fits(systems[0].totals.sum(0, keepdims=True))[0]
    # Gumbel noise makes each draw a maximum, which most features win whatever the sizes.
    scores = np.array([guess, *(system.fits.sum(0) for system in systems)])
    scores += rng.gumbel(size=scores.shape)
    sizes, feature, changed = np.bincount(homes), -1, 0
    while len(
        waiting := feature + 1 + np.flatnonzero(_unsure(target, scores, homes)[feature + 1 :])
    ):
        for feature in waiting.tolist():
            old = homes[feature]
            sizes[old] -= 1
            used, alone = sizes > 0, sizes[old] == 0
            prior = np.where(used, seats.log_join(np.maximum(sizes, 1)), -np.inf)
            opening = seats.log_open(used.sum()) if used.any() else 0
            new = int((np.append(opening, prior) + scores[:, feature]).argmax()) - 1
            if (new < 0) != alone:
                own, order = np.arange(len(homes)) == feature, rng.permutation(len(target.objects))
                system, weight = target.weighed(rng, own, order, systems[old] if alone else None)
                if not -rng.exponential() < _log_correction(weight - guess[feature], alone):
                    new = old
                elif not alone:
                    new, systems, sizes = len(systems), [*systems, system], np.append(sizes, 0)
                    scores = np.vstack([scores, system.fits.sum(0) + rng.gumbel(size=len(homes))])
            homes[feature] = new = old if new < 0 else new
            sizes[new] += 1
            changed += new != old
            # Who is unsure changes when a system opens or a feature is left alone.
            if new != old and min(sizes[old], sizes[new]) <= 1:
                break
        else:
            break
    return _tidied(homes, systems), len(homes), changed


def _unsure(target: BlockedTarget, scores: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """The features that are alone, or that would move at some sizes of the systems."""
    seats, features = target.over_features, np.arange(len(homes))
    heaviest = max(seats.log_join(len(homes)), seats.log_open(np.array([1, len(homes)])).max())
    others = scores.copy()
    others[homes + 1, features] = -np.inf
    margin = scores[homes + 1, features] - others.max(0)
    return (margin <= heaviest - seats.log_join(1)) | (np.bincount(homes)[homes] == 1)


def _log_correction(log_weight: float, leaving: bool) -> float:
    return -log_weight if leaving else log_weight


def _tidied(homes: np.ndarray, systems: list[BlockedSystem]) -> BlockedSolution:
    order, homes = by_appearance(homes)
    return BlockedSolution(homes, tuple(systems[index] for index in order))


def batched_system_splits(
    rng: Generator, target: BlockedTarget, solution: BlockedSolution, rate: float = 0.05
) -> MoveResult:
    """Now and then pick two features, and split their system or merge their two systems.

    Leaves the posterior invariant. See `split_or_merge`.
    """
    if rng.random() >= rate or min(target.over_features.most, len(solution.homes)) == 1:
        return solution, 0, 0
    new = split_or_merge(rng, target, solution, rng.choice(len(solution.homes), 2, replace=False))
    return new, 1, new is not solution


def split_or_merge(
    rng: Generator, target: BlockedTarget, solution: BlockedSolution, pair: np.ndarray
) -> BlockedSolution:
    """Two trial sorts of a few objects are grown from the pair, whatever the present solution.

    A split deals the features by their fit to those, with probability q, and then the objects
    for each side. With w a system's probability over its chance of being dealt, the acceptance
    ratio of a split is the prior odds times w(first) w(second) / (w(merged) q), and that of a
    merge is its inverse.
    """
    (homes, systems), seats = solution, target.over_features
    own, order = homes[pair], rng.permutation(len(target.objects))
    splitting, members = own[0] == own[1], np.isin(homes, own)
    free = members.copy()
    free[pair] = False
    odds = _trial_odds(rng, target, pair, free, order[:_TRIAL_OBJECTS])
    second = free & (rng.random(len(homes)) < expit(odds) if splitting else homes == own[1])
    second[pair[1]] = True
    sides = members & ~second, second
    present = (None, None, systems[own[0]]) if splitting else (*(systems[i] for i in own), None)
    (one, other, merged), weights = zip(
        *(
            target.weighed(rng, x, order, s)
            for x, s in zip((*sides, members), present, strict=True)
        ),
        strict=True,
    )
    sizes = np.sum(sides, axis=1)
    prior = seats.log_open(len(systems) - (not splitting)) + seats.log_sizes(sizes)
    prior -= seats.log_sizes(sizes.sum())
    log_ratio = prior + weights[0] + weights[1] - weights[2] - _log_dealing(odds, second, free)
    if not -rng.exponential() < (log_ratio if splitting else -log_ratio):
        return solution
    if splitting:
        systems = solution.with_system(own[0], one).systems
        return _tidied(np.where(second, len(systems), homes), [*systems, other])
    return _tidied(np.where(second, own[0], homes), [*solution.with_system(own[0], merged).systems])


def _trial_odds(
    rng: Generator, target: BlockedTarget, pair: np.ndarray, free: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Each feature's log odds of going with the second of the pair."""
    odds = np.zeros(len(free))
    for share in _SHARES if free.any() else ():
        surest = np.argsort(np.where(free, -np.abs(odds), 1))[: int(share * free.sum())]
        sides = np.zeros((2, len(free)), bool)
        sides[(odds[surest] > 0).astype(int), surest] = sides[(0, 1), pair] = True
        first, second = (target.deal(rng, side, order)[0].fits.sum(0) for side in sides)
        odds = second - first
    return odds


def _log_dealing(odds: np.ndarray, second: np.ndarray, free: np.ndarray) -> float:
    return log_expit(np.where(second, odds, -odds))[free].sum()

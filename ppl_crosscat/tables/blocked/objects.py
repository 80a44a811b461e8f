"""Moves of the objects within each system, on a large table."""

import numpy as np
from numpy.random import Generator

from ppl_crosscat.tables.blocked.seats import Seats
from ppl_crosscat.tables.blocked.target import BlockedSolution, BlockedSystem, BlockedTarget

MoveResult = tuple[BlockedSolution, int, int]  # with the numbers proposed and accepted

_ANCHORED = 0.5  # the rank below which an object can anchor a category


def blocked_objects(rng: Generator, target: BlockedTarget, solution: BlockedSolution) -> MoveResult:
    """Draw the categories' sticks and cell parameters, and then all the objects at once.

    Leaves p(categories | systems, table) invariant, with no truncation. The objects get random
    ranks, and a category's lowest stays as its anchor. Given an anchored category's weight,
    Gamma(size - discount), and its parameters, the objects that rank above the anchor join it
    independently. Those above 1/2 may also stand alone, with the parameters integrated out.
    Other categories without an anchor are left as they are. All this is Gibbs sampling, with
    an acceptance ratio of 1, except as `_stand_alone` says.
    """
    changed = 0
    for index, system in enumerate(solution.systems):
        labels = _redraw(rng, target, system, solution.homes == index)
        changed += int((labels != system.labels).sum())
        solution = solution.with_system(index, target.system(labels, system))
    return solution, len(solution.systems) * len(target.objects), changed


def _redraw(
    rng: Generator, target: BlockedTarget, system: BlockedSystem, features: np.ndarray
) -> np.ndarray:
    seats, old, sizes = target.over_objects, system.labels, system.sizes
    ranks, lowest = rng.random(len(old)), np.ones(len(sizes))
    np.minimum.at(lowest, old, ranks)
    anchored = lowest < _ANCHORED
    if seats.most == 1 or not anchored.any():
        return old
    single = ~anchored & (sizes == 1)
    free = np.where(single, 0, np.where(anchored, lowest, 1))[old] < ranks
    weights = _log_gamma(rng, sizes - seats.discount), np.where(anchored, lowest, 2)
    labels, odds = target.choose(rng, system, features, *weights, ranks)
    labels = np.where(free, labels, old)
    able = np.flatnonzero(free & (ranks >= _ANCHORED))
    alone = able[_stand_alone(rng, seats, (~single).sum(), single[old[able]], odds[able])]
    kept = single[old[alone]]
    labels[alone] = np.where(kept, old[alone], len(sizes) - 1 + np.cumsum(~kept))
    return labels


def _log_gamma(rng: Generator, shapes: np.ndarray) -> np.ndarray:
    """A small shape would round the draw itself to 0."""
    return np.log(rng.gamma(shapes + 1)) - rng.exponential(size=np.shape(shapes)) / shapes


def _stand_alone(
    rng: Generator, seats: Seats, n_others: int, now: np.ndarray, odds: np.ndarray
) -> np.ndarray:
    """Which objects are alone, beside `n_others` categories.

    A positive discount makes the unused stick's length a Gamma draw. Under a negative one each
    opening weighs less than the first, and the acceptance ratio makes up the difference.
    """
    alpha, discount, before = seats.alpha, seats.discount, now.sum()
    log_unused = seats.log_open(n_others)
    if discount > 0:
        shape = alpha / discount + n_others + before
        log_unused = np.log(discount) + _log_gamma(rng, shape)
    with np.errstate(over="ignore"):
        new = rng.random(len(odds)) * (1 + np.exp(-odds - log_unused)) < 1
    after = new.sum()
    # A poor solution could send thousands off at once. A symmetric limit keeps the balance.
    if (after - before) ** 2 > 25 * (4 + min(before, after)):
        return now
    if discount >= 0 or after == before:
        return new
    lighter = seats.log_open(n_others + np.arange(*sorted((before, after)))) - log_unused
    return new if -rng.exponential() < np.sign(after - before) * lighter.sum() else now


def batched_category_splits(
    rng: Generator, target: BlockedTarget, solution: BlockedSolution
) -> MoveResult:
    """In each system, split an object's category or merge it with another object's.

    Leaves p(categories | systems, table) invariant. A split deals the members to two of them in
    batches, with probability q. Its acceptance ratio is p(split) r / (p(merged) q), where r is
    the chance of picking the second object for the merge over that for the split. A merge has
    the inverse, and as q is at most 1 it is mostly refused with no pass over the objects.
    """
    accepted = 0
    for index, system in enumerate(solution.systems):
        first = int(rng.integers(len(system.labels)))
        beside = system.labels == system.labels[first]
        partners = np.flatnonzero(beside if rng.random() < 0.5 else ~beside)
        partners = partners[partners != first]
        if len(partners) and target.over_objects.most > 1:
            pair = np.array([first, rng.choice(partners)])
            labels = _split_or_merge(rng, target, system, solution.homes == index, pair)
            if labels is not None:
                solution = solution.with_system(index, target.system(labels, system))
                accepted += 1
    return solution, len(solution.systems), accepted


def _split_or_merge(
    rng: Generator,
    target: BlockedTarget,
    system: BlockedSystem,
    features: np.ndarray,
    pair: np.ndarray,
) -> np.ndarray | None:
    seats, old, own = target.over_objects, system.labels, system.labels[pair]
    splitting, threshold = own[0] == own[1], -rng.exponential()

    def log_ratio(sizes: np.ndarray, split: np.ndarray, merged: np.ndarray) -> float:
        """Of the split, but for q."""
        opening = seats.log_open(len(system.sizes) - (not splitting))
        prior = opening + seats.log_sizes(sizes) - seats.log_sizes(sizes.sum())
        fit = split[:, features].sum() - merged[features].sum()
        return prior + fit + _log_picking(sizes, len(old))

    def order() -> np.ndarray:
        members = (old == own[0]) | (old == own[1])
        members[pair] = False
        return np.concatenate([pair, rng.permutation(np.flatnonzero(members))])

    if not splitting:
        merged = target.fits(system.totals[own].sum(0, keepdims=True))[0]
        gain = -log_ratio(system.sizes[own], system.fits[own], merged)
        if threshold < gain:
            members = order()
            gain += target.deal(rng, features, members, old[members], in_two=True)[1]
        return np.where(old == own[1], own[0], old) if threshold < gain else None
    members = order()
    halves, log_q = target.deal(rng, features, members, np.arange(2), in_two=True)
    if not threshold < log_ratio(halves.sizes, halves.fits, system.fits[own[0]]) - log_q:
        return None
    labels = old.copy()
    labels[members[halves.labels == 1]] = len(system.sizes)
    return labels


def _log_picking(sizes: np.ndarray, n_objects: int) -> float:
    return np.log(sizes.sum() - 1) - np.log(n_objects - sizes[0])


def resort_objects(
    rng: Generator, target: BlockedTarget, solution: BlockedSolution, rate: float = 0.5
) -> MoveResult:
    """Now and then deal a system's objects afresh, at `rate` over its number of features.

    Leaves p(categories | systems, table) invariant. Few features leave a sort so vague that
    small steps cannot cross it. With w a sort's probability over its chance of being dealt, the
    acceptance ratio is w(new) / w(old).
    """
    proposed = accepted = 0
    for index, system in enumerate(solution.systems):
        features = solution.homes == index
        if rng.random() < rate / features.sum():
            order, proposed = rng.permutation(len(system.labels)), proposed + 1
            new, weight = target.weighed(rng, features, order)
            if -rng.exponential() < weight - target.weighed(rng, features, order, system)[1]:
                solution, accepted = solution.with_system(index, new), accepted + 1
    return solution, proposed, accepted

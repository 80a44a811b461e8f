"""Sorts, and sets of sorts, that warm-up has seen: the proposals of `jump_systems`.

A library only proposes. Any library leaves the posterior invariant, and a good one mixes.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt

from ppl_crosscat.arrays import scrambled
from ppl_crosscat.tables.posterior.cells.group import filled
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.set_partitions import all_subsets

SET_SIZE = 6  # the most systems that one jump replaces
SETS_PER_SORT = 8
_BORROWED = 8  # visits
UNUSED = np.uint64(2**64 - 1)  # the hash or key of padding

Labels = Any  # a NumPy or a JAX array


class Pool(NamedTuple):
    """Distinct sorts in order of their hashes, padded to a fixed number."""

    sorts: Int[np.ndarray, "pool objects"]  # canonical
    hashes: np.ndarray
    # Of the values that each sort's system has had, if any travel with it.
    mean: Float[Any, "pool values"] = None
    spread: Float[Any, "pool values"] = None

    @property
    def size(self) -> int:
        return int((self.hashes != UNUSED).sum())

    def places(self, sorts: np.ndarray) -> np.ndarray:
        """Where canonical sorts stand in the pool, or -1."""
        hashes = sort_hashes(sorts)
        place = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[place] == hashes, place, -1)


class Sets(NamedTuple):
    """Sorts seen in one solution together, in order of their keys, padded to a fixed number."""

    members: Int[np.ndarray, "sets set_size"]  # places in the pool
    sizes: Float[np.ndarray, "sets set_size"]  # the features each typically holds; 0 for no member
    chance: np.ndarray  # of being proposed, 0 for padding; their sum is how often jumps are tried


class Library(NamedTuple):
    """A pool and its sets, with the tables that the move looks things up in."""

    size: Array  # of the pool, without its padding
    sorts: Array
    hashes: Array
    log_prior: Float[Array, " pool"]
    fits: Float[Array, "pool features"]  # p(feature | sort) / exp(best_fit), in single precision
    best_fit: Float[Array, " features"]
    members: Array
    sizes: Array
    chance: Array
    log_mass: Float[Array, " sets"]  # roughly each one's prior, given its members' sizes
    keys: UInt[Array, " sets"]  # the sum of the members' tags
    below: Array  # the running sum of `chance`
    values: Logistic | None  # for each sort's system. Its prior and fits are at their mean


def pool_capacity(n_objects: int, n_features: int) -> int:
    """Few objects have few sorts, and a large table's sorts take too much room."""
    wanted, affordable = n_objects // 2 + 4, int(np.log2(2e6 / (n_objects + n_features)))
    return 2 ** int(np.clip(min(wanted, affordable), 6, 12))


def sort_hashes(sorts: Labels) -> Labels:
    """Two canonical sorts collide with a chance of about 2^-60."""
    return (sorts.clip(0).astype(np.uint64) * scrambled(np.arange(sorts.shape[-1]))).sum(-1)


def set_keys(members: Labels, present: Labels) -> Labels:
    """A hash of the members that ignores their order."""
    return (scrambled(members) * present.astype(np.uint64)).sum(-1)


def empty_library(n_objects: int, capacity: int, values: Any = None) -> tuple[Pool, Sets]:
    """Next to nothing, in the shapes of a full library. `values` are those of some system."""
    draws = Draws(np.zeros((1, 1), int), np.zeros((1, 1, n_objects), int), np.zeros(1))
    draws = replace(draws, system_values=None if values is None else values[None, None])
    pool = collect_pool(draws, np.ones(1), capacity)
    return pool, no_sets(capacity)


def no_sets(capacity: int) -> Sets:
    shape = SETS_PER_SORT * capacity, SET_SIZE
    return Sets(np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(shape[0]))


def collect_pool(draws: Draws, visits: np.ndarray, capacity: int) -> Pool:
    """The most visited sorts. Those of tiny systems count less, as they seldom recur."""
    sizes = draws.system_sizes
    sorts, weights = (
        draws.categories[sizes > 0],
        (visits[:, None] * np.minimum(sizes, 8) ** 2)[sizes > 0],
    )
    hashes, first, which = np.unique(sort_hashes(sorts), return_index=True, return_inverse=True)
    kept = np.sort(np.argsort(-np.bincount(which, weights), kind="stable")[:capacity])
    pool = Pool(
        _padded(sorts[first[kept]].astype(np.int16), capacity),
        _padded(hashes[kept], capacity, UNUSED),
    )
    if draws.system_values is None:
        return pool
    mean, spread = _usual_values(draws.values_by_system()[sizes > 0], which)
    return pool._replace(
        mean=_padded(mean[kept], capacity), spread=_padded(spread[kept], capacity, 1)
    )


def _usual_values(values: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of a further row, for the rows of each number in `which`."""

    def sums(terms: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(which, column) for column in terms.T])

    counts = np.bincount(which)[:, None]
    mean = sums(values) / counts
    squares = sums((values - mean[which]) ** 2)
    # A sort that was seldom seen borrows the spread of the others.
    pooled = (squares.sum(0) + 0.1) / ((counts - 1).sum() + 1)
    variance = (squares + _BORROWED * pooled) / (counts - 1 + _BORROWED)
    return mean, np.sqrt(variance * (1 + 1 / counts))


def collect_sets(draws: Draws, visits: np.ndarray, pool: Pool) -> Sets:
    """The most visited sets of each size, among each solution's largest pooled systems."""
    used, place = draws.system_sizes > 0, np.full(draws.system_sizes.shape, -1)
    place[used] = pool.places(draws.categories[used])
    sizes = np.where(place >= 0, draws.system_sizes, 0)
    place, sizes = (np.pad(array, ((0, 0), (0, SET_SIZE))) for array in (place, sizes))
    largest = np.argsort(-sizes, kind="stable")[:, :SET_SIZE]
    place, sizes = (np.take_along_axis(array, largest, 1) for array in (place, sizes))
    # A set names each sort once.
    sizes[(np.triu(place[:, :, None] == place[:, None, :], 1)).any(1)] = 0
    order = np.argsort(np.where(sizes > 0, place, len(pool.hashes)), kind="stable")
    place, sizes = (np.take_along_axis(array, order, 1) for array in (place, sizes))

    capacity = SETS_PER_SORT * len(pool.hashes)
    subsets = all_subsets(SET_SIZE)
    parts = [Sets(np.zeros((1, SET_SIZE), int), np.zeros((1, SET_SIZE)), np.array([0.05]))]
    for n_members in range(1, SET_SIZE + 1):
        columns = np.nonzero(subsets[subsets.sum(1) == n_members])[1].reshape(-1, n_members)
        whole = (sizes[:, columns] > 0).all(-1)
        if whole.any():
            room = (capacity - 1) // SET_SIZE
            found = place[:, columns][whole], sizes[:, columns][whole], visits[np.nonzero(whole)[0]]
            parts.append(_commonest(*found, room))
    members, typical, chance = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(set_keys(members, typical > 0))
    arrays = members.astype(np.int32), typical.astype(np.float32), chance / chance.sum()
    return Sets(*(_padded(array[order], capacity) for array in arrays))


def _commonest(members: np.ndarray, sizes: np.ndarray, weights: np.ndarray, room: int) -> Sets:
    keys = set_keys(members, sizes > 0)
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    visits = np.bincount(which, weights)
    kept = np.argsort(-visits, kind="stable")[:room]
    typical = np.column_stack([np.bincount(which, weights * column)[kept] for column in sizes.T])
    spare = ((0, 0), (0, SET_SIZE - members.shape[1]))
    # Flatter than the visits, which follow where scouts went as much as the posterior.
    chance = np.sqrt(visits[kept])
    return Sets(
        np.pad(members[first[kept]], spare),
        np.pad(typical / visits[kept, None], spare),
        chance / chance.sum(),
    )


def _padded(array: np.ndarray, length: int, value: Any = 0) -> np.ndarray:
    padding = np.full((length - len(array), *array.shape[1:]), value, array.dtype)
    return np.concatenate([array, padding])


def in_room(pool: Pool, sets: Sets, capacity: int, n_objects: int) -> tuple[Pool, Sets]:
    """Padded further, to shapes that other tables share."""
    sorts = _padded(
        filled(pool.sorts, (n_objects,), -1), capacity := max(capacity, len(pool.sorts))
    )
    wider = Sets(*(_padded(array, SETS_PER_SORT * capacity) for array in sets))
    return Pool(sorts, _padded(pool.hashes, capacity, UNUSED)), wider

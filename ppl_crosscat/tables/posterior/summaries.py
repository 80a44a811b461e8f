"""Posterior probabilities from draws, and those that follow from weighted sorts."""

from hashlib import blake2b

import numpy as np

from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import ABSENT, Draws

_CHUNK = 4_000_000
_ORDERED_BY = 1000  # objects


def n_systems(source: Draws | Exact) -> np.ndarray:
    """Entry i is the probability of i + 1 systems."""
    if isinstance(source, Exact):
        return source.n_systems
    counts = source.n_systems.ravel()
    return np.bincount(counts)[1:] / len(counts)


def same_system(source: Draws | Exact) -> np.ndarray:
    if isinstance(source, Exact):
        return source.same_system
    if source.overlaps:
        draws, features = source.flat(), np.arange(source.systems.shape[-1])
        pairs = (np.column_stack(np.broadcast_arrays(feature, features)) for feature in features)
        return np.array([same_system_traces(draws, row).mean(0) for row in pairs])
    systems = source.flat().systems
    return together(systems, np.ones(len(systems)))


def sorts(source: Draws | Exact, feature: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Distinct sorts and their probabilities: in one feature's system, or in a random system."""
    if isinstance(source, Exact):
        rows = source.sort_probability_by_feature
        weights = source.sort_probability if feature is None else rows[min(feature, len(rows) - 1)]
        return source.sorts, weights
    draws = source.flat()
    if feature is None:
        among = draws.categories[..., 0] != ABSENT
    else:
        systems = range(draws.categories.shape[-2])
        among = np.stack([draws.members(system)[:, feature] for system in systems], axis=1)
    draw, system = np.nonzero(among)
    weights = 1 / among.sum(1)[draw]
    # By digest, as sorting the rows of a large table would take minutes and copy them twice.
    each = (draws.categories[place].tobytes() for place in zip(draw, system, strict=True))
    digests = [blake2b(sort, digest_size=16).hexdigest() for sort in each]
    _, first, which = np.unique(digests, return_index=True, return_inverse=True)
    order = np.lexsort(draws.categories[draw[first], system[first], :_ORDERED_BY].T[::-1])
    distinct = draws.categories[draw[first[order]], system[first[order]]]
    return distinct, np.bincount(which, weights)[order] / max(weights.sum(), 1)


def together(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of the rows of `labels` in which each pair of items shares a label."""
    n_items = labels.shape[1]
    total = np.zeros((n_items, n_items))
    row, label = np.nonzero(np.arange(int(labels.max()) + 1) <= labels.max(1, keepdims=True))
    size = max(1, _CHUNK // n_items)
    for start in range(0, len(row), size):
        rows, wanted = row[start : start + size], label[start : start + size, None]
        members = (labels[rows] == wanted).astype(float)
        total += (members.T * weights[rows]) @ members
    shares = np.minimum((total + total.T) / (2 * weights.sum()), 1)
    np.fill_diagonal(shares, 1)
    return shares


def scalar_traces(draws: Draws) -> dict[str, np.ndarray]:
    """Quantities of each draw that no relabelling can change."""
    return {
        "log_joint": draws.log_joint,
        "n_systems": draws.n_systems,
        "n_categories": draws.n_categories.sum(-1),
        "largest_system": draws.system_sizes.max(-1),
    }


def same_system_traces(draws: Draws, pairs: np.ndarray) -> np.ndarray:
    """(..., pairs): 1 where the two features share a system."""
    same = draws.systems[..., pairs[:, 0]] == draws.systems[..., pairs[:, 1]]
    same &= draws.systems[..., pairs[:, 0]] != ABSENT
    if draws.overlaps:
        members = draws.hidden["members"]
        same |= members[..., pairs[:, 0]] & members[..., pairs[:, 1]] != 0
    return same.astype(np.int8)


def same_category_traces(draws: Draws, pairs: np.ndarray) -> np.ndarray:
    """(..., pairs): the share of the systems in which the two objects share a category."""
    first, second = draws.categories[..., pairs[:, 0]], draws.categories[..., pairs[:, 1]]
    return ((first == second) & (first != ABSENT)).sum(-2) / draws.n_systems[..., None]

"""Posterior probabilities from draws, and those that follow from weighted sorts."""

from dataclasses import replace
from hashlib import blake2b

import numpy as np

from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import ABSENT, Draws

_ORDERED_BY = 1000  # objects


def n_systems(source: Draws | Exact) -> np.ndarray:
    """Entry i is the probability of i + 1 systems."""
    if isinstance(source, Exact):
        return source.n_systems
    counts = source.n_systems.ravel()
    return np.bincount(counts)[1:] / len(counts)


def same_system(source: Draws | Exact) -> np.ndarray:
    return source.same_system if isinstance(source, Exact) else source.same_system()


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
    each = (
        draws.categories[place].tobytes()
        for place in zip(draw.tolist(), system.tolist(), strict=True)
    )
    digests = [blake2b(sort, digest_size=16).hexdigest() for sort in each]
    _, first, which = np.unique(digests, return_index=True, return_inverse=True)
    order = np.lexsort(draws.categories[draw[first], system[first], :_ORDERED_BY].T[::-1])
    distinct = draws.categories[draw[first[order]], system[first[order]]]
    return distinct, np.bincount(which, weights)[order] / max(weights.sum(), 1)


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
    return draws.share_a_system(pairs).astype(np.int8)


def same_category_traces(draws: Draws, pairs: np.ndarray, dtype: type = float) -> np.ndarray:
    """(..., pairs): the share of the systems in which the two objects share a category."""
    first, second = draws.categories[..., pairs[:, 0]], draws.categories[..., pairs[:, 1]]
    n_systems, n_rows = draws.n_systems[..., None], first.shape[-2]
    count = np.min_scalar_type(n_rows)
    # The rows past a solution's last system are alike for all objects.
    alike = (first == second).view(np.uint8).sum(-2, count) - (n_rows - n_systems).astype(count)
    return alike.astype(dtype) / n_systems.astype(dtype)


def laid_out_by_item(draws: Draws) -> Draws:
    """One chain's draws, with each item's labels adjacent in memory, so that pairs are quick."""
    return replace(
        draws,
        systems=np.asfortranarray(draws.systems),
        categories=np.asfortranarray(draws.categories),
    )

"""How a person's piles depart from an account's sort: categories are split, and the pieces lumped.

Each category is split by a Chinese restaurant process of concentration e / (1 - e), and the pieces
are gathered into piles by another, of concentration a / e. So a `noise` e of 0 copies the sort, and
one of 1 ignores it for a random sort of concentration a. The two steps make a Chinese restaurant
franchise (Teh et al. 2006), so the probabilities add up to 1, and objects that were left out can
simply be dropped.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import factorial, logsumexp

from ppl_crosscat.data.sorts import UNPLACED

MAX_OBJECTS = 100  # beyond which the numbers of ways leave the range of a float


class AccountSorts(NamedTuple):
    """An account's distribution over sorts."""

    sorts: Int[np.ndarray, "sorts objects"]
    chances: Float[np.ndarray, "batches sorts"]  # by each batch of draws; one row if they are exact


class Likelihood(NamedTuple):
    """Of one person's sort."""

    logs: Float[np.ndarray, "batches noises alphas"]
    # The share of the account's draws that carry it, in effect. If that is small, it is in doubt.
    support: Float[np.ndarray, " noises"]


def likelihood(
    piles: np.ndarray, account: AccountSorts, noises: np.ndarray, alphas: np.ndarray
) -> Likelihood:
    sorts, piles = account.sorts[:, piles != UNPLACED], piles[piles != UNPLACED]
    if not noises.any():
        return _copied(piles, sorts, account.chances, len(alphas))
    n, splitting, lumping = len(piles), noises / (1 - noises), alphas / noises[:, None]
    # A way with t pieces has the probability exp(by_pieces[t] + by_sort).
    by_pieces = np.arange(n + 1)[:, None, None] * np.log(splitting)[:, None]
    by_pieces = by_pieces + len(set(piles.tolist())) * np.log(lumping) - _log_rising(lumping, n)
    sizes = np.column_stack([(sorts == k).sum(1) for k in range(sorts.max() + 1)])
    rows = np.arange(0, sizes.size + 1, sizes.shape[1])
    counts = sparse.csr_array((np.ones(sizes.size), sizes.ravel(), rows), (len(sorts), n + 1))
    by_sort = -(counts @ _log_rising(splitting, n))
    ways, scaled = _ways(piles, sorts), np.exp(by_sort - by_sort.max(0))
    with np.errstate(divide="ignore"):
        sums = np.log([(ways * own) @ scaled for own in account.chances]) + by_sort.max(0)
    usual = by_pieces[..., len(alphas) // 2] + np.where(ways.any(1), 0, -np.inf)[:, None]
    each = ways.T @ np.exp(usual - usual.max(0)) * scaled
    return Likelihood(logsumexp(sums[..., None] + by_pieces, 1), _support(account.chances, each))


def _copied(piles: np.ndarray, sorts: np.ndarray, chances: np.ndarray, n_alphas: int) -> Likelihood:
    _, first, pile = np.unique(piles, return_index=True, return_inverse=True)
    leaders = sorts[:, first]
    same = (sorts == leaders[:, pile]).all(1) & np.diff(np.sort(leaders), axis=1).all(1)
    with np.errstate(divide="ignore"):
        logs = np.log(chances @ same)[:, None, None] + np.zeros(n_alphas)
    return Likelihood(logs, chances.mean(0) @ same[:, None])


def _support(chances: np.ndarray, each: Float[np.ndarray, "sorts noises"]) -> np.ndarray:
    each = each / np.maximum(each.max(0), 1e-300)
    return (chances.mean(0) @ each) ** 2 / np.maximum(chances.mean(0) @ each**2, 1e-300)


def _ways(piles: np.ndarray, sorts: np.ndarray) -> Float[np.ndarray, "pieces sorts"]:
    """The ways in which each sort can become the piles, by the number of pieces in between."""
    total = np.ones((1, len(sorts)))
    for pile in np.unique(piles):
        labels = sorts[:, piles == pile].T
        own = np.zeros((len(labels) + 1, len(sorts)))
        own[0] = 1
        # An object starts a piece, or follows one of those before it that are of its category.
        for place, label in enumerate(labels):
            own = np.roll(own, 1, axis=0) + (labels[:place] == label).sum(0) * own
        before, total = total, np.zeros((len(total) + len(labels), len(sorts)))
        for pieces in range(1, len(own)):
            total[pieces : pieces + len(before)] += before * own[pieces] * factorial(pieces - 1)
    return total


def _log_rising(base: np.ndarray, most: int) -> np.ndarray:
    """log(base (base + 1) ... (base + n - 1)), for n up to `most` along a new first axis."""
    logs = np.log(np.add.outer(np.arange(most), base))
    return np.concatenate([np.zeros((1, *base.shape)), logs.cumsum(0)])

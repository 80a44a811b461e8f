"""Screen thousands of pairs for the few that mix worst.

ArviZ takes milliseconds a quantity, so plain split R-hat and batch means choose which pairs
it sees. On an indicator, plain and rank-normalised R-hat are the same.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_MAX_PAIRS = 20_000
_WORST = 10
_BATCHES = 10  # in each half of a chain
_CHUNK = 125_000  # values, so that the work stays in the processor's cache


class Screen(NamedTuple):
    worst: Int[np.ndarray, "pairs 2"]
    n_checked: int
    n_pairs: int
    still: Int[np.ndarray, "pairs 2"]  # checked, and the same in every draw


class _Summary(NamedTuple):
    """Of the traces in one chain, with the quantities on the last axis."""

    first: Float[np.ndarray, " quantities"]
    mean: Float[np.ndarray, " quantities"]
    variance: Float[np.ndarray, " quantities"]
    halves: Float[np.ndarray, "2 quantities"]  # their means
    batches: Float[np.ndarray, "batches quantities"]


def screen_pairs(
    n_items: int, chains: Iterable[Callable[[np.ndarray], np.ndarray]], n_draws: int
) -> Screen:
    """Each chain is a function from pairs to (draw, pairs), best with a pair's draws adjacent."""
    pairs = _pairs_to_check(n_items)
    if not len(pairs):
        return Screen(pairs, 0, 0, pairs)
    size = max(1, _CHUNK // n_draws)

    def summary(traces: Callable[[np.ndarray], np.ndarray]) -> _Summary:
        sums = [_sums(traces(pairs[at : at + size])) for at in range(0, len(pairs), size)]
        return _summary(np.concatenate(sums), n_draws)

    spreads = _spreads(list(map(summary, chains)))
    n_pairs = n_items * (n_items - 1) // 2
    return Screen(pairs[_worst(spreads)], len(pairs), n_pairs, pairs[spreads[0] == 0])


def worst_of(traces: np.ndarray) -> np.ndarray:
    """The places of those (chain, draw, quantities) that move and mix worst."""
    return _worst(_spreads([_summary(_sums(chain), len(chain)) for chain in traces]))


def _worst(spreads: np.ndarray) -> np.ndarray:
    moving = np.flatnonzero(spreads[0])
    shares = spreads[1:, moving].round(5)  # so that order breaks ties, and not rounding error
    chosen = [moving[np.argsort(-share, kind="stable")[:_WORST]] for share in shares]
    return np.unique(np.concatenate(chosen))


def _pairs_to_check(n_items: int) -> np.ndarray:
    """All pairs or, past the limit, an equal number for each item as far as they go."""
    if n_items * (n_items - 1) // 2 <= _MAX_PAIRS:
        return np.column_stack(np.triu_indices(n_items, 1))
    # A fixed shuffle, so that the order of the table cannot hide a pattern.
    order = np.random.default_rng(0).permutation(n_items)
    steps = range(1, max(1, _MAX_PAIRS // n_items) + 1)
    pairs = np.vstack([np.column_stack([order, np.roll(order, step)]) for step in steps])
    return np.sort(pairs[:_MAX_PAIRS], axis=1)


@cache
def _edges(n_draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of a chain's halves, of its batches, and of both."""

    def of(n_parts: int) -> np.ndarray:
        parts = np.array_split(np.arange(n_draws), min(n_parts, n_draws))
        return np.cumsum([0, *map(len, parts)])

    return of(2), of(2 * _BATCHES), np.union1d(of(2), of(2 * _BATCHES))


def _sums(traces: Float[np.ndarray, "draw quantities"]) -> Float[np.ndarray, "quantities sums"]:
    """The first draw; and of the changes from it, the sum of squares and the sums between edges."""
    rows = traces.T.astype(np.result_type(traces, np.float32), copy=False)
    changes = rows - rows[:, :1]  # which keeps the variance accurate in single precision
    between = np.add.reduceat(changes, _edges(len(traces))[2][:-1], axis=1)
    return np.column_stack([rows[:, 0], np.vecdot(changes, changes), between])


def _summary(sums: Float[np.ndarray, "quantities sums"], n_draws: int) -> _Summary:
    rows, (halves, batches, both) = np.ascontiguousarray(sums.T, float), _edges(n_draws)

    def means(edges: np.ndarray) -> np.ndarray:
        within = (both[:-1] >= edges[:-1, None]) & (both[:-1] < edges[1:, None])
        return within @ rows[2:] / np.diff(edges)[:, None] + rows[0]

    change = rows[2:].sum(0) / n_draws
    variance = rows[1] / n_draws - change**2
    return _Summary(rows[0], rows[0] + change, variance, means(halves), means(batches))


def _spreads(chains: Sequence[_Summary]) -> np.ndarray:
    """Whether each pair moved, and the shares of its variance between half-chains and batches."""
    first, means, within, halves, batches = map(np.stack, zip(*chains, strict=True))
    moved = (within > 0).any(0) | (first != first[0]).any(0)
    variance = np.maximum(within.mean(0) + means.var(0), 1e-300)
    return np.stack([moved, halves.var((0, 1)) / variance, batches.var((0, 1)) / variance])

"""Screen thousands of pairs for the few that mix worst.

ArviZ takes milliseconds a quantity, so plain split R-hat and batch means choose which pairs
it sees. On an indicator, plain and rank-normalised R-hat are the same.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

_MAX_PAIRS = 20_000
_WORST = 10
_BATCHES = 10  # in each half of a chain
_CHUNK = 4_000_000


class Screen(NamedTuple):
    worst: Int[np.ndarray, "pairs 2"]
    n_checked: int
    n_pairs: int
    still: Int[np.ndarray, "pairs 2"]  # checked, and the same in every draw


def screen_pairs(n_items: int, traces: Callable[[np.ndarray], np.ndarray], n_draws: int) -> Screen:
    """`traces(pairs)` gives (chain, draw, pairs); `n_draws` counts those of all chains."""
    pairs = _pairs_to_check(n_items)
    if not len(pairs):
        return Screen(pairs, 0, 0, pairs)
    size = max(1, _CHUNK // n_draws)
    parts = [_spreads(traces(pairs[start : start + size])) for start in range(0, len(pairs), size)]
    spreads = np.concatenate(parts, axis=1)
    n_pairs = n_items * (n_items - 1) // 2
    return Screen(pairs[_worst(spreads)], len(pairs), n_pairs, pairs[spreads[0] == 0])


def worst_of(traces: np.ndarray) -> np.ndarray:
    """The places of those (chain, draw, quantities) that move and mix worst."""
    return _worst(_spreads(traces - traces.mean((0, 1))))


def _worst(spreads: np.ndarray) -> np.ndarray:
    moving = np.flatnonzero(spreads[0])
    chosen = [moving[np.argsort(-spread[moving], kind="stable")[:_WORST]] for spread in spreads[1:]]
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


def _spreads(traces: np.ndarray) -> np.ndarray:
    """Whether each pair moved, and the shares of its variance between half-chains and batches."""
    moved = (traces != traces[0, 0]).any((0, 1))
    traces = traces.astype(np.float32)
    variance = np.maximum(traces.var((0, 1)), 1e-30)

    def between(n_parts: int) -> np.ndarray:
        parts = np.array_split(traces, min(n_parts, traces.shape[1]), axis=1)
        return np.stack([part.mean(1) for part in parts]).var((0, 1)) / variance

    return np.stack([moved, between(2), between(2 * _BATCHES)])

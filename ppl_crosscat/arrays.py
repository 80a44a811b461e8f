"""Small array operations that compile to fast inner loops."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_Tree = TypeVar("_Tree")


def sums_before(terms: Array) -> Array:
    """Entry n is the sum of the first n terms, along the last axis."""
    return jnp.concatenate([jnp.zeros_like(terms[..., :1]), jnp.cumsum(terms[..., :-1], -1)], -1)


def look_up(table: Array, index: Array) -> Array:
    """`table[index]` without the handling of negative indices, which slows inner loops."""
    return table.at[index.astype(jnp.int32)].get(mode="clip", wrap_negative_indices=False)


def matches(labels: Array, n_slots: int) -> Array:
    """One-hot labels, with the slots on a new last axis."""
    return labels[..., None] == jnp.arange(n_slots, dtype=jnp.int32)


def group_sizes(labels: Array, n_slots: int) -> Array:
    """How many of the items on the last axis sit in each slot."""
    return matches(labels, n_slots).sum(-2, dtype=jnp.int32)


def first_empty(sizes: Array) -> Array:
    """The lowest empty slot, or the number of slots when all are taken."""
    n_slots = sizes.shape[-1]
    return jnp.where(sizes == 0, jnp.arange(n_slots, dtype=jnp.int32), n_slots).min(-1)


def append(options: Array, last: Array) -> Array:
    return jnp.concatenate([options, last[..., None]], axis=-1)


def select(condition: Any, yes: _Tree, no: _Tree) -> _Tree:
    """`jnp.where` on whole states."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def pick(log_weights: Array, uniform: Array, many: bool = False) -> Array:
    """Draw along the last axis by inverting the distribution function.

    Options of zero weight have no effect on the draw, so a chain takes the same path however
    many spare slots it has. `many` suits code that makes dozens of draws at once.
    """
    weights = jnp.exp(log_weights - log_weights.max(-1, keepdims=True))
    # Both are faster than cumsum on a few options.
    before = np.tri(weights.shape[-1], dtype=bool)
    if many:
        below = jnp.matmul(weights, jnp.asarray(before.T, weights.dtype), precision="highest")
    else:
        below = jnp.where(before, weights[..., None, :], 0).sum(-1)
    return (below <= uniform[..., None] * below[..., -1:]).sum(-1, dtype=jnp.int32)


def padded(size: int, least: int, steps: int) -> int:
    """The next of `steps` evenly spaced sizes between two powers of 2."""
    unit = max(least, (1 << (size - 1).bit_length()) // (2 * steps))
    return -(-size // unit) * unit


def scrambled(numbers: Any) -> Any:
    """Words that look random, and are the same in NumPy, in JAX and in every release."""
    words = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        words = (words ^ (words >> np.uint64(29))) * np.uint64(multiplier)
    return words ^ (words >> np.uint64(32))


def correlation(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Pearson's r over the items that people have; NaN where it is not defined."""
    both = np.stack([observed, predicted])[:, ~np.isnan(observed)]
    if both.shape[1] < 3 or not np.isfinite(both).all() or np.ptp(both, axis=1).min() < 1e-12:
        return np.nan
    return float(np.corrcoef(both)[0, 1])

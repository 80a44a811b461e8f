"""Small array operations that compile to fast inner loops."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.loops import get, repeat

_Tree = TypeVar("_Tree")

ROUGH_UNIT = math.log(2) / 2048


def sums_before(terms: Array) -> Array:
    """Entry n is the sum of the first n terms, along the last axis."""
    return jnp.concatenate([jnp.zeros_like(terms[..., :1]), jnp.cumsum(terms[..., :-1], -1)], -1)


def look_up(table: Array, index: Any) -> Array:
    """`table[index]` without the handling of negative indices, which slows inner loops."""
    return table.at[index.astype(jnp.int32).astype(jnp.uint32)].get(
        mode="clip", wrap_negative_indices=False
    )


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


def pick(log_weights: Array, uniform: Array) -> Array:
    """Draw along the last axis."""
    weights = exp(log_weights - log_weights.max(-1, keepdims=True))
    if weights.ndim == 1:
        return pick_weighted(weights, uniform)
    below = jnp.cumsum(weights, -1)
    return (below <= uniform[..., None] * below[..., -1:]).sum(-1, dtype=jnp.int32)


def pick_weighted(weights: Array, uniform: Array) -> Array:
    """Invert the distribution function.

    Options of zero weight have no effect on the draw, so a chain takes the same path however
    many spare slots it has.
    """

    def passed(carry: tuple[Array, Array]) -> Array:
        return (carry[1] >= 0) & (carry[0] < len(weights) - 1)

    def onward(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return carry[0] + 1, carry[1] - get(weights, carry[0] + 1)

    # A little short of the total, so that rounding cannot lead past the last real option.
    level = uniform * weights.sum() * (1 - 8 * jnp.finfo(weights.dtype).eps)
    return lax.while_loop(passed, onward, (jnp.int32(0), level - weights[0]))[0]


@jax.custom_jvp
def exp(x: Array) -> Array:
    """`jnp.exp` below 700, in arithmetic that is vectorised even in a short loop."""
    if x.dtype != np.float64:
        return jnp.exp(x)
    # Adding this rounds to a whole number, and leaves it in the lowest bits.
    shifted = x * (1 / math.log(2)) + (1.5 * 2**52 + 1023)
    bits = lax.bitcast_convert_type(shifted, np.int64)
    rest = x - ((bits & 2047) - 1023).astype(np.int32) * np.log(2)
    series: Any = 1 / math.factorial(11)
    for degree in range(10, -1, -1):
        series = series * rest + 1 / math.factorial(degree)
    return jnp.where(x < -708, 0, series * lax.bitcast_convert_type(bits << 52, np.float64))


exp.defjvps(lambda change, found, _: change * found)


@jax.custom_jvp
def log(x: Array) -> Array:
    """`jnp.log`, in arithmetic that is vectorised. In double precision XLA calls libm for each."""
    if x.dtype != np.float64:
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, np.int64)
    power = (bits - np.float64(0.5**0.5).view(np.int64)) >> 52
    near_one = lax.bitcast_convert_type(bits - (power << 52), np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    series: Any = 2 / 19
    square = ratio * ratio
    for odd in range(17, 0, -2):
        series = series * square + 2 / odd
    found = power.astype(np.int32) * np.log(2) + ratio * series
    return jnp.where(x > 0, jnp.where(x < np.inf, found, x), jnp.where(x == 0, -np.inf, np.nan))


log.defjvps(lambda change, _, x: change / x)


def rough_log(x: Array) -> Array:
    """The log of a single-precision number to within 0.01, as a count of `ROUGH_UNIT`s.

    For proposals, where it costs a few operations on whole numbers, which add up quickly.
    """
    bits = lax.bitcast_convert_type(x, np.int32) >> 12
    fraction = bits & 2047
    return bits - (127 << 11) + ((fraction * (2048 - fraction) * 355) >> 21)


def bisect(ordered: Any, wanted: Array) -> Array:
    """The first places whose entries are not less than those `wanted`; or else the last place."""
    n_steps = (len(ordered) - 1).bit_length()

    def halve(step: Array, place: Array) -> Array:
        further = place + (np.int32(1 << n_steps) >> (step + 1))
        return jnp.where(look_up(ordered, further - 1) < wanted, further, place)

    return jnp.minimum(repeat(n_steps, halve, jnp.zeros(wanted.shape, jnp.int32)), len(ordered) - 1)


def own_entries(table: Array, rows: Array) -> Array:
    """`table[rows[column], column]`, and 0 where the row is -1."""
    places = rows * table.shape[1] + jnp.arange(table.shape[1], dtype=jnp.int32)
    return jnp.where(rows >= 0, look_up(table.ravel(), places), 0)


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

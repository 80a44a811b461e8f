"""Tables indexed by a count. Looking a term up is several times faster than taking its log."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ppl_crosscat.arrays import look_up


def counted(base: Any, most: int) -> Array:
    """base + n for n up to `most`, with a row for each feature if `base` has one."""
    return jnp.asarray(base)[..., None] + jnp.arange(most + 1.0)


def at_count(table: Array, count: Array) -> Array:
    """Look up counts (..., features) in one table, or each in its feature's own."""
    if table.ndim == 1 or len(table) == 1:
        return look_up(table.ravel(), count)
    starts = jnp.arange(0, table.size, table.shape[1], dtype=jnp.int32)
    return look_up(table.ravel(), starts + count.astype(jnp.int32))

"""Redrawing a program's learned values, given the solution."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ppl_crosscat.nuts import nuts_from_origin

_DISCRETE_TRIES = 16


class Tuning(NamedTuple):
    """What warm-up has learned about the free values."""

    centre: Float[Any, " values"]  # where the scouts hold them, and the library is scored
    scale: Float[Any, " values"]
    step: Float[Any, ""]
    rate: Float[Any, ""]  # the share of the sweeps that redraw them


def redraw_values(
    key: Array,
    log_density: Callable[[Array], Array],
    free: Array,
    tuning: Tuning,
    is_discrete: np.ndarray,
    max_depth: int = 6,
) -> tuple[Array, Array]:
    """One transition of NUTS for the continuous values, then Metropolis steps for the others.

    Leaves `log_density` invariant. Also returns 1, the mean acceptance ratio along the
    trajectory, and whether it diverged; or zeros if there is no continuous value.
    """
    nuts_key, discrete_key = jax.random.split(key)
    report = jnp.zeros(3)
    if not is_discrete.all():
        free, report = _nuts(nuts_key, log_density, free, tuning, ~is_discrete, max_depth)
    if is_discrete.any():
        free = _metropolis(discrete_key, log_density, free, np.flatnonzero(is_discrete))
    return free, report


def _nuts(
    key: Array,
    log_density: Callable[[Array], Array],
    free: Array,
    tuning: Tuning,
    moving: np.ndarray,
    max_depth: int,
) -> tuple[Array, Array]:
    size, spread = int(moving.sum()), np.maximum(np.cumsum(moving) - 1, 0)

    def shifted(shift: Array) -> Array:
        return free + moving * tuning.scale * shift[spread]

    shift, _, report, _ = nuts_from_origin(
        key, lambda x: log_density(shifted(x)), size, tuning.step, max_depth
    )
    return shifted(shift), report


def _metropolis(
    key: Array, log_density: Callable[[Array], Array], free: Array, entries: np.ndarray
) -> Array:
    """Each proposal is from the entry's standard normal prior, which cancels in the ratio."""
    order_key, draws_key, accept_key = jax.random.split(key, 3)
    chosen = jax.random.permutation(order_key, entries)[:_DISCRETE_TRIES]

    def step(carry: tuple[Array, Array], trial: tuple[Array, ...]) -> tuple[tuple, None]:
        (old, score), (entry, value, uniform) = carry, trial
        new = old.at[entry].set(value)
        proposed = log_density(new)
        accept = jnp.log(uniform) < proposed - score + (value**2 - old[entry] ** 2) / 2
        return (jnp.where(accept, new, old), jnp.where(accept, proposed, score)), None

    draws = jax.random.normal(draws_key, chosen.shape), jax.random.uniform(accept_key, chosen.shape)
    return lax.scan(step, (free, log_density(free)), (chosen, *draws))[0][0]

"""Deciding which gates were closed in the cells that are 0."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import matches
from ppl_crosscat.inference.sharing.posterior import SharingState, SharingTarget


def deal_gates(
    key: Array, target: SharingTarget, state: SharingState, given: Array
) -> tuple[Array, Array]:
    """Deal each feature's gates one object at a time, or follow the state's where `given`.

    Returns the gates and each feature's log importance weight, whose mean over dealings is
    p(feature | its systems' sorts).
    """
    # The 1s go first, as their gates are known.
    opened = state.replace(gates=state.members[:, None] & target.ones)
    counts = target.counts(opened, target.ones)
    gates, log_weights = _scan(key, target, state, counts, given, replacing=False)
    log_weights += target.cells.log_marginal(counts).sum((0, 1))
    return gates, jnp.where(state.members.any(0), log_weights, target.unshared_fits())


def redraw_gates(key: Array, target: SharingTarget, state: SharingState) -> Array:
    """Draw each cell's gates from their full conditional."""
    return _scan(key, target, state, target.counts(state), jnp.array(False), replacing=True)[0]


def _scan(
    key: Array,
    target: SharingTarget,
    state: SharingState,
    counts: Array,
    given: Array,
    replacing: bool,
) -> tuple[Array, Array]:
    (n_systems, n_slots), members = state.slots, state.members
    uniforms = jax.random.uniform(key, (n_systems + 1, *target.ones.shape))

    def step(counts: Array, row: tuple) -> tuple[Array, tuple]:
        labels, zero, old, uniform = row

        def tally(gates: Array) -> Array:
            return (jnp.stack([gates, ~gates]) & members & zero).astype(counts.dtype)

        removed = tally(old) * replacing
        own = jnp.take_along_axis(counts, labels[None, :, None, None], 2)[:, :, 0] - removed
        chance = jnp.where(members, target.chance(own.astype(float)), 1)
        so_far = [chance[0]]
        for further in chance[1:]:
            so_far.append(so_far[-1] * further)
        all_open, some_closed = jnp.stack(so_far), 1 - so_far[-1]
        # Some gate is closed. The first such is drawn, and the later ones are then independent.
        first = (1 - all_open <= uniform[0] * some_closed).sum(0)
        system = jnp.arange(n_systems)[:, None]
        new = jnp.where(given, old, (system < first) | ((system > first) & (uniform[1:] < chance)))
        change = (tally(new) - removed)[:, :, None]
        counts += jnp.where(matches(labels, n_slots)[..., None], change, 0)
        return counts, (new, jnp.where(zero, some_closed, 1))

    rows = state.categories.T, target.zeros, state.gates.swapaxes(0, 1), uniforms.swapaxes(0, 1)
    _, (gates, weights) = lax.scan(step, counts, rows)
    gates = members[:, None] & (target.ones | (target.zeros & gates.swapaxes(0, 1)))
    return gates, jnp.log(weights).sum(0)

"""Deciding which gates were closed in the cells that are 0."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import matches
from ppl_crosscat.tables.overlap.target import OverlapState, OverlapTarget


def deal_gates(
    key: Array, target: OverlapTarget, state: OverlapState, given: Array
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


def redraw_gates(key: Array, target: OverlapTarget, state: OverlapState) -> Array:
    """Draw each cell's gates from their full conditional."""
    return _scan(key, target, state, target.counts(state), jnp.array(False), replacing=True)[0]


def estimate_fits(
    key: Array, target: OverlapTarget, sorts: Array, members: Array, n_slots: int, n_particles: int
) -> Array:
    """log p(feature | the sorts that `members` marks), unbiased before the log is taken.

    Many dealings advance together, and are resampled at each object by how well they predict it.
    """
    (n_objects, n_features), n_systems = target.ones.shape, len(sorts)
    members = jnp.broadcast_to(members[:, None], (n_systems, n_features))
    opened = OverlapState(members, sorts, members[:, None] & target.ones, n_slots)
    counts = target.counts(opened, target.ones)
    wide, feature = jnp.tile(members, n_particles), jnp.arange(n_features)

    def step(counts: Array, row: tuple) -> tuple[Array, Array]:
        labels, zero, key = row
        labels = jnp.tile(labels, n_particles)
        uniform = jax.random.uniform(key, (n_systems + 2, n_particles * n_features))
        chance = _chances(target, counts, labels, wide, 0.0)
        weights = jnp.where(zero, 1 - chance.prod(0).reshape(n_particles, -1), 1)
        below = jnp.cumsum(weights, axis=0)
        marks = (jnp.arange(n_particles)[:, None] + uniform[-1, :n_features]) / n_particles
        parents = jax.vmap(jnp.searchsorted, 1, 1)(below, marks * below[-1])
        columns = (jnp.minimum(parents, n_particles - 1) * n_features + feature).ravel()
        gates, _ = _some_closed(chance[:, columns], uniform[:-1])
        change = _tally(gates, wide & jnp.tile(zero, n_particles))
        return _added(counts[..., columns], labels, change), jnp.log(below[-1] / n_particles)

    # A 0 among many 1s of one system shows which other gate closed, so such cells go first.
    within = matches(sorts, n_slots).sum(1)[..., None]
    share = jnp.take_along_axis(counts[0] / jnp.maximum(within, 1), sorts[..., None], 1)
    order = jnp.argsort(-share.max(0), axis=0)
    zeros = jnp.take_along_axis(target.zeros, order, 0)
    rows = sorts[:, order].swapaxes(0, 1), zeros, jax.random.split(key, n_objects)
    _, log_weights = lax.scan(step, jnp.tile(counts, n_particles), rows)
    return target.cells.log_marginal(counts).sum((0, 1)) + log_weights.sum(0)


def _scan(
    key: Array,
    target: OverlapTarget,
    state: OverlapState,
    counts: Array,
    given: Array,
    replacing: bool,
) -> tuple[Array, Array]:
    members = state.members
    uniforms = jax.random.uniform(key, (len(members) + 1, *target.ones.shape))

    def step(counts: Array, row: tuple) -> tuple[Array, tuple]:
        labels, zero, old, uniform = row
        removed = _tally(old, members & zero) * replacing
        new, weight = _some_closed(_chances(target, counts, labels, members, removed), uniform)
        new = jnp.where(given, old, new)
        counts = _added(counts, labels, _tally(new, members & zero) - removed)
        return counts, (new, jnp.where(zero, weight, 1))

    rows = (
        state.categories.T[..., None],
        target.zeros,
        state.gates.swapaxes(0, 1),
        uniforms.swapaxes(0, 1),
    )
    _, (gates, weights) = lax.scan(step, counts, rows)
    gates = members[:, None] & (target.ones | (target.zeros & gates.swapaxes(0, 1)))
    return gates, jnp.log(weights).sum(0)


def _chances(
    target: OverlapTarget, counts: Array, labels: Array, members: Array, less: Any
) -> Array:
    """That each gate opens, for an object with these (systems, features or 1) `labels`."""
    own = jnp.take_along_axis(counts, labels[None, :, None], 2)[:, :, 0] - less
    return jnp.where(members, target.chance(own.astype(float)), 1)


def _some_closed(chance: Array, uniform: Array) -> tuple[Array, Array]:
    """Gates given that not all are open, and the probability of that."""
    all_open = jnp.stack(list(itertools.accumulate(chance, jnp.multiply)))
    # The first closed gate is drawn, and the later ones are then independent.
    first = (1 - all_open <= uniform[0] * (1 - all_open[-1])).sum(0)
    system = jnp.arange(len(chance))[:, None]
    return (system < first) | ((system > first) & (uniform[1:] < chance)), 1 - all_open[-1]


def _tally(gates: Array, counted: Array) -> Array:
    return (jnp.stack([gates, ~gates]) & counted).astype(jnp.float32)


def _added(counts: Array, labels: Array, change: Array) -> Array:
    return counts + jnp.where(
        matches(labels, counts.shape[2]).swapaxes(1, 2), change[:, :, None], 0
    )

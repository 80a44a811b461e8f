"""Splitting a system in two, or merging two, with the objects sorted afresh."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import append, first_empty, look_up, matches, pick, select
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_SHARES = (0.25, 0.6)  # of the features, the surest first, that shape the trial sorts
_LAUNCH = len(_SHARES) + 1
_NEITHER = 2


def split_merge_systems(
    key: Array, target: Target, state: State, rate: float = 0.03
) -> tuple[State, MoveInfo]:
    """Now and then pick two features, and split their system or merge their two systems.

    Leaves the posterior invariant. Two trial sorts are grown from the picked features without
    regard to the present solution. A split deals the features by their fit to the trial sorts,
    then sorts the objects for each side by sequential allocation, with probability q_split in
    all. A merge sorts them once for all the features, with probability q_merged. The acceptance
    ratio of a split is p(split) q_merged / (p(merged) q_split), and of a merge its inverse.

    An attempt costs several sweeps, so it is made only at this `rate`.
    """
    if state.slots.systems == 1:
        return state, MoveInfo()
    gate, key = jax.random.split(key)
    now = jax.random.uniform(gate) < rate

    def attempt() -> tuple[State, Array]:
        wide, threshold, too_many = propose(key, target, state, len(state.systems))
        new = wide.canonical()
        accept = threshold < target.log_joint(new) - target.log_joint(state)
        full = accept & (new.systems.max() == state.slots.systems)
        new = new.replace(categories=new.categories[:-1])
        new = select(accept & ~full, new, state)
        return new, jnp.stack([accept, full, too_many])

    new, flags = lax.cond(now, attempt, lambda: (state, jnp.zeros(3, bool)))
    return new, MoveInfo(now, *flags)


def propose(key: Array, target: Target, state: State, n_real: Any) -> tuple[State, Array, Array]:
    """Split or merge among the first `n_real` features; any others must be in no slot.

    Returns the proposal, with a split's second system in an extra slot; the gain in log joint
    above which to accept it; and whether it was short of categories.
    """
    (n_systems, n_slots), (n_objects, _, n_features) = state.slots, target.statistics.shape
    # Laid out by the real features, so that the amount of padding affects no draw.
    n_seats = (2 * _LAUNCH + 5) * n_objects
    uniforms = jax.random.uniform(key, (3 + n_features + n_seats,))
    deals = uniforms[3 : 3 + n_features]
    seats = lax.dynamic_slice(uniforms, (3 + n_real,), (n_seats,)).reshape(-1, n_objects)
    first = (uniforms[0] * n_real).astype(jnp.int32)
    second = (first + 1 + (uniforms[1] * (n_real - 1)).astype(jnp.int32)) % n_real
    own = state.systems[jnp.stack([first, second])]
    splitting, members = own[0] == own[1], (state.systems == own[:, None]).any(0)
    order, present = jnp.argsort(seats[0]), state.categories[own]
    anchors = jnp.full(n_features, _NEITHER, jnp.int32).at[first].set(0).at[second].set(1)
    free = members & (anchors == _NEITHER)

    # The passes share one loop, so that they are compiled once: trials, the split, the merge.
    def one_pass(odds: Array, step: tuple[Array, Array, Array]) -> tuple[Array, tuple]:
        number, share, uniform = step
        as_split, as_merged = number == _LAUNCH, number > _LAUNCH
        sureness = jnp.where(free, jnp.abs(odds), -1)
        surest = sureness > jnp.sort(sureness)[-1 - (share * free.sum()).astype(int)]
        dealt = jnp.where(splitting, deals < jax.nn.sigmoid(odds), state.systems == own[1])
        side = jnp.where(as_split, dealt, odds > 0)
        sides = jnp.where(free & (surest | as_split), side, anchors).astype(jnp.int32)
        sides = jnp.where(as_merged & members, 0, sides)
        given = jnp.where(splitting, as_merged, as_split)
        sorts, log_q = _allocate(target, n_slots, sides, order, uniform, present, given)
        log_deal = jnp.where(free, jax.nn.log_sigmoid(jnp.where(side, odds, -odds)), 0).sum()
        fits = jax.vmap(lambda sort: target.feature_fit(sort, n_slots))(sorts)
        return fits[1] - fits[0], (sides, sorts, log_q, log_deal)

    steps = (
        jnp.arange(_LAUNCH + 2),
        jnp.array([0, *_SHARES, 0, 0]),
        seats[1:].reshape(-1, 2, len(order)),
    )
    _, (sides, sorts, log_q, log_deal) = lax.scan(one_pass, jnp.zeros(n_features), steps)

    rows = jnp.where(splitting, sorts[-2], sorts[-1])
    categories = jnp.concatenate([state.categories.at[own[0]].set(rows[0]), rows[1:]])
    systems = jnp.where(splitting & (sides[-2] == 1), n_systems, own[0])
    new = State(jnp.where(members, systems, state.systems), categories, n_slots)
    log_split = _log_split_proposal(log_q[-2].sum(), log_deal[-2], log_q[-1, 0])
    threshold = jnp.log(uniforms[2]) + jnp.where(splitting, log_split, -log_split)
    return new, threshold, (sorts == n_slots).any()


def _log_split_proposal(sorts: Array, features: Array, merged_sort: Array) -> Array:
    """log q_split - log q_merged."""
    return sorts + features - merged_sort


def _allocate(
    target: Target,
    n_slots: int,
    sides: Array,
    order: Array,
    uniforms: Array,
    present: Array,
    given: Array,
) -> tuple[Array, Array]:
    """Seat the objects one by one for each side's features: at random or, if `given`, as now.

    Returns the two sorts and the log probability of each.
    """
    belongs = matches(sides, 2).astype(float)
    slot = jnp.arange(n_slots, dtype=jnp.int32)

    def seat(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple, tuple]:
        totals, sizes = carry
        cell, uniform, old = row
        fit = target.cells.log_predictive(totals, cell[:, None]) @ belongs
        alone = target.cells.log_marginal(cell) @ belongs
        options = jax.nn.log_softmax(target.categories.options(sizes) + append(fit.T, alone))
        joined = (matches(old, n_slots) & (sizes > 0)).any(-1)
        choice = jnp.where(given, jnp.where(joined, old, n_slots), pick(options, uniform))
        label = jnp.where(given, old, jnp.where(choice < n_slots, choice, first_empty(sizes)))
        totals += jnp.where(look_up(label, sides) == slot[:, None], cell[:, None], 0)
        log_q = jnp.where(matches(choice, n_slots + 1), options, 0).sum(-1)
        return (totals, sizes + matches(label, n_slots)), (label, log_q)

    _, n_statistics, n_features = target.statistics.shape
    totals = jnp.zeros((n_statistics, n_slots, n_features), target.statistics.dtype)
    rows = target.statistics[order], uniforms.T, present.T[order]
    _, (labels, log_q) = lax.scan(seat, (totals, jnp.zeros((2, n_slots), jnp.int32)), rows)
    return jnp.zeros_like(present).at[:, order].set(labels.T), log_q.sum(0)

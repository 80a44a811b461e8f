"""The moves of the sampler for shared features. Each leaves `OverlapTarget` invariant."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import first_empty, matches, pick_weighted, select
from ppl_crosscat.loops import Stream
from ppl_crosscat.tables.collapsed.moves.category_splits import split_merge_categories
from ppl_crosscat.tables.collapsed.moves.objects import scan_objects
from ppl_crosscat.tables.collapsed.moves.system_splits import propose
from ppl_crosscat.tables.overlap.gates import deal_gates, redraw_gates
from ppl_crosscat.tables.overlap.target import OverlapState, OverlapTarget
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

Result = tuple[OverlapState, MoveInfo]
Permit = Callable[[Array], Array]  # from memberships, whether each feature may have its own

_BIRTHS = 3  # attempts a sweep


def gibbs_gates(key: Array, target: OverlapTarget, state: OverlapState) -> Result:
    """Redraw the gates of each cell that is 0. The acceptance ratio is 1."""
    gates = redraw_gates(key, target, state)
    open_to_doubt = target.zeros & (state.members.sum(0) > 1)
    return state.replace(gates=gates), MoveInfo(
        open_to_doubt.sum(), (gates != state.gates).any(0).sum()
    )


def gibbs_gated_objects(
    key: Array, target: OverlapTarget, state: OverlapState, frozen: Array | None = None
) -> Result:
    """`gibbs_objects`, with the gates as the cells. The acceptance ratio is 1."""
    return on_gates(partial(scan_objects, pick_weighted, key, frozen=frozen), target, state)


def split_merge_gated_categories(key: Array, target: OverlapTarget, state: OverlapState) -> Result:
    """`split_merge_categories`, with the gates as the cells and with the same ratio."""
    return on_gates(partial(split_merge_categories, key), target, state)


def on_gates(move: Callable[..., Any], target: OverlapTarget, state: OverlapState) -> Result:
    """Apply a plain move of the objects to the gates."""
    plain, columns, _, short = _as_plain(target, state)
    moved, info = move(plain, columns)
    categories = jnp.where(state.used[:, None], moved.categories, 0)
    return state.replace(categories=categories), info._replace(out_of_systems=short)


def _as_plain(target: OverlapTarget, state: OverlapState) -> tuple[Target, State, Array, Array]:
    """A plain table with a column of gates for each membership, padded with columns in no slot.

    Also returns each column's feature, and whether there was too little room for them all.
    """
    size, count = state.members.size, state.members.sum()
    room = max(size // 4, min(size, 32))
    system, feature = jnp.nonzero(state.members, size=room)
    real = jnp.arange(room) < count
    opened = state.gates[system, :, feature].T
    seen = (target.ones | target.zeros)[:, feature] & real
    statistics = jnp.stack([seen & opened, seen & ~opened], axis=1).astype(jnp.float32)
    plain = Target(target.categories, target.categories, target.cells, statistics)
    plain = plain._replace(laid_out=plain.layout)
    systems = jnp.where(real, system, -1).astype(jnp.int32)
    return plain, State(systems, state.categories, state.category_slots), feature, count > room


def split_merge_gated_systems(
    key: Array, target: OverlapTarget, state: OverlapState, rate: float = 0.3
) -> Result:
    """`split_merge_systems`, with each membership taking its gates along.

    The memberships keep their number, so the acceptance ratio is the same. Two systems that share
    a feature are never merged.
    """
    gate, key = jax.random.split(key)
    count, n_systems = state.members.sum(), state.slots.systems
    now = (jax.random.uniform(gate) < rate) & (count > 1)

    def attempt() -> tuple[OverlapState, Array]:
        plain, columns, feature, short = _as_plain(target, state)
        moved, threshold, too_many = propose(
            Stream.of(key), plain, columns, count.astype(jnp.int32)
        )
        into = matches(moved.systems, n_systems + 1).astype(jnp.float32)
        whose = matches(feature, state.members.shape[1]).astype(jnp.float32)
        members = into.T @ whose
        gates = jnp.einsum("cs,nc,cf->snf", into, plain.statistics[:, 0], whose)
        new = OverlapState(members > 0, moved.categories, gates > 0, state.category_slots)
        accept = (members.max() < 2) & (threshold < target.log_joint(new) - target.log_joint(state))
        new = new.canonical()
        full = accept & new.used[-1]
        new = jax.tree.map(lambda a, b: jnp.where(accept & ~full, a[:-1], b), new, state)
        return new, jnp.stack([accept, full | short, too_many])

    new, flags = lax.cond(now, attempt, lambda: (state, jnp.zeros(3, bool)))
    return new, MoveInfo(now, *flags)


def metropolis_memberships(
    key: Array, target: OverlapTarget, state: OverlapState, permit: Permit | None = None
) -> Result:
    """Let each feature join or leave one of the systems in use, or swap one for another.

    Its gates are dealt afresh. The proposal is symmetric, so with W the importance weights of
    the dealings, the acceptance ratio is p(new memberships) W_new / (p(old) W_old). A change
    that would empty a system is left to `birth_death_systems`.
    """
    choice_key, deal_key = jax.random.split(key)
    old, n_features = state.members, state.members.shape[1]
    kind, first, second, decision = jax.random.uniform(choice_key, (4, n_features))
    used = jnp.broadcast_to(state.used[:, None], old.shape)
    leave, join = _one_of(old, first), _one_of(used & ~old, second)
    swap = (leave | join) & leave.any(0) & join.any(0)
    new = old ^ jnp.where(kind < 0.5, _one_of(used, first), swap)
    gates, gain = _redeal(deal_key, target, state, new)
    hopeful = (new != old).any(0) & (True if permit is None else permit(new))

    def decide(sizes: Array, feature: tuple[Array, ...]) -> tuple[Array, Array]:
        before, after, threshold, hopeful = feature
        others = sizes - before
        odds = jnp.log(others / (n_features - others))
        log_ratio = jnp.where(before == after, 0, jnp.where(after, odds, -odds)).sum()
        accept = hopeful & (threshold < log_ratio) & ((others > 0) | (before == after)).all()
        return others + jnp.where(accept, after, before), accept

    _, accept = lax.scan(decide, old.sum(1), (old.T, new.T, jnp.log(decision) - gain, hopeful))
    state = state.replace(
        members=jnp.where(accept, new, old), gates=jnp.where(accept, gates, state.gates)
    )
    return state, MoveInfo(hopeful.sum(), accept.sum())


def birth_death_systems(
    key: Array, target: OverlapTarget, state: OverlapState, permit: Permit | None = None
) -> Result:
    """Give a random feature a new system, sorted by the prior, or drop a system with one feature.

    With n such systems after the birth, its acceptance ratio is alpha W_new / (n W_old), and a
    death's is the inverse.
    """
    (n_systems, n_slots), (n_objects, n_features) = state.slots, target.ones.shape

    def attempt(state: OverlapState, key: Array) -> tuple[OverlapState, Array]:
        choice_key, deal_key = jax.random.split(key)
        uniforms = jax.random.uniform(choice_key, (3 + n_objects,))
        sizes, birth = state.members.sum(1), uniforms[0] < 0.5
        lone = sizes == 1
        dying = _one_of(lone[:, None], uniforms[1:2])[:, 0]
        slot = jnp.where(birth, matches(first_empty(sizes), n_systems), dying)
        owner = state.members[dying.argmax()].argmax()
        feature = jnp.where(birth, (uniforms[1] * n_features).astype(int), owner)[None]
        sort, too_many = target.categories.draw(uniforms[3:], n_slots)
        sorts = jnp.where(birth & slot[:, None], sort, state.categories)
        members = state.members ^ (slot[:, None] & matches(feature, n_features))

        column = OverlapState(state.members[:, feature], sorts, state.gates[..., feature], n_slots)
        narrow = target._replace(ones=target.ones[:, feature], zeros=target.zeros[:, feature])
        gates, gain = _redeal(deal_key, narrow, column, members[:, feature])
        odds = _log_birth_odds(target.alpha, lone.sum() + birth)
        accept = slot.any() & (jnp.log(uniforms[2]) < gain[0] + jnp.where(birth, odds, -odds))
        accept &= True if permit is None else permit(members)[feature[0]]
        sorts = jnp.where(members.any(1)[:, None], sorts, 0)
        gates = jnp.where(matches(feature[0], n_features), gates, state.gates)
        new = OverlapState(members, sorts, gates, n_slots)
        flags = jnp.stack([birth | slot.any(), accept, birth & ~slot.any(), birth & too_many])
        return select(accept, new, state), flags

    state, flags = lax.scan(attempt, state, jax.random.split(key, _BIRTHS))
    return state, MoveInfo(*flags.sum(0))


def _log_birth_odds(alpha: Array, n_lone: Array) -> Array:
    return jnp.log(alpha / n_lone)


def _one_of(options: Array, uniforms: Array) -> Array:
    """In each column, one of the rows that are true, if any is."""
    return options & (jnp.cumsum(options, axis=0) == 1 + jnp.floor(uniforms * options.sum(0)))


def _redeal(
    key: Array, target: OverlapTarget, state: OverlapState, new: Array
) -> tuple[Array, Array]:
    """Gates for the memberships `new`, and log W_new - log W_old for each feature."""
    n = new.shape[1]
    twice = target._replace(ones=jnp.tile(target.ones, 2), zeros=jnp.tile(target.zeros, 2))
    both = state.replace(members=jnp.hstack([state.members, new]), gates=jnp.tile(state.gates, 2))
    gates, log_weights = deal_gates(key, twice, both, jnp.arange(2 * n) < n)
    return gates[..., n:], log_weights[n:] - log_weights[:n]


OVERLAP_MOVES: tuple[Any, ...] = (
    gibbs_gated_objects,
    split_merge_gated_categories,
    metropolis_memberships,
    birth_death_systems,
    split_merge_gated_systems,
    gibbs_gates,
)

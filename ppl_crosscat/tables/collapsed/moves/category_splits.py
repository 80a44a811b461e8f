"""Splitting a category in two, or merging two, by sequential allocation (Dahl 2003)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import first_empty, group_sizes, look_up, matches
from ppl_crosscat.tables.posterior.moves import APART, MoveInfo, by_system, screen
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


def split_merge_categories(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
    """Pick two objects. In each system, split their category, or merge their two categories.

    Leaves p(categories | systems, table) invariant. The other members are dealt to the two
    objects in random order, each by its predictive probability so far, which gives the split
    a probability q. The acceptance ratio of a split is p(split) / (p(merged) q), and that of
    a merge is its inverse, with q the probability of dealing out the present categories.
    Under a log factor t, each system's change is then accepted with the ratio t(new) / t(old).
    """
    n_systems, n_slots = state.slots
    n_objects = state.categories.shape[1]
    if n_slots == 1:
        return state, MoveInfo()
    uniforms = jax.random.uniform(key, (n_systems + 1, n_objects))
    order = jnp.argsort(uniforms[0])
    first, second = state.categories[:, order[0]], state.categories[:, order[1]]
    splitting = first == second
    in_second = state.categories == second[:, None]
    members = (state.categories == first[:, None]) | in_second

    # The two chosen objects are not dealt, which leaves their uniforms free for the decision.
    goes_second, sizes, totals, log_q = _deal(
        target, state, order, uniforms[1:], members, splitting, in_second
    )
    all_sizes = group_sizes(state.categories, n_slots)
    n_merged = (all_sizes > 0).sum(-1) - ~splitting
    log_ratio = _log_split_odds(target, state, sizes, totals, n_merged) - log_q
    used = state.system_sizes() > 0
    accept = used & (jnp.log(uniforms[1:, 0]) < jnp.where(splitting, log_ratio, -log_ratio))

    label = jnp.where(splitting, first_empty(all_sizes), first)
    categories = jnp.where(accept[:, None] & goes_second, label[:, None], state.categories)
    full = (accept & (label == n_slots)).any()
    accept &= target.sorts_allowed(state.replace(categories=categories))
    categories = jnp.where(accept[:, None], categories, state.categories)
    if target.log_factor is not None:
        weighed, key = (state, target.log_factor(state)), jax.random.fold_in(key, APART)
        categories = screen(target.log_factor, key, weighed, categories)[0].categories
        accept &= (categories != state.categories).any(1)
    info = MoveInfo(used.sum(), accept.sum(), out_of_categories=full)
    return state.replace(categories=categories), info


def _deal(
    target: Target,
    state: State,
    order: Array,
    uniforms: Array,
    members: Array,
    splitting: Array,
    in_second: Array,
) -> tuple[Array, Array, Array, Array]:
    """Deal each system's members to two sides: at random if splitting, else as they are now.

    Returns who went second, the sides' sizes and statistics, and the log probability.
    """
    add_up = by_system(state)

    def step(carry: tuple[Array, Array, Array], row: tuple[Array, ...]) -> tuple[tuple, Array]:
        sizes, totals, log_q = carry
        cell, uniform, member, present = row
        fit = target.cells.log_predictive(totals, cell[:, None])
        seats = look_up(target.categories.log_join, sizes)
        odds = add_up(fit[1] - fit[0]) + seats[1] - seats[0]
        side = jnp.where(splitting, uniform < odds, present)
        log_q += jnp.where(member, jax.nn.log_sigmoid(jnp.where(side, odds, -odds)), 0)
        joins = jnp.stack([member & ~side, member & side])
        totals += jnp.where(look_up(joins.T, state.systems).T, cell[:, None], 0)
        return (sizes + joins, totals, log_q), joins[1]

    n_systems, rest = len(members), order[2:]
    anchors = target.statistics[order[:2]].swapaxes(0, 1)
    start = jnp.ones((2, n_systems), jnp.int32), anchors, jnp.zeros(n_systems)
    thresholds = jax.scipy.special.logit(uniforms.T[2:])
    rows = target.statistics[rest], thresholds, members.T[rest], in_second.T[rest]
    (sizes, totals, log_q), dealt = lax.scan(step, start, rows)
    goes_second = jnp.broadcast_to(matches(order[1], len(order)), members.shape)
    return goes_second.at[:, rest].set(dealt.T), sizes, totals, log_q


def _log_split_odds(
    target: Target, state: State, sizes: Array, totals: Array, n_merged: Array
) -> Array:
    """log p(split) - log p(merged), for each system."""
    score, prior = target.cells.log_marginal, target.categories
    fit = by_system(state)(score(totals).sum(0) - score(totals.sum(1)))
    seats = look_up(prior.log_size, sizes).sum(0) - look_up(prior.log_size, sizes.sum(0))
    return fit + seats + look_up(prior.log_open, n_merged)

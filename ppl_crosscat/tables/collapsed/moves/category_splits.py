"""Splitting a category in two, or merging two, by sequential allocation (Dahl 2003)."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from ppl_crosscat.arrays import first_empty, group_sizes, look_up
from ppl_crosscat.loops import Stream, add, fused, get, put, repeat, when
from ppl_crosscat.tables.posterior.moves import MoveInfo, screened
from ppl_crosscat.tables.posterior.seats import Usher, Visit, column
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_MERGED, _SIDES = 2, 4  # beside the two sides, a category that holds both; and one to spare


@fused
def split_merge_categories(
    key: Array, target: Target, state: State, rate: float | None = None
) -> tuple[State, MoveInfo]:
    """Pick two objects. In each system, split their category, or merge their two categories.

    Leaves p(categories | systems, table) invariant. The other members are dealt to the two
    objects in random order, each by its predictive probability so far, which gives the split
    a probability q. The acceptance ratio of a split is p(split) / (p(merged) q), and that of
    a merge is its inverse, with q the probability of dealing out the present categories.
    Under a log factor t, each system's change is then accepted with the ratio t(new) / t(old).

    It is attempted at this `rate`: by default in every sweep, unless features outnumber objects.
    """
    if state.slots.categories == 1:
        return state, MoveInfo()
    stream, start = Stream.of(key), (state, MoveInfo.none())
    n_objects, n_features = target.layout.n_objects, (state.systems >= 0).sum()
    now = (stream.uniform(0) < (n_objects / n_features if rate is None else rate)) & (n_objects > 1)
    return when(now, partial(target.each_system, state, partial(_attempt, stream)), start)


def _attempt(
    stream: Stream, target: Target, systems: Array, carry: tuple[State, MoveInfo]
) -> tuple[State, MoveInfo]:
    state, before = carry
    (n_systems, n_slots), factor = state.slots, target.log_factor
    usher = Usher.of(target.layout, systems, n_systems)
    order = stream.part(0).order(target.layout.n_objects, state.categories.shape[1])
    first, second = (column(state.categories, order[i]) for i in (0, 1))
    sides, log_odds = _deal(stream.part(1), target, usher, state.categories, order, first, second)
    decisions = stream.part(2)

    def settle(system: Array, carry: tuple) -> tuple:
        sorts, accepted, short, weighed = carry
        sort, splitting = get(sorts, system), get(first, system) == get(second, system)
        sizes = group_sizes(sort, n_slots)
        opening = get(target.categories.log_open, (sizes > 0).sum() - ~splitting)
        log_ratio = jnp.where(splitting, 1, -1) * (get(log_odds, system) + opening)
        accept = get(usher.has_features, system) & (
            jnp.log(decisions.uniform(2 * system)) < log_ratio
        )
        label = jnp.where(splitting, first_empty(sizes), get(first, system))
        new = jnp.where(get(sides, system) == 1, label, sort)
        short |= accept & (label == n_slots)
        accept &= label < n_slots
        if target.known_objects is not None:
            agrees = target.known_objects.hold_in(new, n_slots)
            accept &= agrees | ~get(target.bound(state), system)
        if factor is not None:
            moved = state.replace(categories=put(sorts, new, system))
            uniform = decisions.uniform(2 * system + 1)
            accept, weighed = screened(factor, uniform, moved, weighed, accept)
        return put(sorts, jnp.where(accept, new, sort), system), accepted + accept, short, weighed

    weighed = None if factor is None else factor(state)
    start = state.categories, jnp.int32(0), jnp.zeros((), bool), weighed
    sorts, accepted, short, _ = repeat(usher.end, settle, start)
    info = MoveInfo(usher.has_features.sum(dtype=jnp.int32), accepted, False, short)
    return state.replace(categories=sorts), before.plus(info)


def _deal(
    stream: Stream,
    target: Target,
    usher: Usher,
    sorts: Array,
    order: Array,
    first: Array,
    second: Array,
) -> tuple[Array, Array]:
    """Deal each system's members to two sides: at random if splitting, else as they are now.

    Returns the sides, and log p(split) / (p(merged) q) less the weight of opening a category.
    By the chain rule that is a product over the members, of what the two sides together give each
    over what the merged category gives it.
    """

    def deal(place: Array, carry: tuple) -> tuple:
        item = get(order, place)
        labels = column(sorts, item)

        def decide(visit: Visit, log_odds: Array) -> tuple[Array, Array]:
            system, prior = visit.system, look_up(target.categories.log_join, visit.sizes)
            fits = visit.fits.log()
            weights = prior + fits
            together = jnp.logaddexp(weights[0], weights[1])
            uniform = stream.uniform(system * target.layout.n_objects + item)
            side = jnp.where(
                get(first, system) == get(second, system),
                uniform < jnp.exp(weights[1] - together),
                get(labels, system) == get(second, system),
            )
            term = _log_term(jnp.where(place == 1, fits[1], together), weights[_MERGED])
            side = jnp.where(place < 2, place, side.astype(jnp.int32))
            return side, add(log_odds, jnp.where(place > 0, term, 0), system)

        return usher.visit(item, decide, carry, (labels == first) | (labels == second), _MERGED)

    start = usher.empty(sorts.shape[1], _SIDES), jnp.zeros(len(sorts))
    seats, log_odds = repeat(target.layout.n_objects, deal, start)
    return seats.labels, log_odds


def _log_term(split: Array, merged: Array) -> Array:
    return split - merged

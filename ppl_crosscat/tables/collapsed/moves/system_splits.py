"""Splitting a system in two, or merging two, with the objects sorted afresh."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import first_empty, log, look_up, pick_weighted, select
from ppl_crosscat.loops import Stream, fused, get, put, repeat, row_of, when
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.seats import Usher, Visit
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_SHARES = (0.25, 0.6)  # of the features, the surest first, that shape the trial sorts
_LAUNCH = len(_SHARES) + 1
_NEITHER = -1


@fused
def split_merge_systems(
    key: Array, target: Target, state: State, rate: float = 0.03
) -> tuple[State, MoveInfo]:
    """Now and then pick two features, and split their system or merge their two systems.

    Leaves the posterior invariant. Two trial sorts are grown from the picked features without
    regard to the present solution. A split deals the features by their fit to the trial sorts,
    then sorts the objects for each side by sequential allocation, with probability q_split in
    all. A merge sorts them once for all the features, with probability q_merged. The acceptance
    ratio of a split is p(split) q_merged / (p(merged) q_split), and of a merge its inverse.

    Any values of the first feature's system stay with it. A split draws the other's near those.

    An attempt costs several sweeps, so it is made only at this `rate`.
    """
    if state.slots.systems == 1:
        return state, MoveInfo()
    stream, n_features = Stream.of(key), target.layout.n_features
    now = (stream.uniform(0) < rate) & (n_features > 1) & target.systems.divides

    def attempt(_: object) -> tuple[State, Array]:
        wide, threshold, too_many = propose(stream.part(0), target, state, n_features)
        new = wide.canonical()
        accept = threshold < _gain(target, state, wide)
        full = accept & (new.systems.max() == state.slots.systems)
        new = new.map_systems(lambda rows: rows[:-1])
        return select(accept & ~full, new, state), jnp.stack([accept, full, too_many])

    new, flags = when(now, attempt, (state, jnp.zeros(3, bool)))
    return new, MoveInfo(now, *flags)


def _gain(target: Target, state: State, wide: State) -> Array:
    """In log joint. Both are scored in one loop, so that it is compiled once."""
    before = state.map_systems(lambda rows: jnp.pad(rows, ((0, 1), (0, 0))))

    def less(side: Array, score: Array) -> Array:
        return target.log_joint(select(side == 0, before, wide)) - score

    return repeat(2, less, jnp.zeros(()))


def propose(
    stream: Stream, target: Target, state: State, n_real: Any
) -> tuple[State, Array, Array]:
    """Split or merge among the first `n_real` features; any others must be in no slot.

    Returns the proposal, with a split's second system in an extra slot; the gain in log joint
    above which to accept it; and whether it was short of categories.
    """
    (n_systems, n_slots), features = state.slots, jnp.arange(len(state.systems))
    first = stream.below(n_real, 0)
    second = (first + 1 + stream.below(n_real - 1, 1)) % n_real
    own = look_up(state.systems, jnp.stack([first, second]))
    splitting, members = own[0] == own[1], (state.systems == own[:, None]).any(0)
    order = stream.part(0).order(target.layout.n_objects, state.categories.shape[1])
    present, deals = look_up(state.categories, own), stream.part(1).uniform(features)
    anchors = jnp.where(features == first, 0, jnp.where(features == second, 1, _NEITHER))
    free, kept = members & (anchors == _NEITHER), row_of(state.system_values, own[0])
    by_system, target = target.by_system, replace(target.given(kept), by_system=None)

    # The passes share one loop, so that they are compiled once: trials, the split, the merge.
    def one_pass(odds: Array, step: tuple[Array, Array]) -> tuple[Array, tuple]:
        number, share = step
        as_split, as_merged = number == _LAUNCH, number > _LAUNCH
        surest = _largest(jnp.where(free, jnp.abs(odds), -1), share * free.sum(), n_real)
        dealt = jnp.where(splitting, deals < jax.nn.sigmoid(odds), state.systems == own[1])
        side = jnp.where(as_split, dealt, odds > 0)
        sides = jnp.where(free & (surest | as_split), side, anchors)
        sides = jnp.where(as_merged & members, 0, sides).astype(jnp.int32)
        given = jnp.where(splitting, as_merged, as_split)
        seats = stream.part(2 + number)
        sorts, log_q, short = _allocate(seats, target, n_slots, sides, order, present, given)
        log_deal = jnp.where(free, jax.nn.log_sigmoid(jnp.where(side, odds, -odds)), 0).sum()
        fits = target.score_sorts(sorts, n_slots, jnp.where(number < _LAUNCH, 2, 0))[1]
        return fits[1] - fits[0], (sides, sorts, log_q, log_deal, short)

    steps = jnp.arange(_LAUNCH + 2), jnp.array([0, *_SHARES, 0, 0])
    _, (sides, sorts, log_q, log_deal, short) = lax.scan(one_pass, jnp.zeros(len(features)), steps)

    rows = jnp.where(splitting, sorts[-2], sorts[-1])
    categories = jnp.concatenate([put(state.categories, rows[0], own[0]), rows[1:]])
    systems = jnp.where(splitting & (sides[-2] == 1), n_systems, own[0])
    new = State(jnp.where(members, systems, state.systems), categories, n_slots)
    log_split = _log_split_proposal(log_q[-2], log_deal[-2], log_q[-1])
    if by_system is not None:
        near = Logistic(kept, by_system.guess.spread / 2)
        other = jnp.where(splitting, near.draw(stream.part(9)), get(state.system_values, own[1]))
        new = new.replace(system_values=jnp.concatenate([state.system_values, other[None]]))
        log_split += _log_values_proposal(near, other)
    threshold = jnp.log(stream.uniform(2)) + jnp.where(splitting, log_split, -log_split)
    return new, threshold, short.any()


def _largest(values: Array, count: Array, n_real: Any) -> Array:
    """Marks the values that at most `count` others reach. A sort would not fuse."""

    def reached(place: Array, ranks: Array) -> Array:
        return ranks + (get(values, place) >= values)

    return repeat(n_real, reached, jnp.zeros(len(values), jnp.int32)) <= count


def _log_split_proposal(sorts: Array, features: Array, merged_sort: Array) -> Array:
    """log q_split - log q_merged."""
    return sorts + features - merged_sort


def _log_values_proposal(near: Logistic, values: Array) -> Array:
    return near.log_prob(values)


def _allocate(
    stream: Stream,
    target: Target,
    n_slots: int,
    sides: Array,
    order: Array,
    present: Array,
    given: Array,
) -> tuple[Array, Array, Array]:
    """Seat the objects one by one for each side's features: at random or, if `given`, as now.

    Returns the two sorts, their log probability, and whether the slots ran out.
    """
    usher, prior = Usher.of(target.layout, sides, 2), target.categories.weights()

    def decide(visit: Visit, notes: tuple[Array, Array]) -> tuple[Array, tuple]:
        item, side, _, sizes, fits = visit
        old, fresh = get(present, side, item), first_empty(sizes)
        weights, short = prior.options(sizes, fresh)
        weights = fits.weighted(weights)[0]
        # A given label that is new to this pass stands for a new category, and keeps its slot.
        choice = jnp.where(get(sizes, old) > 0, old, fresh)
        choice = jnp.where(given, choice, pick_weighted(weights, stream.uniform(2 * item + side)))
        log_q = notes[0] + log(get(weights, choice) / weights.sum())
        return jnp.where(given, old, choice), (log_q, notes[1] | short)

    def seat(place: Array, carry: tuple) -> tuple:
        return usher.visit(get(order, place), decide, carry)

    start = usher.empty(len(order), n_slots), (jnp.zeros(()), jnp.zeros((), bool))
    seats, notes = repeat(target.layout.n_objects, seat, start)
    return seats.labels, *notes

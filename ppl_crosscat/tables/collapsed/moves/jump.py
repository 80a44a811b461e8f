"""Replacing several systems at once with sorts that warm-up found together."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp
from jax.scipy.special import gammaln
from jaxtyping import Float

from ppl_crosscat.arrays import (
    ROUGH_UNIT,
    bisect,
    log,
    look_up,
    own_entries,
    pick,
    rough_log,
    select,
)
from ppl_crosscat.loops import Stream, add, fused, get, put, repeat, when
from ppl_crosscat.tables.posterior.library import (
    UNUSED,
    Library,
    Pool,
    Sets,
    set_keys,
    sort_hashes,
)
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_CANDIDATES = 256
_FLOOR = 1e-18  # keeps every feature able to go anywhere


def tabulate(target: Target, pool: Pool, sets: Sets, n_slots: int) -> Library:
    """Score a pool, whose sorts have at most `n_slots` categories."""
    real = jnp.asarray(pool.hashes != UNUSED)
    log_prior, fits = target.score_sorts(pool.sorts, n_slots, real.sum(), pool.mean)
    values = None if pool.mean is None else Logistic(pool.mean, pool.spread)
    if values is not None:
        log_prior -= values.log_prob(pool.mean)  # which roughly integrates them out
    best_fit = jnp.where(real[:, None], fits, -jnp.inf).max(0)
    n = jnp.maximum(jnp.round(sets.sizes), 1).astype(float)
    seating = look_up(target.systems.log_size, n) - n * log(n) - (sets.sizes - n)
    return Library(
        real.sum(dtype=jnp.int32),
        jnp.asarray(pool.sorts),
        jnp.asarray(pool.hashes),
        jnp.where(real, log_prior, -jnp.inf),
        _scaled(fits, best_fit),
        best_fit,
        jnp.asarray(sets.members),
        jnp.asarray(sets.sizes),
        jnp.asarray(sets.chance),
        jnp.where(sets.sizes > 0, look_up(log_prior, sets.members) + seating, 0).sum(1),
        jnp.where(sets.chance > 0, set_keys(sets.members, sets.sizes > 0), UNUSED),
        jnp.cumsum(sets.chance),
        values,
    )


def _scaled(fits: Array, best_fit: Array) -> Array:
    return jnp.exp(jnp.clip(fits - best_fit, np.log(_FLOOR), -np.log(_FLOOR)).astype(jnp.float32))


class _Picked(NamedTuple):
    """The systems to replace, and what the others contribute to each feature's options."""

    entry: Array  # their set's place in the library
    rate: Array  # the chance that each pooled system had of being picked
    weights: Float[Array, " system_slots"]  # of the systems that stay; 0 for the rest
    options: Float[Array, "system_slots features"]  # those weights times their scaled fits
    values: Float[Any, "set_size values"]  # any of the picked systems, by their place in the set


@fused
def jump_systems(
    key: Array, target: Target, state: State, library: Library | None = None
) -> tuple[State, MoveInfo]:
    """Swap some systems' sorts for another set from the library, and reassign every feature.

    Leaves the posterior invariant. Systems whose sorts are in the pool are each picked with
    chance r. If they form one of the library's sets, a multiple-try Metropolis step chooses
    another, by a score W that sums the features out. The systems that stay carry auxiliary
    weights u ~ Gamma(size). With q the probability of the features' assignments given the
    sorts and c a set's chance of being tried, a state has the weight
    p(state) p(u | state) p(picking the set) / (q W c). The acceptance ratio is the ratio of
    these weights times sum(W of the tries) / sum(W of the tries, the old set replacing the new).

    A new system's values, if any, are drawn near those that its sort has had. q includes that.

    The sampler passes the `library` that its chain's warm-up has collected.
    """
    if library is None or state.slots.categories == 1:
        return state, MoveInfo()
    stream, still = Stream.of(key), (state, jnp.zeros(4, bool))
    gate = stream.uniform(0) / library.below[-1]
    new, flags = when(gate < 1, lambda _: _pick(stream, target, library, state, gate), still)
    return new, MoveInfo(*flags)


def _pick(
    stream: Stream, target: Target, library: Library, state: State, gate: Array
) -> tuple[State, Array]:
    """Returns the next state and the fields of its `MoveInfo`."""
    state, n_systems = state.canonical(), state.slots.systems

    def find(system: Array, places: Array) -> Array:
        place, pooled = _find(library.hashes, sort_hashes(get(state.categories, system)))
        return put(places, jnp.where(pooled, place, -1), system)

    place = repeat(state.systems.max() + 1, find, jnp.full(n_systems, -1, jnp.int32))
    # Half of the jumps are local, and half replace nearly everything.
    rate = jnp.where(stream.uniform(1) < 0.5, 0.4, 0.9)
    picked = (place >= 0) & (stream.part(0).uniform(jnp.arange(n_systems)) < rate)
    entry, listed = _find(library.keys, set_keys(place, picked))

    def attempt(_: object) -> tuple[State, Array]:
        waits = -log(stream.part(1).uniform(jnp.arange(len(state.systems))))

        def wait(feature: Array, weights: Array) -> Array:
            return add(weights, get(waits, feature), get(state.systems, feature))

        weights = repeat(target.layout.n_features, wait, jnp.zeros(n_systems))
        weights, fits = jnp.where(picked, 0, weights), target.system_fits(state)
        options = weights[:, None].astype(jnp.float32) * _scaled(fits, library.best_fit)
        # The present solution, with the picked systems in the rows of their set's members.
        row = (get(library.members, entry) == place[:, None]) & (get(library.sizes, entry) > 0)
        moved = jnp.where(picked, n_systems + row.argmax(1), jnp.arange(n_systems))
        before = jnp.where(state.systems < 0, -1, look_up(moved, state.systems)).astype(jnp.int32)
        values = state.system_values
        values = None if values is None else look_up(values, (row & picked[:, None]).argmax(0))
        chosen = _Picked(entry, rate, weights, options, values)
        return _try(stream.part(2), target, library, state, fits, chosen, before)

    return when(listed & (gate < _eagerness(picked.sum())), attempt, (state, jnp.zeros(4, bool)))


def _eagerness(n_picked: Array) -> Array:
    """The chance of going on. Small sets are always at hand, and seldom cross to another mode."""
    return jnp.where(n_picked > 1, 1.0, 0.25)


def _find(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    place = bisect(ordered, wanted)
    return place, get(ordered, place) == wanted


def _try(
    stream: Stream,
    target: Target,
    library: Library,
    state: State,
    fits: Array,
    picked: _Picked,
    before: Array,
) -> tuple[State, Array]:
    tries = stream.part(0).uniform(jnp.arange(_CANDIDATES))
    entries = jnp.append(bisect(library.below, tries * library.below[-1]), picked.entry)
    scores = _scores(target, library, picked, entries, state.systems >= 0)
    choice = pick(scores[:-1], stream.uniform(0))
    entry, (n_systems, n_slots) = get(entries, choice), state.slots
    options = _options(library, picked, entry)
    after = _drawn(options, stream.part(1).uniform(jnp.arange(len(before))))
    after = jnp.where(before < 0, -1, after)

    values: tuple[Any, Any] = None, None
    if library.values is not None:
        values = picked.values, _near(library, entry).draw(stream.part(2))

    def widened(entry: Array, systems: Array, values: Any) -> State:
        sorts = look_up(library.sorts, get(library.members, entry)).astype(jnp.int32)
        new = State(systems, sorts, n_slots, values)
        return new.map_systems(lambda added, rows: jnp.concatenate([rows, added]), state)

    # One loop for both sides, so that it is compiled once.
    def less(side: Array, log_ratio: Array) -> Array:
        sides = (picked.entry, before, values[0]), (entry, after, values[1])
        own, systems, carried = select(side == 0, *sides)
        wide, count = widened(own, systems, carried), (get(library.sizes, own) > 0).sum()
        added = target.score_sorts(wide.categories[n_systems:], n_slots, count, carried)[1]
        every = jnp.concatenate([fits, added])
        weight = _log_weight(library, picked, own, wide) + target.log_joint(wide, every)
        return weight - get(scores, jnp.where(side == 0, _CANDIDATES, choice)) - log_ratio

    reverse = jnp.where(jnp.arange(len(scores)) == choice, -jnp.inf, scores)
    log_ratio = repeat(2, less, jnp.zeros(())) + logsumexp(scores[:-1]) - logsumexp(reverse)
    accept, wide = jnp.log(stream.uniform(1)) < log_ratio, widened(entry, after, values[1])
    new = wide.canonical()
    full = accept & (new.systems.max() >= n_systems)
    new = select(accept & ~full, new.map_systems(lambda rows: rows[:n_systems]), state)
    flags = True, accept & (entry != picked.entry), full, wide.categories.max() >= n_slots
    return new, jnp.stack(flags)


def _scores(
    target: Target, library: Library, picked: _Picked, entries: Array, real: Array
) -> Array:
    """log W: roughly each set's posterior mass beside the staying systems, over its chance."""
    staying = (_total(picked.options) + _FLOOR).astype(jnp.float32)
    n_members = (look_up(library.sizes, entries) > 0).sum(1)

    def score(number: Array, scores: Array) -> Array:
        entry = get(entries, number)

        def plus(column: Array, mixture: Array) -> Array:
            fits = get(library.fits, get(library.members, entry, column))
            return mixture + get(library.sizes, entry, column) * fits

        mixture = repeat(get(n_members, number), plus, staying)
        return put(scores, jnp.where(real, rough_log(mixture), 0).sum(dtype=jnp.int32), number)

    fits = repeat(len(entries), score, jnp.zeros(len(entries))) * ROUGH_UNIT
    groups = look_up(target.systems.log_groups, (picked.weights > 0).sum() + n_members)
    prior = look_up(library.log_mass, entries) + groups + _log_picking(picked, n_members)
    return fits + prior - log(look_up(library.chance, entries))


def _log_picking(picked: _Picked, n_members: Array) -> Array:
    return n_members * jnp.log(picked.rate) + log(_eagerness(n_members))


def _options(library: Library, picked: _Picked, entry: Array) -> Float[Array, "rows features"]:
    """Each feature's weights for the staying systems, and then for the set's."""
    own = get(library.sizes, entry)[:, None] * look_up(library.fits, get(library.members, entry))
    return jnp.concatenate([picked.options, own])


def _total(options: Array) -> Array:
    return repeat(
        len(options), lambda row, total: total + get(options, row), jnp.zeros(options.shape[1])
    )


def _drawn(options: Array, uniforms: Array) -> Array:
    """A row for each column, in proportion to its entries."""
    level = uniforms * _total(options)

    def passing(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        below = carry[0] + get(options, row)
        return below, carry[1] + (below < level)

    return repeat(len(options), passing, (0 * level, jnp.zeros(len(level), jnp.int32)))[1]


def _log_weight(library: Library, picked: _Picked, entry: Array, wide: State) -> Array:
    """All of a state's weight except p(state) and W."""
    sizes, u = wide.system_sizes(), picked.weights
    members = get(library.sizes, entry) > 0
    complete = ((sizes > 0) == jnp.concatenate([u > 0, members])).all()
    n = sizes[: len(u)].astype(float)
    log_u = jnp.where(u > 0, (n - 1) * log(u) - gammaln(n), 0).sum()
    options = _options(library, picked, entry)
    log_q = jnp.where(
        wide.systems < 0, 0, log(own_entries(options, wide.systems) / _total(options))
    )
    log_pick = _log_picking(picked, members.sum()) - jnp.log(get(library.chance, entry))
    log_q = log_q.sum() + _log_values(library, entry, wide)
    return jnp.where(complete, log_u + log_pick - log_q, -jnp.inf)


def _near(library: Library, entry: Array) -> Logistic:
    """The proposal of the values of a set's systems."""
    return Logistic(*(look_up(x, get(library.members, entry)) for x in library.values or ()))


def _log_values(library: Library, entry: Array, wide: State) -> Array:
    if library.values is None:
        return jnp.zeros(())
    members = get(library.sizes, entry) > 0
    each = _near(library, entry).log_prob(wide.system_values[-len(members) :])
    return jnp.where(members, each, 0).sum()

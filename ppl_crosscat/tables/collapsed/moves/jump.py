"""Replacing several systems at once with sorts that warm-up found together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp
from jax.scipy.special import gammaln
from jaxtyping import Float

from ppl_crosscat.arrays import look_up, matches, pick, select
from ppl_crosscat.tables.posterior.library import (
    SET_SIZE,
    UNUSED,
    Library,
    Pool,
    Sets,
    set_keys,
    sort_hashes,
)
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_CANDIDATES = 256
_FLOOR = 1e-18  # keeps every feature able to go anywhere


def tabulate(target: Target, pool: Pool, sets: Sets, n_slots: int) -> Library:
    """Score a pool, whose sorts have at most `n_slots` categories."""
    log_prior, fits = target.score_sorts(pool.sorts, n_slots)
    return Library(
        jnp.asarray(pool.sorts),
        jnp.asarray(pool.hashes),
        jnp.where(pool.hashes == UNUSED, -jnp.inf, log_prior),
        _scaled(fits, fits.max(0)),
        fits.max(0),
        jnp.asarray(sets.members),
        jnp.asarray(sets.sizes),
        jnp.asarray(sets.chance),
        jnp.where(sets.chance > 0, set_keys(sets.members, sets.sizes > 0), UNUSED),
        jnp.cumsum(sets.chance),
    )


def _scaled(fits: Array, best_fit: Array) -> Array:
    return jnp.clip(jnp.exp(fits - best_fit), _FLOOR, 1 / _FLOOR).astype(jnp.float32)


class _Picked(NamedTuple):
    """The systems to replace, and what the others contribute to each feature's options."""

    entry: Array  # their set's place in the library
    rate: Array  # the chance that each pooled system had of being picked
    weights: Float[Array, " system_slots"]  # of the systems that stay; 0 for the rest
    options: Float[Array, "system_slots features"]  # those weights times their fits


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

    The sampler passes the `library` that its chain's warm-up has collected.
    """
    if library is None or state.slots.categories == 1:
        return state, MoveInfo()
    n_features, n_systems = len(state.systems), state.slots.systems
    uniforms = jax.random.uniform(key, (4 + _CANDIDATES + 2 * n_features + n_systems,))
    cuts = np.cumsum([2, 2, _CANDIDATES, n_features, n_features])
    (reach, gate), decisions, tries, waits, seats, picks = jnp.split(uniforms, cuts)

    state = state.canonical()
    place, pooled = _find(library.hashes, sort_hashes(state.categories))
    # Half of the jumps are local, and half replace nearly everything.
    rate = jnp.where(reach < 0.5, 0.4, 0.9)
    picked = pooled & (state.system_sizes() > 0) & (picks < rate)
    entry, listed = _find(library.keys, set_keys(place, picked))
    listed &= gate < library.below[-1] * _eagerness(picked.sum())

    def attempt() -> tuple[State, Array]:
        exponentials = jnp.where(matches(state.systems, n_systems), -jnp.log1p(-waits)[:, None], 0)
        weights = jnp.where(picked, 0, exponentials.sum(0))
        options = weights[:, None] * _scaled(target.system_fits(state), library.best_fit)
        chosen = _Picked(entry, rate, weights, options)
        # The present solution, with the picked systems in the rows of their set's members.
        row = (library.members[entry] == place[:, None]) & (library.sizes[entry] > 0)
        moved = jnp.where(picked, n_systems + row.argmax(1), jnp.arange(n_systems))
        before = moved[state.systems].astype(jnp.int32)
        return _try(target, library, state, chosen, before, tries, seats, decisions)

    new, (accepted, *short) = lax.cond(listed, attempt, lambda: (state, jnp.zeros(3, bool)))
    return new, MoveInfo(listed, accepted, *short)


def _eagerness(n_picked: Array) -> Array:
    """The chance of going on. Small sets are always at hand, and seldom cross to another mode."""
    return jnp.where(n_picked > 1, 1.0, 0.25)


def _find(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    place = jnp.searchsorted(ordered, wanted, method="scan_unrolled")
    place = jnp.minimum(place, len(ordered) - 1)
    return place, ordered[place] == wanted


def _try(
    target: Target,
    library: Library,
    state: State,
    picked: _Picked,
    before: Array,
    tries: Array,
    seats: Array,
    decisions: Array,
) -> tuple[State, Array]:
    """Returns the next state, and whether it is new, short of systems, or short of categories."""
    entries = jnp.searchsorted(
        library.below, tries * library.below[-1], side="right", method="scan_unrolled"
    )
    scores = _scores(target, library, picked, jnp.append(entries, picked.entry))
    weights = jnp.cumsum(jnp.exp(scores[:-1] - scores[:-1].max()))
    choice = (weights <= decisions[0] * weights[-1]).sum()
    entry = entries[choice]
    after = pick(_log_options(library, picked, entry), seats)

    def weigh(side: tuple[Array, Array, Array]) -> tuple[State, Array]:
        entry, systems, score = side
        sorts = jnp.concatenate([state.categories, library.sorts[library.members[entry]]])
        wide = State(systems, sorts.astype(jnp.int32), state.category_slots)
        return wide, _log_weight(target, library, picked, entry, wide) - score

    sides = (
        jnp.stack([picked.entry, entry]),
        jnp.stack([before, after]),
        scores[jnp.array([-1, choice])],
    )
    both, log_weights = lax.map(weigh, sides)
    reverse = jnp.where(jnp.arange(len(scores)) == choice, -jnp.inf, scores)
    log_ratio = log_weights[1] - log_weights[0] + logsumexp(scores[:-1]) - logsumexp(reverse)
    accept = jnp.log(decisions[1]) < log_ratio

    wide = jax.tree.map(lambda array: array[1], both)
    new, (n_systems, n_slots) = wide.canonical(), state.slots
    flags = accept & (entry != picked.entry), accept & (new.systems.max() >= n_systems)
    new = new.replace(categories=new.categories[:n_systems])
    new = select(accept & ~flags[1], new, state)
    return new, jnp.stack([*flags, wide.categories.max() >= n_slots])


def _scores(target: Target, library: Library, picked: _Picked, entries: Array) -> Array:
    """log W: roughly each set's posterior mass beside the staying systems, over its chance."""
    members, sizes = library.members[entries], library.sizes[entries]
    mixture = picked.options.sum(0).astype(jnp.float32) + np.float32(_FLOOR)
    for column in range(SET_SIZE):
        mixture += sizes[:, column, None] * look_up(library.fits, members[:, column])
    n = jnp.maximum(jnp.round(sizes), 1).astype(float)
    seating = look_up(target.systems.log_size, n) - n * jnp.log(n) - (sizes - n)
    own = jnp.where(sizes > 0, library.log_prior[members] + seating, 0).sum(1)
    n_members = (sizes > 0).sum(1)
    groups = look_up(target.systems.log_groups, (picked.weights > 0).sum() + n_members)
    prior = own + groups + _log_picking(picked, n_members)
    return jnp.log(mixture).sum(1) + prior - jnp.log(library.chance[entries])


def _log_picking(picked: _Picked, n_members: Array) -> Array:
    return n_members * jnp.log(picked.rate) + jnp.log(_eagerness(n_members))


def _log_options(library: Library, picked: _Picked, entry: Array) -> Array:
    """(features, rows): each feature's chance of the staying systems, then of the set's."""
    own = library.sizes[entry, :, None] * library.fits[library.members[entry]]
    options = jnp.concatenate([picked.options, own]).T
    return jnp.log(options / options.sum(1, keepdims=True))


def _log_weight(
    target: Target, library: Library, picked: _Picked, entry: Array, wide: State
) -> Array:
    sizes, u = wide.system_sizes(), picked.weights
    members = library.sizes[entry] > 0
    complete = ((sizes > 0) == jnp.concatenate([u > 0, members])).all()
    n = sizes[: len(u)].astype(float)
    log_u = jnp.where(u > 0, (n - 1) * jnp.log(u) - gammaln(n), 0).sum()
    options = _log_options(library, picked, entry)
    log_q = jnp.take_along_axis(options, wide.systems[:, None], 1).sum()
    log_pick = _log_picking(picked, members.sum()) - jnp.log(library.chance[entry])
    return jnp.where(complete, target.log_joint(wide) + log_u + log_pick - log_q, -jnp.inf)

"""Moves of one feature at a time to another system, or to a new one.

Both moves keep one spare sort of the objects, drawn from the prior, as the categories that a
new system would get (Neal 2000, algorithm 8, with the reuse of Favaro and Teh 2013). A new
system takes the spare and another is drawn; a system that empties leaves its sort as the
spare. A feature that is alone in its system has that system as its "new" option. Under a
log_factor t, each feature's move is then accepted with the ratio t(new) / t(old).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from ppl_crosscat.arrays import first_empty, group_sizes, look_up, matches, pick
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

# (log prior weights, log fits, current option, two uniforms) -> option
Chooser = Callable[[Array, Array, Array, Array], Array]


def gibbs_features(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
    """Redraw each feature's system in proportion to seating weight times fit.

    Leaves the posterior invariant. Each draw is from the full conditional given the spare
    sort, so the acceptance ratio is 1.
    """
    return scan_features(gibbs_choice, key, target, state)


def metropolis_features(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
    """The paper's move: propose another system for each feature in proportion to its fit.

    Leaves the posterior invariant. With fits L and seating weights n, the move from system s
    to t is proposed with probability L_t / (sum(L) - L_s), and its acceptance ratio is
    n_t (sum(L) - L_s) / (n_s (sum(L) - L_t)).
    """
    return scan_features(_metropolis_choice, key, target, state)


def gibbs_choice(log_prior: Array, fit: Array, current: Array, uniforms: Array) -> Array:
    return pick(log_prior + fit, uniforms[0], many=True)


def _metropolis_choice(log_prior: Array, fit: Array, current: Array, uniforms: Array) -> Array:
    fit = jnp.where(jnp.isfinite(log_prior), fit, -jnp.inf)
    others = _without(fit, current)
    proposal = pick(others, uniforms[0])
    accept = jnp.log(uniforms[1]) < _log_acceptance(log_prior, fit, current, proposal)
    return jnp.where(accept & jnp.isfinite(others).any(), proposal, current)


def _log_acceptance(log_prior: Array, fit: Array, current: Array, proposal: Array) -> Array:
    hastings = logsumexp(_without(fit, current)) - logsumexp(_without(fit, proposal))
    return look_up(log_prior, proposal) - look_up(log_prior, current) + hastings


def _without(fit: Array, option: Array) -> Array:
    return jnp.where(matches(option, len(fit)), -jnp.inf, fit)


class _Scan(NamedTuple):
    """The spare sort and its fits stand in an extra last row."""

    feature: Array
    systems: Array
    categories: Array
    fits: Array
    keep_spare: Array
    out_of_systems: Array
    out_of_categories: Array


def scan_features(
    choose: Chooser, key: Array, target: Target, state: State, allowed: Array | None = None
) -> tuple[State, MoveInfo]:
    """Reassign the features in turn. The costly steps wait until a system opens or closes.

    `allowed` (features, slots + 1) limits each feature's options; the last is a new system.
    """
    spare, n_slots = state.slots
    n_objects, _, n_features = target.statistics.shape
    if spare == 1:
        return state, MoveInfo()
    choice_key, sort_key = jax.random.split(key)
    uniforms = jax.random.uniform(choice_key, (n_features, 2 + (target.log_factor is not None)))
    if target.known_features is not None:
        at_home = matches(state.systems, spare + 1) | ~target.known_features.mask[:, None]
        allowed = at_home if allowed is None else allowed & at_home

    def until_systems_change(scan: _Scan) -> _Scan:
        seats = jax.random.uniform(jax.random.fold_in(sort_key, scan.feature), (n_objects,))
        drawn, too_many = target.draw_sort(seats, n_slots)
        sort = jnp.where(scan.keep_spare, scan.categories[spare], drawn)
        categories = scan.categories.at[spare].set(sort)
        fits = scan.fits.at[spare].set(target.feature_fit(sort, n_slots))
        options = fits.T if allowed is None else jnp.where(allowed, fits.T, -jnp.inf)
        if target.known_objects is not None and target.anchor is not None:
            agrees = target.known_objects.hold_in(categories, n_slots)
            options = jnp.where(
                matches(target.anchor, n_features)[:, None] & ~agrees, -jnp.inf, options
            )
        if target.log_factor is None:
            feature, systems, left = _reassign(choose, uniforms, target, scan, options)
        else:
            wide = State(scan.systems, categories, n_slots)
            feature, systems, left = _in_turn(choose, uniforms, target, scan.feature, wide, options)
        sizes = group_sizes(systems, spare)
        opened = systems[feature - 1] == spare
        slot = first_empty(sizes)
        source, to = jnp.where(opened, spare, left), jnp.where(opened, slot, spare)
        return _Scan(
            feature,
            jnp.where(systems == spare, jnp.minimum(slot, spare - 1), systems),
            categories.at[to].set(categories[source]),
            fits.at[to].set(fits[source]),
            ~opened,
            scan.out_of_systems | (opened & (slot == spare)),
            scan.out_of_categories | too_many,
        )

    no = jnp.asarray(False)
    rows = state.categories, target.system_fits(state)
    categories, fits = (jnp.pad(array, ((0, 1), (0, 0))) for array in rows)
    start = _Scan(jnp.int32(0), state.systems, categories, fits, no, no, no)
    end = lax.while_loop(lambda scan: scan.feature < n_features, until_systems_change, start)
    used = group_sizes(end.systems, spare) > 0
    categories = jnp.where(used[:, None], end.categories[:spare], 0)
    moved = (end.systems != state.systems).sum()
    info = MoveInfo(n_features, moved, end.out_of_systems, end.out_of_categories)
    return state.replace(systems=end.systems, categories=categories), info


def _reassign(
    choose: Chooser, uniforms: Array, target: Target, scan: _Scan, fits: Array
) -> tuple[Array, Array, Array]:
    """Move features until one opens or empties a system, or none is left.

    Returns the next feature, the assignments and the system last left.

    The result is exactly that of visiting the features in turn. Earlier choices reach a later
    one only through the sizes, and weakly, so all are made at once from a guess at the others.
    Each round settles at least one more, and two or three usually settle them all.
    """
    n_features, spare = fits.shape[0], fits.shape[1] - 1
    feature, old = jnp.arange(n_features, dtype=jnp.int32), scan.systems
    home = matches(old, spare).astype(jnp.int32)

    def revise(carry: tuple) -> tuple:
        guess, *_ = carry
        changes = matches(guess, spare) - home
        sizes = home.sum(0, dtype=jnp.int32) + jnp.cumsum(changes, axis=0) - changes - home
        log_prior, alone = _seating_options(target, sizes, old)
        new = jax.vmap(choose)(log_prior, fits, old, uniforms)
        due = feature >= scan.feature
        last = jnp.where(
            due & ((new == spare) | (alone & (new != old))), feature, n_features - 1
        ).min()
        new = jnp.where(due & (feature <= last), new, old)
        return new, last, (new != guess).any()

    systems, last, _ = lax.while_loop(lambda carry: carry[-1], revise, (old, jnp.int32(0), True))
    return last + 1, systems, old[last]


def _in_turn(
    choose: Chooser, uniforms: Array, target: Target, first: Array, wide: State, fits: Array
) -> tuple[Array, Array, Array]:
    """`_reassign` under a log factor, which can tie any feature's choice to any other's."""
    log_factor, spare = target.log_factor, wide.slots.systems - 1
    assert log_factor is not None

    def visit(carry: tuple) -> tuple:
        feature, systems, before, _ = carry
        old = systems[feature]
        sizes = group_sizes(systems, spare) - matches(old, spare)
        log_prior, alone = _seating_options(target, sizes, old)
        new = choose(log_prior, fits[feature], old, uniforms[feature])
        moved = systems.at[feature].set(new)
        after = lax.cond(
            new != old, lambda: log_factor(wide.replace(systems=moved)), lambda: before
        )
        accept = (new != old) & (jnp.log(uniforms[feature, 2]) < after - before)
        systems, before = jnp.where(accept, moved, systems), jnp.where(accept, after, before)
        return feature + 1, systems, before, accept & ((new == spare) | alone)

    start = first, wide.systems, log_factor(wide), False
    feature, systems, *_ = lax.while_loop(lambda c: (c[0] < len(fits)) & ~c[3], visit, start)
    return feature, systems, wide.systems[feature - 1]


def _seating_options(target: Target, sizes: Array, old: Array) -> tuple[Array, Array]:
    """A feature's log weights beside the others' `sizes`, and whether it is alone in `old`."""
    spare = sizes.shape[-1]
    at_home, is_spare = matches(old, spare + 1), jnp.arange(spare + 1) == spare
    alone = (sizes * at_home[..., :spare]).sum(-1) == 0
    log_prior = target.systems.options(sizes)
    # A lone feature's own system stands in for the spare.
    swapped = jnp.where(at_home, log_prior[..., spare:], jnp.where(is_spare, -jnp.inf, log_prior))
    return jnp.where(alone[..., None], swapped, log_prior), alone

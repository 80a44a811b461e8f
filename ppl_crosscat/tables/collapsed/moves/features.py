"""Moves of one feature at a time to another system, or to a new one.

Both moves keep one spare sort of the objects, drawn from the prior, as the categories that a
new system would get (Neal 2000, algorithm 8, with the reuse of Favaro and Teh 2013). A new
system takes the spare and another is drawn; a system that empties leaves its sort as the
spare. A feature that is alone in its system has that system as its "new" option. Under a
log_factor t, each feature's move is then accepted with the ratio t(new) / t(old).

Any values of the spare system are drawn from a guess g at their prior p, and so a new system
has the further weight p / g.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp
from jaxtyping import Float, Int

from ppl_crosscat.arrays import exp, first_empty, log, look_up, matches, pick, pick_weighted
from ppl_crosscat.loops import Stream, fused, get, put, put_block, repeat, when
from ppl_crosscat.tables.posterior.moves import MoveInfo, screened
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


class Options(NamedTuple):
    """Where one feature could go."""

    feature: Array
    old: Array
    fresh: Array  # the slot that stands for a new system
    sizes: Int[Array, " system_slots"]  # without the feature
    prior: Float[Array, " system_slots"]  # weights
    fits: Float[Array, " system_slots"]  # logs; -inf where it cannot go

    def among(self, allowed: Array) -> "Options":
        """It can always stay."""
        allowed |= matches(self.old, len(self.fits))
        return self._replace(fits=jnp.where(allowed, self.fits, -jnp.inf))


Chooser = Callable[[Options, Array], Array]  # takes two uniforms, and gives a slot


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


def gibbs_choice(options: Options, uniforms: Array) -> Array:
    return pick_weighted(options.prior * exp(options.fits - options.fits.max()), uniforms[0])


def _metropolis_choice(options: Options, uniforms: Array) -> Array:
    _, current, _, _, prior, fit = options
    others = _without(fit, current)
    proposal = pick(others, uniforms[0])
    accept = jnp.log(uniforms[1]) < _log_acceptance(log(prior), fit, current, proposal)
    return jnp.where(accept & jnp.isfinite(others).any(), proposal, current)


def _log_acceptance(log_prior: Array, fit: Array, current: Array, proposal: Array) -> Array:
    hastings = logsumexp(_without(fit, current)) - logsumexp(_without(fit, proposal))
    return look_up(log_prior, proposal) - look_up(log_prior, current) + hastings


def _without(fit: Array, option: Array) -> Array:
    return jnp.where(matches(option, len(fit)), -jnp.inf, fit)


class _Scan(NamedTuple):
    """The spare sort stands in a slot that no feature uses."""

    state: State
    sizes: Int[Array, " system_slots"]
    fits: Float[Array, "features system_slots"]
    spare: Array  # its slot, which is past the last if none is free
    needs_spare: Array
    log_weight: Array  # of its values
    info: MoveInfo
    log_factor: Array | None


@fused
def scan_features(
    choose: Chooser, key: Array, target: Target, state: State
) -> tuple[State, MoveInfo]:
    """Reassign the features in turn."""
    (n_systems, n_slots), factor = state.slots, target.log_factor
    if n_systems == 1:
        return state, MoveInfo()
    stream, objects = Stream.of(key), jnp.arange(state.categories.shape[1])
    weights = target.systems.weights()

    def log_weight(values: Array | None) -> Array:
        if (by_system := target.by_system) is None or values is None:
            return jnp.zeros(())
        return by_system.prior(values)[1] - by_system.guess.log_prob(values)

    def draw_spare(feature: Array, scan: _Scan) -> _Scan:
        own = stream.part(feature)
        values = None if target.by_system is None else target.by_system.guess.draw(own.part(0))
        given = target.given(values)
        sort, short = given.draw_sort(own.uniform(objects), n_slots)

        def store(scan: _Scan) -> _Scan:
            spare = State(state.systems, sort, n_slots, values)
            fits = put_block(scan.fits, given.feature_fit(sort, n_slots)[:, None], 0, scan.spare)
            new = scan.state.map_systems(lambda rows, x: put(rows, x, scan.spare), spare)
            return scan._replace(state=new, fits=fits, log_weight=log_weight(values))

        info = scan.info._replace(out_of_categories=scan.info.out_of_categories | short)
        scan = scan._replace(spare=first_empty(scan.sizes), info=info)
        return when(scan.spare < n_systems, store, scan)

    def reassign(feature: Array, scan: _Scan) -> _Scan:
        scan = when(scan.needs_spare, partial(draw_spare, feature), scan)
        now, old = scan.state, get(scan.state.systems, feature)
        sizes = scan.sizes - matches(old, n_systems)
        alone = get(sizes, old) == 0
        fresh = jnp.where(alone, old, scan.spare)
        prior, short = weights.options(sizes, fresh)
        fits, extra = get(scan.fits, feature), scan.log_weight
        if target.by_system is not None:
            extra = when(alone, lambda _: log_weight(get(now.system_values, old)), extra)
            fits += jnp.where(matches(fresh, n_systems), extra, 0)
        options = Options(feature, old, fresh, sizes, prior, fits)
        uniforms, weighed = stream.uniform(4 * feature + jnp.arange(3)), scan.log_factor
        new = choose(options.among((prior > 0) & _open_to(target, now, feature)), uniforms)
        if factor is not None and weighed is not None:
            moved = now.replace(systems=put(now.systems, new, feature))
            accept, weighed = screened(factor, uniforms[2], moved, weighed, new != old)
            new = jnp.where(accept, new, old)
        info = scan.info._replace(
            accepted=scan.info.accepted + (new != old),
            out_of_systems=scan.info.out_of_systems | short,
        )
        return _Scan(
            now.replace(systems=put(now.systems, new, feature)),
            sizes + matches(new, n_systems),
            scan.fits,
            jnp.where(alone & (new != old), old, scan.spare),
            new == scan.spare,
            jnp.where(new != old, extra, scan.log_weight),
            info,
            weighed,
        )

    no, n_features = jnp.zeros((), bool), target.layout.n_features * target.systems.divides
    info, weighed = MoveInfo(n_features, jnp.int32(0), no, no), factor and factor(state)
    fits = target.system_fits(state, (state.systems.max() + 1) * (n_features > 0)).T
    start = _Scan(
        state, state.system_sizes(), fits, jnp.int32(0), ~no, jnp.zeros(()), info, weighed
    )
    end = repeat(n_features, reassign, start)
    sorts = jnp.where(end.sizes[:, None] > 0, end.state.categories, 0)
    return end.state.replace(categories=sorts), end.info


def _open_to(target: Target, state: State, feature: Array) -> Array:
    """The slots that known labels allow."""
    slots = jnp.ones(state.slots.systems, bool)
    if target.known_features is not None:
        slots &= ~get(target.known_features.mask, feature)
    if (known := target.known_objects) is not None and target.anchor is not None:

        def agreeing(slots: Array) -> Array:
            return slots & known.hold_in(state.categories, state.slots.categories)

        slots = when(feature == target.anchor, agreeing, slots)
    return slots

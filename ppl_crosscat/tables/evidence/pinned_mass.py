"""p(table, A), where A fixes the sorts and leaves most features and all learned values free."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp

from ppl_crosscat.arrays import look_up, matches, own_entries, pick, select
from ppl_crosscat.loops import Stream
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.learning import Learning
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.posterior.values import redraw_values
from ppl_crosscat.tables.tuning import first_step

_IMPUTATIONS_EACH = 64  # for each annealed particle
_PARTICLES = 100
_DEPTH = 3  # of NUTS, while annealing


def fixed_mass(key: Array, target: Target, state: State, n: int) -> tuple[Array, Array, Array]:
    """The log mass at the target's own values, each system's anchor, and the features held.

    A holds a feature in its system if it is an anchor, has a known label, or matters to a factor.
    The others are imputed `n` times.
    """
    fits, slots = target.system_fits(state), state.slots.systems
    used, held = state.system_sizes() > 0, target.labelled_features()
    belonging = jax.nn.log_softmax(jnp.where(used[:, None], fits, -jnp.inf), axis=0)
    # A feature with a known label marks its system best.
    marks = jnp.where(held, 1, belonging)
    anchors = jnp.where(matches(state.systems, slots).T, marks, -jnp.inf).argmax(1)
    held |= (matches(anchors, fits.shape[1]) & used[:, None]).any(0) | (state.systems < 0)
    if (log_factor := target.log_factor) is not None:

        def matters(feature: Array) -> Array:
            moved = jax.vmap(lambda to: state.replace(systems=state.systems.at[feature].set(to)))
            scores = lax.map(log_factor, moved(jnp.arange(slots, dtype=jnp.int32)))
            return (used & (jnp.abs(scores - log_factor(state)) > 1e-9)).any()

        held |= lax.map(matters, jnp.arange(len(held)))
    return _impute(key, target, state, fits, held, n), anchors, held


def _impute(key: Array, target: Target, state: State, fits: Array, held: Array, n: int) -> Array:
    """Sum over where the other features go, by sequential importance sampling."""
    n_slots = state.slots.systems
    start = (matches(state.systems, n_slots) & held[:, None]).sum(0, dtype=jnp.int32)
    fits = jnp.where(start[:, None] > 0, fits, -jnp.inf)

    def seat(carry: tuple[Array, Array], feature: Array) -> tuple[tuple[Array, Array], Array]:
        sizes, log_weights = carry
        options = look_up(target.systems.log_join, sizes) + fits[:, feature]
        choice = pick(options, jax.random.uniform(jax.random.fold_in(key, feature), (n,)))
        step = sizes + matches(choice, n_slots), log_weights + logsumexp(options, 1)
        return select(held[feature], carry, step), choice

    # The surest features go first, so that the doubtful ones see nearly final sizes.
    order = jnp.argsort(-jax.nn.log_softmax(fits, axis=0).max(0))
    carry = jnp.broadcast_to(start, (n, n_slots)), jnp.zeros(n)
    (_, log_weights), choices = lax.scan(seat, carry, order)
    if (log_factor := target.log_factor) is not None:
        systems = jnp.where(held, state.systems, choices[jnp.argsort(order)].T)
        log_weights += lax.map(lambda labels: log_factor(state.replace(systems=labels)), systems)
    own = jnp.where(held, own_entries(fits, state.systems), 0).sum()
    fixed = target.systems.log_prob(start) + target.log_sorts(state) + own
    return fixed + target.offset + logsumexp(log_weights) - np.log(n)


def annealed_masses(
    key: Array,
    learning: Learning,
    state: State,
    groups: tuple[Array, Array],
    held: Array,
    guess: Logistic,
    n_steps: Array,
) -> Array:
    """Independent log weights whose mean is p(table, A), with the learned values integrated out.

    Annealed importance sampling leads from `guess` at the values given A to a smooth stand-in for
    their posterior. Imputing the features then corrects for the stand-in. The values are those of
    `free`, and then each system's own. `groups` has the objects in each category, and the
    categories of each system.
    """
    (builder, tuning), (members, owner) = learning, groups
    assert builder.own is not None
    is_discrete, n_free = builder.own.is_discrete, builder.own.size
    if (sites := builder.own.by_system) is not None:
        more = np.resize(builder.own.is_discrete_by_system, len(guess.mean) - n_free)
        is_discrete = np.append(is_discrete, more)
        tuning = tuning._replace(scale=guess.spread, step=first_step(guess.mean))
    marginals = _category_marginals(builder, members, guess.mean[:n_free])
    at_home = matches(state.systems, state.slots.systems).T
    log_shares = jnp.log(jnp.where(held, at_home, at_home.mean(1, keepdims=True)))

    def at(values: Array) -> tuple[Target, State, Array]:
        """Also gives each system's fits."""
        free, own, by_category = values[:n_free], state, None
        if sites is not None:
            rows = values[n_free:].reshape(-1, len(sites.usual))
            own = state.replace(system_values=state.system_values.at[: len(rows)].set(rows))
            by_category = own.system_values[owner.argmax(0)]
        target = builder.target(free, tables=False)
        return target, own, owner @ marginals(target, free, by_category)

    def stand_in(values: Array) -> Array:
        target, own, fits = at(values)
        return target.log_prior(own) + logsumexp(log_shares + fits, 0).sum()

    def particle(key: Array) -> Array:
        start_key, moves_key, impute_key = jax.random.split(key, 3)

        def step(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (values, log_weight), power = carry, (number + 1) / n_steps
            log_weight += (stand_in(values) - guess.log_prob(values)) / n_steps
            values, _ = redraw_values(
                jax.random.fold_in(moves_key, number),
                lambda x: power * stand_in(x) + (1 - power) * guess.log_prob(x),
                *(values, tuning, is_discrete, _DEPTH),
            )
            return values, log_weight

        start = guess.draw(Stream.of(start_key)), jnp.zeros(())
        values, log_weight = lax.fori_loop(0, n_steps, step, start)
        log_weight += _impute(impute_key, *at(values), held, _IMPUTATIONS_EACH) - stand_in(values)
        return jnp.where(jnp.isnan(log_weight), -jnp.inf, log_weight)

    return lax.map(particle, jax.random.split(key, _PARTICLES))


def _category_marginals(builder: TargetBuilder, members: Array, near: Array) -> Callable:
    """From the target, `free`, and any values of each category's system: (categories, features)."""
    add_up = partial(jnp.einsum, "gn,nsf->sgf")
    shared = builder.marginals(lambda x: add_up(members.astype(x.dtype), x), near)

    def marginals(target: Target, free: Array, values: Array | None) -> Array:
        def of_category(objects: Array, system: Array) -> Array:
            own = builder.target(free, tables=False, system=system)
            fits = own.cells.log_marginal(own.totals_of(objects[None]))[0]
            if not builder.moving or own.constants is None or target.constants is None:
                return fits
            return fits + objects @ (own.constants - target.constants)

        return shared(target) if values is None else jax.vmap(of_category)(members, values)

    return marginals

"""Runs along the path from a guide q to the posterior p, through p^power q^(1 - power)."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ppl_crosscat.arrays import first_empty, log, pick
from ppl_crosscat.loops import Stream, fused, get, put, repeat, row_of, when
from ppl_crosscat.tables.collapsed.moves.features import Options, scan_features
from ppl_crosscat.tables.collapsed.moves.system_values import walk_values
from ppl_crosscat.tables.evidence.guide import Guide
from ppl_crosscat.tables.posterior.learning import Learning, Position, target_at
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.seats import Usher, Visit
from ppl_crosscat.tables.posterior.state import Slots, State
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.posterior.values import redraw_values

_DEPTH = 3  # of NUTS


class Guides(NamedTuple):
    features: Guide
    sorts: Guide  # with a row for each system slot
    free: Logistic | None = None  # of any learned values
    system_values: Logistic | None = None  # with a row for each system slot

    def sort(self, system: Array) -> Guide:
        return Guide(*(get(array, system) for array in self.sorts))

    def log_system(self, target: Target, state: State, system: Array, values: Any) -> Array:
        """Of one system's sort, with these values."""
        sort, prior = get(state.categories, system), target.given(values).categories
        total = self.sort(system).log_prob(prior, sort)
        if self.system_values is None:
            return total
        return total + Logistic(*(get(x, system) for x in self.system_values)).log_prob(values)

    def log_prob(self, target: Target, position: Position) -> Array:
        (state, free), used = position, position.state.system_sizes() > 0

        def plus(system: Array, total: Array) -> Array:
            own = self.log_system(target, state, system, row_of(state.system_values, system))
            return total + jnp.where(get(used, system), own, 0)

        total = self.features.log_prob(target.systems, state.systems)
        if self.free is None:
            return repeat(state.systems.max() + 1, plus, total)
        # Only a loop of fixed length can be differentiated.
        return lax.fori_loop(0, len(used), plus, total) + self.free.log_prob(free)


@fused
def from_guide(
    key: Array, target: Target, learning: Learning | None, guides: Guides, free: Any, slots: Slots
) -> tuple[Position, Array]:
    """A draw, and which slots ran out. `free` has the shape of the learned values."""
    stream = Stream.of(key)
    if guides.free is not None:
        free = guides.free.draw(stream.part(-1))
    values = None if guides.system_values is None else guides.system_values.draw(stream.part(-2))
    target = target_at(target, learning, free)
    layout = target.layout
    over_features = target.systems.weights()
    systems, short = guides.features.draw(stream.part(0), over_features, layout.n_features)

    def draw(system: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        prior = target.given(row_of(values, system)).categories.weights()
        sort, full = guides.sort(system).draw(stream.part(system + 1), prior, layout.n_objects)
        return put(carry[0], sort, system), carry[1] | full

    empty = jnp.zeros(guides.sorts.log_chances.shape[:2], jnp.int32), jnp.zeros((), bool)
    sorts, full = repeat(systems.max() + 1, draw, empty)
    position = Position(State(systems, sorts, slots.categories, values), free)
    return position, jnp.stack([short, full])


@fused
def travel(
    key: Array,
    target: Target,
    learning: Learning | None,
    guides: Guides,
    position: Position,
    powers: Float[Array, " 2"],
    n_steps: Array,
) -> tuple[tuple[Position, Array], Array]:
    """Go from one power to another in even steps.

    Returns the end; the sum of log(p / q) times each step's change in power, which over the whole
    path is the log weight of annealed importance sampling; and which slots ran out.
    """

    def power_at(number: Array) -> Array:
        return powers[0] + (powers[1] - powers[0]) * number / n_steps

    def step(number: Array, carry: tuple) -> tuple:
        ((state, free), log_weight), short = carry
        power, stream = power_at(number + 1), Stream.of(key).part(number)
        now = target_at(target, learning, free)
        log_ratio = now.log_joint(state) - guides.log_prob(now, Position(state, free))
        log_weight += (power - power_at(number)) * log_ratio
        reseat = partial(_move_objects, stream.part(0), guides, power)
        state, full = now.each_system(state, reseat, (state, jnp.zeros((), bool)))
        choose = partial(_choose_system, now.systems.weights(), guides.features, power)
        state, info = scan_features(choose, stream.part(1).key(), now, state)
        tempering = partial(_tempered_system, now, guides, power, state)
        state, _ = walk_values(jnp.log, stream.part(3).key(), now, state, tempering)
        if learning is not None and guides.free is not None:
            free = _move_values(stream.part(2), learning, guides, power, Position(state, free))
        short |= jnp.stack([jnp.asarray(info.out_of_systems), info.out_of_categories | full])
        return (Position(state, free), log_weight), short

    return repeat(n_steps, step, ((position, jnp.zeros(())), jnp.zeros(2, bool)))


def _between(power: Array, log_p: Array, log_q: Array) -> Array:
    """What either rules out stays so, even at the ends of the path."""
    both = power * log_p + (1 - power) * log_q
    return jnp.where((log_p > -jnp.inf) & (log_q > -jnp.inf), both, -jnp.inf)


@fused
def _move_objects(
    stream: Stream,
    guides: Guides,
    power: Array,
    target: Target,
    systems: Array,
    carry: tuple[State, Array],
) -> tuple[State, Array]:
    """A Gibbs scan. Also says if the slots ran out."""
    state, layout, prior = carry[0], target.layout, target.categories.weights()
    usher = Usher.of(layout, systems, state.slots.systems)

    def decide(visit: Visit, short: Array) -> tuple[Array, Array]:
        item, system, old, sizes, fits = visit
        fresh = jnp.where(get(sizes, old) == 0, old, first_empty(sizes))
        weights, full = prior.options(sizes, fresh)
        log_p = fits._replace(chances=fits.chances * weights).log()
        row = Guide(
            get(guides.sorts.n_named, system), get(guides.sorts.log_chances, system, item)[None]
        )
        log_q = row.options(jnp.int32(0), prior, sizes, fresh)
        uniform = stream.uniform(system * layout.n_objects + item)
        return pick(_between(power, log_p, log_q), uniform), short | full

    start = usher.seated(state.categories, state.slots.categories), carry[1]
    seats, short = repeat(layout.n_objects, lambda item, x: usher.visit(item, decide, x), start)
    return state.replace(categories=seats.labels), short


def _choose_system(
    prior: Any, guide: Guide, power: Array, options: Options, uniforms: Array
) -> Array:
    """A new system's sort has its prior under both p and q, so it is drawn as usual."""
    log_q = guide.options(options.feature, prior, options.sizes, options.fresh)
    return pick(_between(power, log(options.prior) + options.fits, log_q), uniforms[0])


def _tempered_system(
    target: Target,
    guides: Guides,
    power: Array,
    state: State,
    system: Array,
    values: Array,
    log_p: Array,
) -> Array:
    return _between(power, log_p, guides.log_system(target, state, system, values))


def _move_values(
    stream: Stream, learning: Learning, guides: Guides, power: Array, position: Position
) -> Array:
    (builder, tuning), (state, free) = learning, position
    assert builder.own is not None
    is_discrete = builder.own.is_discrete

    def redraw(free: Array) -> Array:
        log_p = builder.log_density(state, free)

        def log_density(free: Array) -> Array:
            log_q = guides.log_prob(builder.target(free, tables=False), Position(state, free))
            return power * log_p(free) + (1 - power) * log_q

        key = stream.part(0).key()
        return redraw_values(key, log_density, free, tuning, is_discrete, _DEPTH)[0]

    return when(stream.uniform(0) < tuning.rate, redraw, free)

"""Particles that take in a table's objects one after another: sequential Monte Carlo.

Each is a solution for the objects so far. Seating one more multiplies its weight by that
object's predictive probability, so the mean weight estimates the evidence without bias.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from ppl_crosscat.arrays import group_sizes, log, pick_weighted
from ppl_crosscat.loops import Stream, fused, get, put, repeat
from ppl_crosscat.tables.collapsed.moves.category_splits import split_merge_categories
from ppl_crosscat.tables.collapsed.moves.features import gibbs_choice, scan_features
from ppl_crosscat.tables.collapsed.moves.objects import gibbs_objects
from ppl_crosscat.tables.posterior.learning import Learning, Position, target_at
from ppl_crosscat.tables.posterior.moves import MoveInfo, sweep
from ppl_crosscat.tables.posterior.seats import UNSEATED, Usher, Visit
from ppl_crosscat.tables.posterior.state import Slots, State
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.posterior.values import redraw_values

AT_ONCE = 32  # particles in one call
_DEPTH = 3  # of NUTS


class Stage(NamedTuple):
    """Sweep the first `start` objects, and then seat those up to `end`."""

    start: Int[Array, ""]
    end: Int[Array, ""]
    sweeps: Int[Array, ""]
    redraws: Bool[Array, ""]  # any learned values


def of_first(target: Target, count: Array) -> Target:
    """The posterior given only the first objects. The cells' constants are still all counted."""
    layout = target.layout._replace(n_objects=count)
    return target._replace(laid_out=layout, categories=target.categories.of_first(count))


def from_prior(
    key: Array, target: Target, learning: Learning | None, held: Array, slots: Slots, room: int
) -> tuple[tuple[Position, Float[Array, " particles"]], Array]:
    """Particles with no objects yet, whose features have the labels `held`, except where -1."""

    def draw(key: Array) -> tuple[tuple[Position, Array], Array]:
        values_key, systems_key = jax.random.split(key)
        free, log_weight = None, jnp.zeros(())
        if learning is not None and (own := learning.builder.own) is not None:
            free, outcome = own.draw(values_key)
            log_weight += sum(outcome.terms[name] for name in own.observed)
        prior, n_features = target_at(target, learning, free).systems, target.layout.n_features
        uniforms = Stream.of(systems_key).uniform(jnp.arange(len(held)))
        systems, short = prior.draw(uniforms, slots.systems, held, n_features)
        log_weight += prior.of_first((held >= 0).sum()).log_prob(group_sizes(held, slots.systems))
        sorts = jnp.full((slots.systems, room), UNSEATED, jnp.int32)
        return (Position(State(systems, sorts, slots.categories), free), log_weight), short

    particles, short = lax.map(draw, jax.random.split(key, AT_ONCE))
    return particles, jnp.stack([short.any(), False])


@fused
def take_in(
    key: Array,
    target: Target,
    learning: Learning | None,
    held: Bool[Array, " features"],
    stage: Stage,
    particles: Position,
) -> tuple[tuple[Position, Float[Array, " particles"]], Array]:
    """Returns the particles after a stage, what it adds to their log weights, and any shortage."""

    def features(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
        def move(_: object) -> tuple[State, Array]:
            allowed = partial(_unless_held, held, state.slots.systems)
            new, info = scan_features(gibbs_choice, key, target, state, allowed)
            return new, jnp.stack([jnp.asarray(x, bool) for x in info])

        new, info = lax.cond(held.all(), lambda _: (state, jnp.zeros(4, bool)), move, None)
        return new, MoveInfo(*info)

    def one(number: Array, carry: tuple) -> tuple:
        (moved, log_weights), short = carry
        state, free = jax.tree.map(lambda x: get(x, number), particles)
        stream, whole = Stream.of(key).part(number), partial(target_at, target, learning)
        if learning is not None and free.size:
            free = _redrawn(stream.part(0).key(), learning, stage, state, free)
        now = whole(free)

        def one_sweep(count: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            moves = gibbs_objects, split_merge_categories, features
            key, seen = stream.part(count + 2).key(), of_first(now, stage.start)
            state, tally = sweep(moves, key, seen, carry[0])
            return state, carry[1] | tally[:, 2:].any(0)

        state, short = repeat(stage.sweeps, one_sweep, (state, short))
        state, log_weight, full = seat(pick_weighted, stream.part(1), now, state, *stage[:2])
        if now.constants is not None:
            objects = jnp.arange(len(now.constants))[:, None]
            new = (stage.start <= objects) & (objects < stage.end)
            log_weight += jnp.where(new, now.constants, 0).sum(1).sum()
        moved = jax.tree.map(lambda x, y: put(x, y, number), moved, Position(state, free))
        return (moved, put(log_weights, log_weight, number)), short | jnp.stack([False, full])

    return repeat(AT_ONCE, one, ((particles, jnp.zeros(AT_ONCE)), jnp.zeros(2, bool)))


def _unless_held(held: Array, n_slots: int, feature: Array) -> Array:
    return jnp.broadcast_to(~get(held, feature), n_slots)


@fused
def seat(
    choose: Callable[[Array, Array], Array],
    stream: Stream,
    target: Target,
    state: State,
    start: Array,
    end: Array,
) -> tuple[State, Array, Array]:
    """Seat the objects from `start` to `end` in turn, given those before them.

    Also returns the log probability of their cells, less constants, and whether slots ran out.
    """
    (n_systems, n_slots), prior = state.slots, target.categories.weights()
    usher = Usher.of(target.layout._replace(n_objects=start), state.systems, n_systems)
    # A slot that is not in use holds zeros, which would look like labels.
    labels = jnp.where(jnp.arange(state.categories.shape[1]) < start, state.categories, UNSEATED)

    def decide(visit: Visit, notes: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        options, short = prior.options(visit.sizes)
        weights, log_scale = visit.fits.weighted(options)
        label = choose(weights, stream.part(visit.system).uniform(visit.item))
        log_weight = log_scale + log(weights.sum() / options.sum())
        return label, (notes[0] + log_weight, notes[1] | short)

    def one(number: Array, carry: tuple) -> tuple:
        return usher.visit(start + number, decide, carry)

    first = usher.seated(labels, n_slots), (jnp.zeros(()), jnp.zeros((), bool))
    seats, notes = repeat(end - start, one, first)
    return state.replace(categories=seats.labels), *notes


def _redrawn(key: Array, learning: Learning, stage: Stage, state: State, free: Array) -> Array:
    builder, tuning = learning
    assert builder.own is not None
    seen = jnp.arange(len(builder.values))[:, None] < stage.start
    builder, is_discrete = (
        builder.with_values(jnp.where(seen, builder.values, jnp.nan)),
        builder.own.is_discrete,
    )

    def redraw() -> Array:
        log_density = builder.log_density(state, free, stage.start)
        return redraw_values(key, log_density, free, tuning, is_discrete, _DEPTH)[0]

    return lax.cond(stage.redraws, redraw, lambda: free)

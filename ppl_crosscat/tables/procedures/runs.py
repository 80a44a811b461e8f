"""The compiled code for a batch of short runs, each on its own subset of the features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ppl_crosscat.arrays import bisect, group_sizes, select
from ppl_crosscat.loops import Stream, fused, get, put, repeat
from ppl_crosscat.tables.collapsed.climb import best_category
from ppl_crosscat.tables.collapsed.moves.category_splits import split_merge_categories
from ppl_crosscat.tables.collapsed.moves.objects import gibbs_objects, scan_objects
from ppl_crosscat.tables.posterior.library import UNUSED, Labels, Pool, sort_hashes
from ppl_crosscat.tables.posterior.moves import MoveInfo, sweep
from ppl_crosscat.tables.posterior.state import State, in_order_of_appearance
from ppl_crosscat.tables.posterior.target import Target

BATCH = 64  # runs in one call
SEGMENT = 25  # draws of each
_CLIMBS = 2


class Pooled(NamedTuple):
    pool: Pool
    log_prior: Float[Array, " pool"]  # -inf for padding
    fits: Float[Array, "pool features"]


class Schedule(NamedTuple):
    heating: int = 0  # sweeps over which the likelihood's power rises, with no jumps
    warmup: int = 0
    thin: int = 1
    from_pool: bool = False  # whether to start there, and not at the given sorts
    power: float = 1.0
    hottest: float = 0.1  # the likelihood's power as heating begins
    coldest: float = 1.0  # above 1, the draws are a search: the posterior's power rises to this


class Segment(NamedTuple):
    """A run's draws on the second axis and, last, the mode above the best of them."""

    sorts: Labels
    log_prior: Labels
    log_likelihood: Labels


def score_pool(target: Target, pool: Pool, n_slots: int) -> Pooled:
    real = pool.hashes != UNUSED
    log_prior, fits = target.score_sorts(pool.sorts, n_slots, real.sum())
    return Pooled(pool, jnp.where(real, log_prior, -jnp.inf), fits)


def pool_shares(pooled: Pooled, subset: Array, power: Array | float) -> Array:
    """The running sum of the posterior over the pool."""
    return jnp.cumsum(jax.nn.softmax(pooled.log_prior + power * (pooled.fits @ subset)))


def redraw_in_pool(key: Array, pool: Pool, below: Array, state: State, anyway: Array) -> State:
    """If the sort is in the pool, draw another from the posterior restricted to the pool.

    Leaves the posterior invariant. It is a Gibbs step, so the acceptance ratio is 1.
    """
    own = sort_hashes(in_order_of_appearance(state.categories, state.category_slots))[0]
    pooled = get(pool.hashes, bisect(pool.hashes, own)) == own
    drawn = get(pool.sorts, bisect(below, Stream.of(key).uniform(0) * below[-1]))
    return state.replace(categories=jnp.where(pooled | anyway, drawn, state.categories))


def run_batch(
    seed: Array,
    target: Target,
    pooled: Pooled,
    schedule: Schedule,
    subsets: Array,
    starts: Array,
    count: Array,
    n_slots: int,
) -> tuple[Segment, Array]:
    """Run the first `count` rows. Says if the slots ran out."""

    def run(row: Array) -> tuple[Segment, Array]:
        subset, key = get(subsets, row), jax.random.fold_in(jax.random.key(seed), row)
        below = pool_shares(pooled, subset.astype(float), schedule.power)
        systems = jnp.where(subset, 0, -1).astype(jnp.int32)
        state = State(systems, get(starts, row)[None].astype(jnp.int32), n_slots)
        return _segment(key, target, pooled.pool, below, schedule, state)

    def fill(row: Array, kept: tuple) -> tuple:
        return jax.tree.map(lambda all_, x: put(all_, x, row), kept, run(row))

    like = jax.eval_shape(run, jnp.int32(0))
    empty = jax.tree.map(lambda x: jnp.zeros((BATCH, *x.shape), x.dtype), like)
    segment, short = repeat(count, fill, empty)
    return segment, short.any()


@fused
def _segment(
    key: Array, target: Target, pool: Pool, below: Array, schedule: Schedule, state: State
) -> tuple[Segment, Array]:
    first, n_slots = schedule.heating + schedule.warmup, state.category_slots

    def one_sweep(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (state, short), (jump_key, own_key) = (
            carry,
            jax.random.split(jax.random.fold_in(key, number)),
        )
        jumped = redraw_in_pool(jump_key, pool, below, state, schedule.from_pool & (number == 0))
        state = select(schedule.heating > 0, state, jumped)
        heat = schedule.hottest ** jnp.maximum(
            1 - (number + 1) / jnp.maximum(schedule.heating, 1), 0
        )
        cold = schedule.coldest ** (jnp.maximum(number - first, 0) / (SEGMENT * schedule.thin))
        cells = target.layout._replace(power=schedule.power * heat * cold)
        prior = jax.tree.map(lambda logs: cold * logs, target.categories)
        relaxed = target._replace(laid_out=cells, categories=prior)
        state, tally = sweep((split_merge_categories, gibbs_objects), own_key, relaxed, state)
        return state, short | tally[:, 3].any()

    def one_draw(carry: tuple[State, Array], number: Array) -> tuple[tuple[State, Array], Array]:
        start, end = first + number * schedule.thin, first + (number + 1) * schedule.thin
        carry = lax.fori_loop(jnp.where(number > 0, start, 0), end, one_sweep, carry)
        return carry, carry[0].categories[0]

    def scores(sort: Array) -> Array:
        log_prior = target.categories.log_prob(group_sizes(sort, n_slots))
        return jnp.stack(
            [log_prior, jnp.where(state.systems == 0, target.feature_fit(sort, n_slots), 0).sum()]
        )

    def climb(state: State, _: None) -> tuple[State, MoveInfo]:
        return scan_objects(best_category, key, target, state)

    (_, short), sorts = lax.scan(one_draw, (state, jnp.zeros((), bool)), jnp.arange(SEGMENT))
    drawn = lax.map(scores, sorts)
    best = state.replace(categories=sorts[drawn.sum(1).argmax(), None])
    mode, info = lax.scan(climb, best, length=_CLIMBS)
    sorts = in_order_of_appearance(jnp.concatenate([sorts, mode.categories]), n_slots)
    both = jnp.vstack([drawn, scores(mode.categories[0])])
    return Segment(sorts.astype(jnp.int16), *both.T), short | jnp.any(info.out_of_categories)

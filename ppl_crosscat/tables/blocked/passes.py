"""The compiled passes over the objects, each a few matrix products on a chunk at a time.

`objects` lists rows of the matrix and only its first `count` are visited, so one compilation
serves a subsample, a category's members and the whole table.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import look_up, matches
from ppl_crosscat.tables.blocked.linear import Columns
from ppl_crosscat.tables.blocked.seats import Seats

_FIRST_CHUNK = 16
_NEGLIGIBLE = -20.0
_SETTLED = 0.3  # nats gained in a step
_PACE = 4  # objects are dealt in batches of about this share of those already seated


def chunk_size(n_rows: int) -> int:
    """Small enough that a subsample is cheap, and large enough to hide the cost of a step."""
    return int(np.clip(1 << (n_rows // 64).bit_length(), 128, 8192))


def _part(array: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def _take(rows: Array, objects: Array) -> Array:
    """Single precision holds the sums of a chunk of small whole numbers exactly."""
    return look_up(rows, objects).astype(jnp.float32 if rows.dtype == jnp.int8 else float)


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right.astype(left.dtype), precision="highest")


def _pick(scores: Array, uniforms: Array) -> tuple[Array, Array]:
    """A choice from each row of log weights, and the log of the row's total."""
    top = scores.max(1)
    below = _product(jnp.exp(scores - top[:, None]), jnp.tri(scores.shape[1]).T)
    choices = (below <= uniforms[:, None] * below[:, -1:]).sum(1, dtype=jnp.int32)
    return choices, top + jnp.log(below[:, -1])


def _by_slot(work: Callable[[Array, Array], Array], totals: Array, end: Array) -> Array:
    """`work(slot, its totals)`, stacked. It is slow enough to be skipped for spare slots."""

    def fill(slot: Array, found: Array) -> Array:
        return lax.dynamic_update_index_in_dim(found, work(slot, _part(totals, slot, 1)), slot, 0)

    like = jax.eval_shape(work, 0, totals[:1])
    return lax.fori_loop(0, end, fill, jnp.zeros((len(totals), like.size)))


def fits_of(columns: Columns, totals: Array) -> Array:
    end = jnp.where(totals.any(1), jnp.arange(len(totals)) + 1, 0).max()
    return _by_slot(lambda _, own: columns.fits(own)[0], totals, end)


def retally(
    rows: Array,
    columns: Columns,
    objects: Array,
    count: Array,
    old: Array,
    new: Array,
    totals: Array,
) -> tuple[Array, Array]:
    """The totals and fits after moving objects from the `old` categories (-1 for none)."""
    size, n_slots = chunk_size(len(rows)), len(totals)

    def add(chunk: Array, totals: Array) -> Array:
        start, cells = chunk * size, _take(rows, _part(objects, chunk * size, size))
        came, went = (matches(_part(x, start, size), n_slots) for x in (new, old))
        change = (came.astype(cells.dtype) - went) * (start + jnp.arange(size) < count)[:, None]
        return totals + _product(change.T, cells)

    totals = lax.fori_loop(0, -(-count // size), add, totals)
    return totals, fits_of(columns, totals)


def choose(
    rows: Array,
    columns: Columns,
    objects: Array,
    count: Array,
    seed: Array,
    mask: Array,
    n_categories: Array,
    totals: Array,
    log_weights: Array,
    anchors: Array,
    ranks: Array,
    uniforms: Array,
) -> tuple[Array, Array]:
    """Draw cell parameters, and then each object's category among those whose anchor ranks lower.

    Also gives the log of each object's probability alone over its total for those categories.
    """

    def draw(slot: Array, own: Array) -> Array:
        return columns.draw_slopes(jax.random.fold_in(jax.random.key(seed), slot), own, mask)[:, 0]

    size, slopes = chunk_size(len(rows)), _by_slot(draw, totals, n_categories).T

    def visit(chunk: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        start, cells = chunk * size, _take(rows, _part(objects, chunk * size, size))
        scores = _product(cells, slopes) + log_weights.astype(cells.dtype)
        scores = jnp.where(anchors < _part(ranks, start, size)[:, None], scores, -jnp.inf)
        labels, total = _pick(scores, _part(uniforms, start, size))
        odds = (columns.alone(cells, mask) - total).astype(float)
        return jax.tree.map(
            lambda x, new: lax.dynamic_update_slice(x, new, (start,)), found, (labels, odds)
        )

    empty = jnp.zeros(len(objects), jnp.int32), jnp.zeros(len(objects))
    return lax.fori_loop(0, -(-count // size), visit, empty)


class _Dealt(NamedTuple):
    done: Array
    labels: Array
    sizes: Array
    totals: Array
    log_q: Array


def _goes_on(end: Array, at: _Dealt) -> Array:
    return (at.done < end) & (at.sizes[-1] == 0)


def deal(
    rows: Array,
    columns: Columns,
    objects: Array,
    count: Array,
    mask: Array,
    seats: Seats,
    labels: Array,
    n_given: Array,
    n_anchors: Array,
    uniforms: Array,
    n_slots: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """Seat objects in growing batches, each by what those before it predict.

    The first `n_given` take their `labels`, which count in order of appearance. A batch ends
    where a category opens, so every sort can be dealt. Returns how many were seated before the
    slots ran out, the labels, the log probability of all but the anchors', the totals and fits.
    """
    slot = jnp.arange(n_slots, dtype=jnp.int32)

    def seat(size: int, at: _Dealt) -> _Dealt:
        n_groups, place = (at.sizes > 0).sum(dtype=jnp.int32), jnp.arange(size, dtype=jnp.int32)
        cells = _take(rows, _part(objects, at.done, size))
        fits = _product(cells, columns.likely_slopes(at.totals, mask))
        fits = jnp.where(slot == n_groups, columns.alone(cells, mask)[:, None], fits)
        opening = jnp.where(n_groups < seats.most, seats.alpha + n_groups * seats.discount, 0)
        opening = jnp.where(n_groups == 0, 1, jnp.maximum(opening, 0))
        weights = jnp.where(
            slot < n_groups, at.sizes - seats.discount, (slot == n_groups) * opening
        )
        scores = fits + jnp.log(weights)
        drawn, total = _pick(scores, _part(uniforms, at.done, size))
        old = _part(at.labels, at.done, size)
        new = jnp.where(at.done + place < n_given, old, drawn)
        batch = jnp.minimum(1 + at.done // _PACE, count - at.done)
        batch = jnp.minimum(batch, jnp.where(new == n_groups, place + 1, size).min())
        chosen = matches(new, n_slots) & (place < batch)[:, None]
        counted = (place < batch) & (at.done + place >= n_anchors)
        log_q = jnp.where(counted, jnp.where(chosen, scores, 0).sum(1) - total, 0).sum()
        return _Dealt(
            at.done + batch,
            lax.dynamic_update_slice(at.labels, jnp.where(place < batch, new, old), (at.done,)),
            at.sizes + chosen.sum(0, dtype=jnp.int32),
            at.totals + _product(chosen.T.astype(cells.dtype), cells),
            at.log_q + log_q,
        )

    empty = jnp.zeros(n_slots, jnp.int32), jnp.zeros((n_slots, rows.shape[1])), jnp.zeros(())
    at, full = _Dealt(jnp.int32(0), labels, *empty), chunk_size(len(rows))
    for size, end in ((_FIRST_CHUNK, jnp.minimum(count, 8 * _FIRST_CHUNK)), (full, count)):
        at = lax.while_loop(partial(_goes_on, end), partial(seat, size), at)
    return at.done, at.labels, at.log_q, at.totals, fits_of(columns, at.totals)


def soften(
    rows: Array,
    columns: Columns,
    objects: Array,
    count: Array,
    mask: Array,
    sizes: Array,
    totals: Array,
    uniforms: Array,
    most_steps: Array,
    sharpness: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Expectation maximisation. Gives drawn labels, the entropy, sizes, totals and fits."""
    size = chunk_size(len(rows))

    def step(carry: tuple) -> tuple:
        number, _, before, (labels, _, sizes, totals, _) = carry
        slopes = columns.likely_slopes(totals, mask)
        log_weights = jnp.log(jnp.where(sizes > 0.5, sizes / sizes.sum(), 0))

        def visit(chunk: Array, sums: tuple) -> tuple:
            start, cells = chunk * size, _take(rows, _part(objects, chunk * size, size))
            scores = sharpness * (_product(cells, slopes) + log_weights.astype(cells.dtype))
            drawn, total = _pick(scores, _part(uniforms, start, size))
            real, logs = start + jnp.arange(size) < count, scores - total[:, None]
            shares = jnp.where(real[:, None] & (logs > _NEGLIGIBLE), jnp.exp(logs), 0)
            entropy = -jnp.where(shares > 0, shares * logs, 0).sum()
            new = entropy, shares.sum(0), _product(shares.T, cells), jnp.where(real, total, 0).sum()
            return lax.dynamic_update_slice(sums[0], drawn, (start,)), *map(jnp.add, sums[1:], new)

        zeros = jax.tree.map(jnp.zeros_like, (before, sizes, totals, before))
        sums = lax.fori_loop(0, -(-count // size), visit, (labels, *zeros))
        return number + 1, sums[-1] - before, sums[-1], sums

    def gaining(carry: tuple) -> Array:
        return (carry[0] < most_steps) & (carry[1] > _SETTLED)

    never, labels = jnp.array(-jnp.inf), jnp.zeros(len(objects), jnp.int32)
    start = 0, -never, never, (labels, never, sizes, totals, never)
    labels, entropy, sizes, totals, _ = lax.while_loop(gaining, step, start)[-1]
    return labels, entropy, sizes, totals, fits_of(columns, totals)


def nearest(columns: Columns, mask: Array, sizes: Array, totals: Array) -> tuple[Array, Array]:
    """For each category, the other that best predicts its members, and their fits when merged."""
    scores = _product(totals, columns.likely_slopes(totals, mask))
    others = jnp.where((sizes > 0) & ~np.eye(len(sizes), dtype=bool), scores, -jnp.inf).argmax(1)
    return others, fits_of(columns, (totals + totals[others]) * (sizes > 0)[:, None])

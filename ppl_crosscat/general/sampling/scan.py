"""Collapsed Gibbs updates, splits, merges and exchanges, on a table of options."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln
from jaxtyping import Float, Int

from ppl_crosscat.arrays import group_sizes, log, pick, pick_weighted
from ppl_crosscat.general.sampling.options import Bundle, Options
from ppl_crosscat.loops import Stream, add, fused, get, put, repeat

_EMPTY = 1e-9  # a count that is 0 but for rounding
_SMALL = 1e-150  # below which a product is scaled up
_EXCHANGES = 0.4  # of the moves of whole groups
_REACH = 1.5  # how far apart two exchanged labels usually are


class Seated(NamedTuple):
    chosen: Int[Array, " assignments"]
    counts: Float[Array, " counts"]
    gain: Array  # in the table's log score, since the start


@fused
def scan(stream: Stream, options: Options, chosen: Int[Array, "rows items"], groups: bool) -> Any:
    """Redraw each assignment. With `groups`, also move whole groups, once for each row.

    The steps run backwards half of the time, so the whole is reversible under the table's scores.
    Returns the options that are then chosen, and the gain in that score.
    """
    shape, size = chosen.shape, chosen.size
    chosen, backwards = chosen.ravel().astype(jnp.int32), stream.uniform(0) < 0.5

    def redraw(step: Array, now: Seated) -> Seated:
        at = jnp.where(backwards, size - 1 - step, step)
        old = get(now.chosen, at)
        counts, scores = _try(options, _take(options, now.counts, at, old), at, None)
        new = pick(scores, stream.part(1).uniform(step))
        gain = now.gain + get(scores, new) - get(scores, old)
        return Seated(put(now.chosen, new, at), _give(options, counts, at, new)[0], gain)

    def phase(number: Array, now: Seated) -> Seated:
        singly = (number == 0) ^ backwards
        now = repeat(size * singly, redraw, now)
        if groups:
            parts = stream.part(2)
            now = repeat(
                shape[0] * ~singly, lambda i, x: _regroup(parts.part(i), options, x, shape), now
            )
        return now

    counts = repeat(size, lambda i, x: _give(options, x, i, get(chosen, i))[0], options.counts)
    end = repeat(2, phase, Seated(chosen, counts, jnp.zeros(())))
    return end.chosen.reshape(shape), end.gain


def nearby_label(stream: Stream, label: Array, n_labels: int) -> Array:
    """A symmetric proposal. Sticks that are far apart have very different lengths."""
    distance = 1 + (-_REACH * jnp.log(stream.uniform(0))).astype(jnp.int32)
    return (label + jnp.where(stream.uniform(1) < 0.5, distance, -distance)) % n_labels


def _regroup(stream: Stream, options: Options, now: Seated, shape: tuple[int, ...]) -> Seated:
    """In one row, exchange two labels, or split or merge by sequential allocation (Dahl 2003).

    A split keeps the first anchor's label and gives the second one of the E unused labels. It is
    accepted with the ratio p(split) E / (p(merged) q(split)), and a merge with the inverse.
    """
    (n_rows, n_items), n_labels = shape, options.constants.shape[1]
    first, order = stream.below(n_rows, 0) * n_items, stream.part(0).order(n_items, n_items)
    old = lax.dynamic_slice_in_dim(now.chosen, first, n_items)
    a, other = get(old, order[0]), get(old, order[1])
    unused = group_sizes(old, n_labels) == 0
    exchange = stream.uniform(1) < _EXCHANGES
    split = ~exchange & (a == other)
    b = jnp.where(split, pick_weighted(unused.astype(float), stream.uniform(2)), other)
    b = jnp.where(exchange, nearby_label(stream.part(1), a, n_labels), b)
    members, items = (old == a) | (old == b), jnp.arange(n_items)
    anchored = jnp.where(items == order[0], a, jnp.where(items == order[1], b, -1))
    wanted = jnp.where(exchange, a + b - old, jnp.where(split, anchored, a))

    def reseat(counts: Array, labels: Array, wanted: Array) -> tuple[Array, Array, Array, Array]:
        """Seat the members afresh. Also gives their score, and the chance of the non-anchors."""

        def leave(item: Array, counts: Array) -> Array:
            at, label = first + item, get(labels, item)
            return repeat(get(members, item), lambda i, x: _take(options, x, at + i, label), counts)

        def seat(step: Array, carry: tuple) -> tuple:
            counts, labels, score, log_chance = carry
            item = get(order, step)
            counts, scores = _try(options, counts, first + item, jnp.stack([a, b]))
            logs, given = jax.nn.log_softmax(scores), get(wanted, item)
            drawn = jnp.log(stream.part(2).uniform(step)) < logs[1]
            side = jnp.where(given < 0, drawn, given == b).astype(jnp.int32)
            label = jnp.where(side, b, a)
            return (
                _give(options, counts, first + item, label)[0],
                put(labels, label, item),
                score + get(scores, side),
                log_chance + jnp.where(step > 1, get(logs, side), 0),
            )

        def visit(step: Array, carry: tuple) -> tuple:
            return repeat(get(members, get(order, step)), lambda i, x: seat(step + i, x), carry)

        empty = repeat(n_items, leave, counts)
        return repeat(n_items, visit, (empty, labels, jnp.zeros(()), jnp.zeros(())))

    def goes_on(carry: tuple) -> Array:
        turn, _, _, log_ratio, _ = carry
        return (turn < 2) | ((turn == 2) & ~(jnp.log(stream.uniform(3)) < log_ratio))

    def take_turn(carry: tuple) -> tuple:
        """The first scores the old labels, the second the new, and a third restores the old."""
        turn, counts, labels, log_ratio, gain = carry
        counts, labels, score, log_chance = reseat(
            counts, labels, jnp.where(turn == 1, wanted, old)
        )
        sign, is_split = jnp.where(turn == 1, 1, -1), ~exchange & (split == (turn == 1))
        proposal = jnp.where(is_split, _log_split(log_chance, unused.sum() + ~split), 0)
        gain = jnp.where(turn == 2, 0, gain + sign * score)
        return turn + 1, counts, labels, log_ratio + sign * (score - proposal), gain

    possible = (a != b) & (~split | unused.any())
    start = jnp.where(possible, 0, 3), now.counts, old, jnp.zeros(()), jnp.zeros(())
    _, counts, labels, _, gain = lax.while_loop(goes_on, take_turn, start)
    return Seated(
        lax.dynamic_update_slice_in_dim(now.chosen, labels, first, 0), counts, now.gain + gain
    )


def _log_split(log_allocation: Array, n_unused: Array) -> Array:
    """The chance of proposing a split, from the state in which its groups are merged."""
    return log_allocation - jnp.log(n_unused)


def _try(options: Options, counts: Array, at: Array, among: Array | None) -> tuple[Array, Array]:
    """The score of each of some options, or of all, for an assignment that has none now."""

    def attempt(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        option = number if among is None else get(among, number)
        counts, score = _give(options, carry[0], at, option)
        return _take(options, counts, at, option), put(carry[1], score, number)

    n = options.constants.shape[1] if among is None else len(among)
    return repeat(n, attempt, (counts, jnp.zeros(n)))


def _give(options: Options, counts: Array, at: Array, option: Array) -> tuple[Array, Array]:
    total = get(options.constants, at, option)
    for bundle in options.bundles:
        counts, score = _shift(bundle, counts, at, option, 1)
        total += bundle.power * score
    return counts, total


def _take(options: Options, counts: Array, at: Array, option: Array) -> Array:
    for bundle in options.bundles:
        counts = _shift(bundle, counts, at, option, -1)[0]
    return counts


def _shift(
    bundle: Bundle, counts: Array, at: Array, option: Array, sign: int
) -> tuple[Array, Array]:
    """Add an option's uses to the counts, or take them away. Adding also scores them."""
    start, width = get(bundle.starts, at), bundle.uses.place.shape[-1]

    def use(term: Array, number: Any, carry: tuple) -> tuple:
        counts, product, score = carry
        place, total, amount, addition = (get(x, option, term, number) for x in bundle.uses)
        counts = add(add(counts, sign * amount, place), sign * addition, total)
        if sign < 0:
            return counts, product, score
        # Read after the writes, or XLA would copy the counts.
        after = get(counts, place), get(counts, total)
        before = after[0] - amount, after[1] - addition
        if bundle.counting != "unit":
            return counts, product, score + _level(bundle, *after) - _level(bundle, *before)
        product *= jnp.where(amount > 0, _or_one(before[0]) / _or_one(before[1]), 1)
        small = product < _SMALL
        return counts, jnp.where(small, product / _SMALL, product), score + small * jnp.log(_SMALL)

    def visit(step: Array, carry: tuple) -> tuple:
        term = get(bundle.order, start + step)
        if width == 1:
            return use(term, 0, carry)
        # Sticks past the one that is taken have no use.
        n = get(bundle.uses.amount, option, term).sum() if bundle.counting == "unit" else width
        return repeat(n, lambda number, carry: use(term, number, carry), carry)

    n_terms = get(bundle.starts, at + 1) - start
    counts, product, score = repeat(n_terms, visit, (counts, jnp.ones(()), jnp.zeros(())))
    return counts, score + log(product)


def _level(bundle: Bundle, count: Array, total: Array) -> Array:
    """The part of a parameter's log integral that these two counts decide."""
    both = _or_one(jnp.stack([count, total]))
    logs = gammaln(both)
    return logs[0] - (both[0] * jnp.log(both[1]) if bundle.counting == "rate" else logs[1])


def _or_one(count: Array) -> Array:
    """A count is 0 while its prior is taken away, and its log gamma is then taken as 0."""
    return jnp.where(count > _EMPTY, count, 1)

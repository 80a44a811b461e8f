"""Binary and categorical cells, whose predictive probability is a ratio of two counts."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt

from ppl_crosscat.arrays import log, look_up, matches, sums_before
from ppl_crosscat.loops import add, get, put, repeat
from ppl_crosscat.tables.posterior.cells.group import (
    ABREAST,
    Fits,
    Members,
    Room,
    filled,
    power_of_two,
)

_LANES = 16  # columns in a tile
_WORD = 32  # objects
_MISSING = 2.0  # any pseudocount above 1, as it is divided by itself


class Counts(NamedTuple):
    """The features of one family."""

    features: tuple[int, ...]
    hits: Float[Array, "objects values features"]  # 1 at a cell's value
    pseudocounts: Float[Array, "rows features"]  # their sum, then each value's; may be shared


class CountedCells(NamedTuple):
    """Each column has a row for its cells of any value, and then one for each value.

    A plane is one such row for a tile of columns. The first plane is for missing cells.
    """

    features: Int[Array, " columns"]
    rows: Int[Array, "objects columns+1"]  # of each cell's value; the last is missing
    sum_rows: Int[Array, " rows"]  # the row that counts all of the same column's values
    pseudocounts: Float[Array, " rows"]
    objects: UInt[Array, "planes words lanes"]  # a bit for each object that a row counts
    tiles: Int[Array, " planes"]
    first_planes: Int[Array, " tiles+1"]
    rising: Float[Array, " entries"]  # tables of log rising factorials; negated for the sums
    tables: Int[Array, "planes lanes"]  # where each row's begins
    stretch: Array  # steps of `ABREAST` columns, whose product keeps within a float's range

    @classmethod
    def of(cls, families: Sequence[Counts], room: Room | None) -> Self:
        n_objects, words = len(families[0].hits), -(-len(families[0].hits) // _WORD)
        none = np.zeros((1, _LANES), np.int32)
        features, rows, first_planes, tiles = [], [], [1], [0]
        sum_rows, tables, pseudocounts = [none], [none], [jnp.full(none.shape, _MISSING)]
        objects, rising = [jnp.zeros((1, words, _LANES), jnp.uint32)], list[Array]()
        for own, hits, counts in families:
            n_tiles, depth, start = -(-len(own) // _LANES), len(counts), first_planes[-1]
            # The column and the depth that each row stands for, as (planes, lanes).
            tile, level, lane = np.indices((n_tiles, depth, _LANES)).reshape(3, -1, _LANES)
            column = np.minimum(tile * _LANES + lane, len(own) - 1)
            first = (start + tile * depth) * _LANES + lane
            features.append(filled(np.array(own), (n_tiles * _LANES,), -1))
            value = (hits * np.arange(1, depth)[:, None]).sum(1).astype(jnp.int32)
            value = filled(value, (n_tiles * _LANES,))
            rows.append(jnp.where(value > 0, first[::depth].ravel() + value * _LANES, 0))
            sum_rows.append(first)
            entry = level * counts.shape[1] + column % counts.shape[1]
            pseudocounts.append(counts.ravel()[entry])
            tables.append(sum(map(len, rising)) + entry * (n_objects + 1))
            logs = sums_before(log(counts[..., None] + jnp.arange(n_objects + 1.0)))
            rising.append((logs * np.where(np.arange(depth), 1, -1)[:, None, None]).ravel())
            both = jnp.concatenate([hits.sum(1, keepdims=True), hits], 1) > 0
            objects.append(_packed(both.swapaxes(0, 2))[column, level].swapaxes(1, 2))
            tiles += (len(first_planes) - 1 + tile[:, 0]).tolist()
            first_planes += (start + depth * np.arange(1, n_tiles + 1)).tolist()
        every = jnp.concatenate(pseudocounts).ravel()
        span = jnp.log((n_objects + every.max()) / jnp.minimum(every.min(), 1))
        cells = cls(
            jnp.asarray(np.concatenate(features), jnp.int32),
            jnp.pad(jnp.concatenate(rows, 1).astype(jnp.int32), ((0, 0), (0, 1))),
            jnp.asarray(np.concatenate(sum_rows).ravel(), jnp.int32),
            every,
            jnp.concatenate(objects),
            jnp.array(tiles, jnp.int32),
            jnp.array(first_planes, jnp.int32),
            jnp.concatenate(rising),
            jnp.asarray(np.concatenate(tables), jnp.int32),
            jnp.maximum(-np.log(jnp.finfo(every.dtype).tiny) // (2 * ABREAST * span), 1).astype(
                jnp.int32
            ),
        )
        return cells if room is None else cells._in(room, len(families))

    def _in(self, room: Room, n_families: int) -> Self:
        n_tiles = room.features // _LANES + max(n_families, 2) - 1
        n_planes = max(4 * room.features // _LANES + 8, power_of_two(len(self.tiles)))
        n_entries = max(256 * room.objects, power_of_two(len(self.rising)))
        return type(self)(
            filled(self.features, (n_tiles * _LANES,), -1),
            filled(self.rows, (room.objects, n_tiles * _LANES + 1)),
            filled(self.sum_rows, (n_planes * _LANES,)),
            filled(self.pseudocounts, (n_planes * _LANES,)),
            filled(self.objects, (n_planes, room.objects // _WORD, _LANES)),
            filled(self.tiles, (n_planes,)),
            filled(self.first_planes, (n_tiles + 1,), len(self.tiles)),
            filled(self.rising, (n_entries,)),
            filled(self.tables, (n_planes, _LANES)),
            self.stretch,
        )

    def rescored(self, other: Self) -> Self:
        """With the prior of `other`, whose cells are the same and need not be laid out again."""
        prior = "pseudocounts", "rising", "stretch"
        return self._replace(**{name: getattr(other, name) for name in prior})

    def empty(self, n_slots: int) -> Float[Array, "rows category_slots"]:
        return jnp.zeros((len(self.sum_rows), n_slots), jnp.float32)

    def shifted(
        self, totals: Array, members: Members, item: Array, system: Array, change: Array
    ) -> Array:
        def shift(place: Array, totals: Array) -> Array:
            row = get(self.rows, item, get(members.columns, system, place))
            seen = jnp.where(row > 0, change, 0).astype(totals.dtype)
            return add(add(totals, seen, row), seen, get(self.sum_rows, row))

        return repeat(get(members.counts, system), shift, totals)

    def counted(self, members: Members, labels: Array, n_objects: Array, n_slots: int) -> Array:
        def of_system(system: Array, totals: Array) -> Array:
            masks = _masks(get(labels, system), n_objects, n_slots)

            def of_column(place: Array, totals: Array) -> Array:
                column = get(members.columns, system, place)
                tile, lane = lax.div(column, np.int32(_LANES)), lax.rem(column, np.int32(_LANES))
                first = get(self.first_planes, tile)

                def of_row(level: Array, totals: Array) -> Array:
                    def word(number: Array, counts: Array) -> Array:
                        own = get(self.objects, first + level, number, lane)
                        return counts + lax.population_count(own & get(masks, number))

                    counts = _over_words(masks, n_objects, word, jnp.zeros(n_slots, jnp.uint32))
                    return put(totals, counts.astype(jnp.int32), (first + level) * _LANES + lane)

                return repeat(get(self.first_planes, tile + 1) - first, of_row, totals)

            return repeat(get(members.counts, system), of_column, totals)

        return repeat(members.systems.max() + 1, of_system, self.empty(n_slots))

    def visiting(self, totals: Array, *_: object) -> Array:
        return totals

    def fits(self, totals: Array, members: Members, item: Array, system: Array, own: Array) -> Fits:
        count = lax.div(get(members.counts, system) + (ABREAST - 1), np.int32(ABREAST))
        own, ones = own.astype(totals.dtype), jnp.ones(len(own))

        def weight(row: Array) -> Array:
            return (get(totals, row) - own).astype(float) + get(self.pseudocounts, row)

        def chances(start: Array) -> Array:
            def times(step: Array, product: Array) -> Array:
                places = (ABREAST * (start + step) + i for i in range(ABREAST))
                rows = [get(self.rows, item, get(members.columns, system, x)) for x in places]
                alike = math.prod(map(weight, rows))
                return product * (alike / math.prod(weight(get(self.sum_rows, x)) for x in rows))

            return repeat(jnp.minimum(self.stretch, count - start), times, ones)

        def one_stretch(number: Array, logs: Array) -> Array:
            return logs + log(chances((number + 1) * self.stretch))

        more = lax.div(count - 1, self.stretch)
        return Fits(chances(jnp.int32(0)), repeat(more, one_stretch, 0 * ones), more > 0)

    def marginals(self, sort: Array, n_objects: Array, n_slots: int) -> Array:
        masks, top = _masks(sort, n_objects, n_slots), jnp.minimum(sort.max() + 1, n_slots)

        def of_plane(plane: Array, fits: Array) -> Array:
            def of_category(slot: Array, total: Array) -> Array:
                def word(number: Array, counts: Array) -> Array:
                    both = get(self.objects, plane + 1, number) & get(masks, number, slot)
                    return counts + lax.population_count(both).astype(jnp.int32)

                entries = _over_words(masks, n_objects, word, get(self.tables, plane + 1))
                return total + look_up(self.rising, entries)

            return add(
                fits, repeat(top, of_category, jnp.zeros(_LANES)), get(self.tiles, plane + 1)
            )

        empty = jnp.zeros((len(self.first_planes) - 1, _LANES))
        return repeat(self.first_planes[-1] - 1, of_plane, empty).ravel()


def _over_words(masks: Array, n_objects: Array, step: Callable, counts: Array) -> Array:
    if len(masks) > 2:
        return repeat(lax.div(n_objects + (_WORD - 1), np.int32(_WORD)), step, counts)
    return reduce(lambda counts, word: step(word, counts), range(len(masks)), counts)


def _packed(marks: Array) -> Array:
    """The last axis as bits."""
    n_words = -(-marks.shape[-1] // _WORD)
    bits = filled(marks, (n_words * _WORD,)).reshape(*marks.shape[:-1], n_words, _WORD)
    return (bits.astype(jnp.uint32) << np.arange(_WORD, dtype=np.uint32)).sum(-1, jnp.uint32)


def _masks(sort: Array, n_objects: Array, n_slots: int) -> UInt[Array, "words category_slots"]:
    """A bit for each object in each category."""

    def mark(item: Array, masks: Array) -> Array:
        bit = np.uint32(1) << (item & (_WORD - 1)).astype(jnp.uint32)
        return add(masks, jnp.where(matches(get(sort, item), n_slots), bit, 0), item >> 5)

    return repeat(n_objects, mark, jnp.zeros((-(-len(sort) // _WORD), n_slots), jnp.uint32))

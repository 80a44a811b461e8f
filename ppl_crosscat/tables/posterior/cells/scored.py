"""Cells of any family, scored by its own `log_marginal`."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Num

from ppl_crosscat.arrays import look_up
from ppl_crosscat.language.families.base import Scorer, is_shared
from ppl_crosscat.loops import add, get, put, put_block, repeat
from ppl_crosscat.tables.posterior.cells.group import Fits, Members, Room, filled

_LANES = 8


class Totals(NamedTuple):
    sums: Num[Array, "tiles category_slots statistics lanes"]
    marginals: Float[Array, "tiles category_slots lanes"]  # of those, so that each is taken once
    scores: Float[Array, "columns category_slots"]  # of the object that is being visited


class ScoredCells(NamedTuple):
    """Features lie along the vector axis in tiles, and only categories in use are scored.

    A scorer with a parameter for each feature cannot be cut up, and gets one tile of them all.
    """

    features: Int[Array, " columns"]
    statistics: Num[Array, "tiles objects statistics lanes"]
    n_tiles: Array  # that are not padding
    scorer: Scorer

    @classmethod
    def of(
        cls, features: tuple[int, ...], statistics: Array, scorer: Scorer, room: Room | None
    ) -> Self:
        n_objects, depth, width = statistics.shape
        shared = is_shared(scorer, depth)
        lanes = width if not shared or (room is None and width < _LANES) else _LANES
        n_tiles = -(-width // lanes)
        tiles = room.features // lanes if room is not None and shared else n_tiles
        n_rows = n_objects if room is None else room.objects
        tiled = filled(statistics, (n_rows, depth, tiles * lanes))
        tiled = jnp.moveaxis(tiled.reshape(n_rows, depth, tiles, lanes), 2, 0)
        columns = filled(np.array(features, np.int32), (tiles * lanes,), -1)
        return cls(jnp.asarray(columns), tiled, jnp.int32(n_tiles), scorer)

    def rescored(self, other: Self) -> Self:
        return self._replace(scorer=other.scorer)

    def empty(self, n_slots: int) -> Totals:
        tiles, _, depth, lanes = self.statistics.shape
        sums = jnp.zeros((tiles, n_slots, depth, lanes), self.statistics.dtype)
        return Totals(sums, jnp.zeros((tiles, n_slots, lanes)), jnp.zeros((tiles * lanes, n_slots)))

    def shifted(
        self, totals: Totals, members: Members, item: Array, system: Array, change: Array
    ) -> Totals:
        slots = jnp.arange(len(change), dtype=jnp.int32)
        top = jnp.where((change != 0) & (get(members.counts, system) > 0), slots + 1, 0).max()

        def of_category(slot: Array, totals: Totals) -> Totals:
            times = get(change, slot).astype(totals.sums.dtype)

            def of_tile(tile: Array, totals: Totals) -> Totals:
                own = get(self._tiled(members.systems), tile) == system
                cell = jnp.where(own, times * get(self.statistics, tile, item), 0)
                return self._scored(
                    totals._replace(sums=add(totals.sums, cell, tile, slot)), tile, slot
                )

            return repeat(jnp.where(times != 0, self.n_tiles, 0), of_tile, totals)

        return repeat(top, of_category, totals)

    def counted(self, members: Members, labels: Array, n_objects: Array, n_slots: int) -> Totals:
        def of_tile(tile: Array, totals: Totals) -> Totals:
            systems = get(self._tiled(members.systems), tile)

            def of_system(system: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
                sort, own = get(labels, system), systems == system
                sums = self._added(carry[0], tile, sort, own, own.any() * n_objects, tile)
                return sums, jnp.maximum(carry[1], own.any() * (sort.max() + 1))

            sums, top = repeat(systems.max() + 1, of_system, (totals.sums, jnp.int32(0)))
            return repeat(
                top, lambda slot, x: self._scored(x, tile, slot), totals._replace(sums=sums)
            )

        return repeat(self.n_tiles, of_tile, self.empty(n_slots))

    def visiting(
        self, totals: Totals, members: Members, item: Array, own: Array, top: Array
    ) -> Totals:
        def of_tile(tile: Array, scores: Array) -> Array:
            systems, cell = (
                get(self._tiled(members.systems), tile),
                get(self.statistics, tile, item),
            )
            labels = jnp.where(systems >= 0, look_up(own, systems), -1)

            def of_category(slot: Array, scores: Array) -> Array:
                # The object is added to the other categories, and taken from its own.
                sign = jnp.where(labels == slot, -1, 1).astype(cell.dtype)
                changed = self.scorer.log_marginal(get(totals.sums, tile, slot) + sign * cell)
                found = sign * (changed - get(totals.marginals, tile, slot))
                return put_block(scores, found[:, None], tile * len(labels), slot)

            return repeat(jnp.where(systems.max() >= 0, top, 0), of_category, scores)

        return totals._replace(scores=repeat(self.n_tiles, of_tile, totals.scores))

    def fits(
        self, totals: Totals, members: Members, item: Array, system: Array, own: Array
    ) -> Fits:
        def plus(place: Array, fits: Array) -> Array:
            return fits + get(totals.scores, get(members.columns, system, place))

        count = get(members.counts, system)
        return Fits(jnp.ones(len(own)), repeat(count, plus, jnp.zeros(len(own))), count > 0)

    def marginals(self, sort: Array, n_objects: Array, n_slots: int) -> Array:
        tiles, _, depth, lanes = self.statistics.shape
        top = jnp.minimum(sort.max() + 1, n_slots)

        def of_tile(tile: Array, fits: Array) -> Array:
            empty = jnp.zeros((n_slots, depth, lanes), self.statistics.dtype)
            sums = self._added(empty, tile, sort, True, n_objects)

            def of_category(slot: Array, total: Array) -> Array:
                return total + self.scorer.log_marginal(get(sums, slot))

            return put(fits, repeat(top, of_category, jnp.zeros(lanes)), tile)

        return repeat(self.n_tiles, of_tile, jnp.zeros((tiles, lanes))).ravel()

    def _added(
        self, sums: Array, tile: Array, sort: Array, own: Array | bool, count: Array, *at: Array
    ) -> Array:
        """Add the `own` lanes of the first `count` objects to `sums[*at, category]`."""

        def enter(item: Array, sums: Array) -> Array:
            label = get(sort, item)
            cell = jnp.where(own & (label >= 0), get(self.statistics, tile, item), 0)
            return add(sums, cell, *at, label)

        return repeat(count, enter, sums)

    def _scored(self, totals: Totals, tile: Array, slot: Array) -> Totals:
        marginal = self.scorer.log_marginal(get(totals.sums, tile, slot))
        return totals._replace(marginals=put(totals.marginals, marginal, tile, slot))

    def _tiled(self, columns: Array) -> Array:
        return columns.reshape(len(self.statistics), -1)

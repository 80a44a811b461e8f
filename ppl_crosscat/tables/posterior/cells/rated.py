"""Ratings on one scale, whose predictive probability is a mixture of ratios of counts."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ppl_crosscat.arrays import log
from ppl_crosscat.loops import add, get, put, repeat
from ppl_crosscat.tables.posterior.cells.group import Fits, Members
from ppl_crosscat.tables.posterior.cells.scored import ScoredCells


class Totals(NamedTuple):
    counts: Float[Array, "columns values+1 category_slots"]  # the last is for missing cells
    shares: Float[Array, "columns typical_rating category_slots"]  # kept up as objects move


class RatedCells(NamedTuple):
    scored: ScoredCells  # the same cells, by the family's own formula
    ratings: Int[Array, "objects columns"]  # one past the last for a missing cell

    @classmethod
    def of(cls, scored: ScoredCells) -> Self:
        hits = jnp.moveaxis(scored.statistics, 0, 2)
        steps = np.arange(hits.shape[1], 0, -1)[:, None, None]
        ratings = hits.shape[1] - (hits * steps).sum(1).reshape(len(hits), -1)
        return cls(scored, ratings.astype(jnp.int32))

    @property
    def features(self) -> Array:
        return self.scored.features

    @property
    def _scorer(self) -> Any:
        return self.scored.scorer

    def rescored(self, other: Self) -> Self:
        return self._replace(scored=self.scored.rescored(other.scored))

    def empty(self, n_slots: int) -> Totals:
        width, n_values = len(self.features), len(self._scorer.weights)
        shares = jnp.full((width, n_values, n_slots), 1 / n_values)
        return Totals(jnp.zeros((width, n_values + 1, n_slots)), shares)

    def shifted(
        self, totals: Totals, members: Members, item: Array, system: Array, change: Array
    ) -> Totals:
        # Two loops, so that neither writes what the other reads.
        def reweigh(place: Array, shares: Array) -> Array:
            column = get(members.columns, system, place)
            terms, seen = self._terms(Totals(totals.counts, shares), item, column, change < 0)
            new = jnp.stack(terms) / sum(terms)
            return put(shares, jnp.where(seen & (change != 0), new, get(shares, column)), column)

        def count(place: Array, totals: Totals) -> Totals:
            column = get(members.columns, system, place)
            counts = add(totals.counts, change, column, get(self.ratings, item, column))
            return totals._replace(counts=counts)

        n_columns = get(members.counts, system)
        totals = totals._replace(shares=repeat(n_columns, reweigh, totals.shares))
        return repeat(n_columns, count, totals)

    def counted(self, members: Members, labels: Array, n_objects: Array, n_slots: int) -> Totals:
        empty = self.empty(n_slots)

        def of_column(column: Array, totals: Totals) -> Totals:
            system = get(members.systems, column)

            def enter(item: Array, counts: Array) -> Array:
                return add(counts, 1, get(self.ratings, item, column), get(labels, system, item))

            counts = repeat(jnp.where(system >= 0, n_objects, 0), enter, empty.counts[0])
            shares = self._scorer.shares(counts[:-1])
            return Totals(put(totals.counts, counts, column), put(totals.shares, shares, column))

        return repeat((self.features >= 0).sum(), of_column, empty)

    def visiting(self, totals: Totals, *_: object) -> Totals:
        return totals

    def fits(
        self, totals: Totals, members: Members, item: Array, system: Array, own: Array
    ) -> Fits:
        def plus(place: Array, logs: Array) -> Array:
            terms, seen = self._terms(totals, item, get(members.columns, system, place), own)
            return logs + jnp.where(own, -1, 1) * seen * log(sum(terms, jnp.zeros(())))

        count = get(members.counts, system)
        return Fits(jnp.ones(len(own)), repeat(count, plus, jnp.zeros(len(own))), count > 0)

    def marginals(self, sort: Array, n_objects: Array, n_slots: int) -> Array:
        return self.scored.marginals(sort, n_objects, n_slots)

    def _terms(
        self, totals: Totals, item: Array, column: Array, own: Array
    ) -> tuple[list[Array], Array]:
        """Each typical rating's share, times the cell's chance; and whether there is a cell.

        In the object's `own` category the shares include that chance, and it is divided out.
        """
        weights, strengths = self._scorer.weights[:, 0], self._scorer.strengths[:, 0]
        rating, terms = get(self.ratings, item, column), []
        own &= (seen := rating < len(weights))
        alike = get(totals.counts, column, rating) - own
        every = sum(get(totals.counts, column, value) for value in range(len(weights))) - own
        for typical, strength in enumerate(strengths):
            above, below = get(weights, jnp.abs(rating - typical)) + alike, strength + every
            ratio = jnp.where(own, below, above) / jnp.where(own, above, below)
            terms.append(get(totals.shares, column, typical) * ratio)
        return terms, seen

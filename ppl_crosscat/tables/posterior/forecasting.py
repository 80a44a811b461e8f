"""What one solution predicts: for each category and feature, the distribution of one more cell."""

from collections.abc import Callable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from ppl_crosscat.arrays import padded
from ppl_crosscat.language.execution import Parts
from ppl_crosscat.language.families.base import CellFamily, described, levels_of
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.builder import parts_at
from ppl_crosscat.tables.posterior.by_feature import by_feature, parts_by_system
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.scoring.plan import plans_of, usual_values

SAMPLES = 8  # of each cell, in one call
_AT_ONCE = 2**22  # numbers
_FLOOR = 1e-300  # in place of a chance of 0, whose log would spoil a matrix product


class _Block(NamedTuple):
    columns: np.ndarray
    depth: int
    usual: np.ndarray  # a value that the family allows, for each column
    listed: bool


class Forecaster:
    """What a model's forecasts share. `n_slots` must exceed any solution's number of categories.

    A feature is listed if it has a finite number of values. They are in `levels`, as
    (levels, features) filled up with NaN.
    """

    def __init__(self, model: Model, n_slots: int) -> None:
        self.model, self.n_slots, self.call = model, padded(n_slots, 8, 4), Compiler()
        self.plans, values = plans_of(model, True), model.table.values
        with self.call.running():
            pairs = zip(model.parts.families, self.plans, strict=True)
            found = [levels_of(family, len(plan.columns)) for family, plan in pairs]
        self.levels = np.full((max(1, *map(len, found)), values.shape[1]), np.nan)
        self.blocks = []
        for plan, levels in zip(self.plans, found, strict=True):
            self.levels[: len(levels), plan.columns] = levels
            usual = usual_values(values, plan.columns, len(plan.columns))
            self.blocks.append(_Block(np.array(plan.columns), plan.depth, usual, len(levels) > 0))
        self.listed = ~np.isnan(self.levels[0])

    def __call__(self, draw: Draws) -> "Forecast":
        return Forecast(self, draw)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Each cell's row in `levels`, or -1 if it is missing or not listed."""
        places = np.full(rows.shape, -1, np.int16)
        for place, level in enumerate(self.levels):
            places[rows == level] = place
        return places


class Forecast:
    """In each system, the slot after the last category stands for a new one."""

    def __init__(self, shared: Forecaster, draw: Draws) -> None:
        self.shared, self.model, self.call = shared, shared.model, shared.call
        self.systems = draw.systems.astype(int)
        self.sorts = draw.categories[: int(draw.n_systems)]
        self.sizes = np.array([np.bincount(sort, minlength=shared.n_slots) for sort in self.sorts])
        self.parts, self._free = self.model.parts, draw.free
        if self.model.by_system is not None:
            self.parts = self._parts_of(draw)
        elif self.model.learns:
            parts, _ = self.call(parts_at, draw.free, own=self.model.own)
            self.parts = jax.tree.map(np.asarray, parts)
        pairs = zip(shared.plans, self.parts.families, strict=True)
        self.families = [plan.conjugate(family) for plan, family in pairs]

    def _parts_of(self, draw: Draws) -> Parts:
        """The families are by feature, and the categories' prior has a column of parameters."""
        own, values = self.model.own, draw.values_by_system()[: len(self.sorts)]
        assert own is not None
        rows = np.resize(values, (padded(len(values), 8, 1), values.shape[1]))
        each = jax.tree.map(np.asarray, self.call(parts_by_system, draw.free, rows, own=own))
        return Parts(
            jax.tree.map(itemgetter(0), each.systems),
            jax.tree.map(lambda x: x[: len(values), None], each.categories),
            by_feature(own, each.families, self.systems, [x.columns for x in self.shared.plans]),
        )

    def new_prior(self, rng: np.random.Generator) -> Any:
        """That of a new system's sort, with any values of its own drawn from their prior."""
        if self.model.by_system is None:
            return self.parts.categories
        seed = np.uint32(rng.integers(2**32))
        return jax.tree.map(np.asarray, self.call(_new_prior, seed, self._free, own=self.model.own))

    def seats(self, sizes: np.ndarray, new: Any, system: int | None = None) -> np.ndarray:
        """One more object's chance of each slot, beside these (..., slots) sizes.

        They are those of one `system`, or else have a row for each.
        """
        prior, n_groups = self.parts.categories, (sizes > 0).sum(-1, keepdims=True)
        if system is not None and self.model.by_system is not None:
            prior = jax.tree.map(itemgetter((system, 0)), prior)
        opening = np.where(n_groups > 0, np.maximum(prior.open(n_groups), 0), 1)
        weights = np.where(
            np.arange(sizes.shape[-1]) == new, opening, prior.join(sizes) * (sizes > 0)
        )
        return weights / weights.sum(-1, keepdims=True)

    @cached_property
    def new_seats(self) -> np.ndarray:
        """(systems, slots), for a new object."""
        return self.seats(self.sizes, (self.sizes > 0).sum(1, keepdims=True))

    def homes(self, objects: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The slots of some of the table's cells: one each, or else (cells, slots) chances."""
        return self.sorts[self.systems[features], objects]

    def seat(self, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From new objects' log probabilities in (objects, systems, slots): each one's own, and
        its chances of the slots."""
        with np.errstate(divide="ignore"):
            scores = fits + np.log(self.new_seats)
        chances = softmax(scores, -1)
        return (scores.max(-1) - np.log(chances.max(-1))).sum(1), chances

    def draw_slots(self, rng: np.random.Generator, fits: np.ndarray, count: int) -> np.ndarray:
        """(count, systems), for a new object with these (systems, slots) log probabilities."""
        return choose(self.seat(fits[None])[1][0], rng.random((count, len(fits))))

    @cached_property
    def totals(self) -> list[np.ndarray]:
        """For each block, (statistics, slots, features)."""
        values, found = self.model.table.values, []
        for block, family in zip(self.shared.blocks, self.families, strict=True):
            pieces = (
                self.call(_totals, family, *cells, n_slots=self.shared.n_slots)
                for _, *cells in self._own_cells(block, slice(0, len(values)))
            )
            found.append(sum(map(np.asarray, pieces)))
        return found  # type: ignore[return-value]

    @cached_property
    def chances(self) -> np.ndarray:
        """(levels, slots, features), with 0 where there is no such level."""
        levels = self.shared.levels
        return np.exp(self.log_density(levels, listed=True)) * ~np.isnan(levels)[:, None]

    @cached_property
    def log_chances(self) -> np.ndarray:
        return np.log(np.maximum(self.chances, _FLOOR))

    def log_density(self, points: np.ndarray, listed: bool = False) -> np.ndarray:
        """(points, slots, features) for the features that are not listed, or those that are.

        It is 0 for the others, and at NaN.
        """
        found = np.zeros((len(points), self.shared.n_slots, points.shape[1]))
        for block, family, totals in self._blocks(lambda block: block.listed == listed):
            for rows, piece in _pieces(points, block, block.depth * self.shared.n_slots):
                scores = self.call(_density, family, totals, piece, block.usual, most=self._most)
                found[rows, :, block.columns] = np.asarray(scores)[: rows.stop - rows.start]
        return found

    def left_out(self, objects: slice) -> np.ndarray:
        """(objects, features): each cell's log density given the rest of its category."""
        found = np.zeros((objects.stop - objects.start, len(self.systems)))
        for block, family, totals in self._blocks(lambda _: True):
            for rows, *cells in self._own_cells(block, objects):
                scores = self.call(_left_out, family, totals, *cells, most=self._most)
                found[rows, block.columns] = np.asarray(scores)[: rows.stop - rows.start]
        return found

    def samples(self, rng: np.random.Generator) -> np.ndarray:
        """(SAMPLES, slots, features): independent cells of the features that are not listed."""
        found = np.zeros((SAMPLES, self.shared.n_slots, len(self.systems)))
        for block, family, totals in self._blocks(lambda block: not block.listed):
            seed = np.uint32(rng.integers(2**32))
            found[..., block.columns] = self.call(_samples, seed, family, totals)
        return found

    @property
    def _most(self) -> int:
        return padded(len(self.model.table.objects) + 1, 64, 1)

    def _blocks(self, wanted: Callable[[_Block], bool]) -> Iterator[tuple]:
        blocks = zip(self.shared.blocks, self.families, self.totals, strict=True)
        return (each for each in blocks if wanted(each[0]))

    def _own_cells(self, block: _Block, objects: slice) -> Iterator[tuple]:
        """Pieces of the table: their rows, cells, `usual` values and categories."""
        for rows, piece in _pieces(self.model.table.values[objects], block, block.depth):
            labels = np.zeros(piece.shape, np.int16)
            own = self.sorts[:, objects][:, rows][self.systems[block.columns]]
            labels[: rows.stop - rows.start] = own.T
            yield rows, piece, block.usual, labels


def choose(chances: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """An index along the last axis for each uniform."""
    below = chances.cumsum(-1)
    return (below <= uniforms[..., None] * below[..., -1:]).sum(-1)


def _pieces(values: np.ndarray, block: _Block, cost: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows of one size, so that one shape is compiled."""
    size = min(padded(len(values), 2, 4), max(1, _AT_ONCE // (cost * len(block.columns))))
    for start in range(0, len(values), size):
        piece = np.full((size, len(block.columns)), np.nan)
        some = values[start : start + size, block.columns]
        piece[: len(some)] = some
        yield slice(start, start + len(some)), piece


def _new_prior(seed: Array, free: Array, own: OwnSites) -> Any:
    return own.draw(jax.random.key(seed), free=free)[2].outcome.parts.categories


def _described(family: CellFamily, cells: Array, usual: Array) -> tuple[Array, Array]:
    statistics, constants = described(family, cells, usual)
    return statistics.astype(float), jnp.zeros_like(cells) if constants is None else constants


def _totals(family: CellFamily, cells: Array, usual: Array, labels: Array, n_slots: int) -> Array:
    statistics, width = _described(family, cells, usual)[0], cells.shape[1]
    totals = jnp.zeros((n_slots, width, len(statistics)))
    totals = totals.at[labels, jnp.arange(width)].add(jnp.moveaxis(statistics, 0, -1))
    return jnp.moveaxis(totals, -1, 0)


def _density(family: CellFamily, totals: Array, cells: Array, usual: Array, most: int) -> Array:
    statistics, constants = _described(family, cells, usual)
    both = jnp.broadcast_arrays(totals[:, None], statistics[:, :, None])
    return family.scorer(most).log_predictive(*both) + constants[:, None]


def _left_out(
    family: CellFamily, totals: Array, cells: Array, usual: Array, labels: Array, most: int
) -> Array:
    statistics, constants = _described(family, cells, usual)
    others = totals[:, labels, jnp.arange(cells.shape[1])] - statistics
    return family.scorer(most).log_predictive(others, statistics) + constants


def _samples(seed: Array, family: CellFamily, totals: Array) -> Array:
    parameters_key, cells_key = jax.random.split(jax.random.key(seed))
    parameters = family.draw_posterior(parameters_key, jnp.tile(totals, (1, SAMPLES, 1)))
    return family.likelihood(**parameters).sample(cells_key).reshape(SAMPLES, *totals.shape[1:])

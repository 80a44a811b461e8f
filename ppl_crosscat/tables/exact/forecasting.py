"""What the whole posterior of a small table predicts, with no draws.

A prediction depends on a solution only through the category that an object is in. So every set
of objects becomes a slot of one forecast, and enumeration gives the slots their weights.
"""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.special import logsumexp, softmax

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.families.base import CellFamily, described
from ppl_crosscat.language.model import Model
from ppl_crosscat.tables.exact.enumeration import Enumeration, Exact, pick_by
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.forecasting import Forecast, Forecaster
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.set_partitions import SubsetSums, all_subsets


class ExactForecast(Forecast):
    """Slot 0 is the empty set, and so a new category. Its "systems" are single features or, if
    they cannot part, all of them together.
    """

    def __init__(self, model: Model, exact: Exact, max_systems: int | None = None) -> None:
        self.exact, self.max_systems = exact, max_systems
        sorts, n_objects = exact.sorts, exact.sorts.shape[1]
        in_slot = sorts[:, None] == np.arange(sorts.max() + 2)[:, None]
        if len(sorts) == 1:  # then there may be thousands of objects
            members, self.which = np.arange(2).repeat(n_objects).reshape(2, -1), np.array([[1, 0]])
        else:
            members, self.which = all_subsets(n_objects), in_slot @ (1 << np.arange(n_objects))
        self.shared = shared = Forecaster(model, len(members))
        self.members = np.pad(members, ((0, shared.n_slots - len(members)), (0, 0)))
        self.model, self.call, self.parts = model, shared.call, model.parts
        pairs = zip(shared.plans, model.parts.families, strict=True)
        self.families = [plan.conjugate(family) for plan, family in pairs]
        n_units = len(exact.sort_probability_by_feature)
        self.systems = np.arange(model.table.shape[1]) % n_units
        sizes = in_slot.sum(-1)
        # (sorts, places): like `which`, a new object's chance of each category of each sort.
        self.sort_seats = self.seats(sizes, (sizes > 0).sum(1, keepdims=True))

    @cached_property
    def enumeration(self) -> Enumeration:
        return Enumeration(Posterior(self.model), self.max_systems)

    @cached_property
    def totals(self) -> list[np.ndarray]:
        values = self.model.table.values
        return [
            np.asarray(self.call(_totals, family, values[:, x.columns], x.usual, self.members))
            for x, family in zip(self.shared.blocks, self.families, strict=True)
        ]

    def by_slot(self, weights: np.ndarray) -> Any:
        """A sparse (sorts, slots), from a weight for each entry of `which`."""
        rows = np.indices(self.which.shape)[0].ravel()
        shape = len(self.which), self.shared.n_slots
        return sparse.csr_array((weights.ravel(), (rows, self.which.ravel())), shape)

    @cached_property
    def categories(self) -> np.ndarray:
        """(systems, slots): the probability that each set of objects is a category."""
        return self.exact.sort_probability_by_feature @ self.by_slot(1.0 * (self.which > 0))

    def homes(self, objects: np.ndarray, features: np.ndarray) -> np.ndarray:
        return self.categories[self.systems[features]] * self.members.T[objects]

    @cached_property
    def _log_seats(self) -> np.ndarray:
        """(subsets, slots): a new object's chance of each slot, in a system of those features."""
        with np.errstate(divide="ignore"):
            return np.log(self.enumeration.mean_over_sorts(self.by_slot(self.sort_seats)))

    def seating_work(self) -> float:
        """For each new object."""
        n = int(self.systems.max()) + 1
        return 2.0**n * (1000 + n * 1.5**n + self.shared.n_slots)

    def seat(self, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole, scores, chances = self.enumeration, np.empty(len(fits)), np.empty_like(fits)
        before = whole.system_probabilities(whole.sums)[0]
        for row, own in enumerate(fits):
            slots, sums = self._given(own)
            after, is_system = whole.system_probabilities(sums)
            scores[row] = after - before
            chances[row] = (whole.subsets.T * is_system.sum(0)) @ softmax(slots, axis=1)
        return scores, chances

    def draw_slots(self, rng: np.random.Generator, fits: np.ndarray, count: int) -> np.ndarray:
        whole, (slots, sums) = self.enumeration, self._given(fits)

        def pick(scores: np.ndarray) -> int:
            return int(pick_by(rng, scores, 1)[0])

        drawn = np.empty((count, len(fits)), int)
        for own in drawn:
            for subset in sums.choose(pick(whole.count_prior + sums.totals[:, -1]), pick):
                own[whole.subsets[subset] == 1] = pick(slots[subset])
        return drawn

    def _given(self, fits: np.ndarray) -> tuple[np.ndarray, SubsetSums]:
        """With one more object: the (subsets, slots) log weights, and the sums over systems."""
        whole = self.enumeration
        slots = self._log_seats + whole.subsets @ fits
        weights = whole.sums.weights + logsumexp(slots, axis=1)
        return slots, SubsetSums(weights, len(whole.count_prior) - 1, np.logaddexp)


def exact_cell_scores(model: Model, exact: Exact, table: Table) -> np.ndarray:
    """(objects, features): log p(a cell of `table` | the model's other cells); 0 if missing."""
    scores = np.zeros(table.shape)
    if len(exact.sorts) == 1:
        lumped = Draws(np.zeros((1, table.shape[1]), int), exact.sorts[None], np.zeros(1))
        scores[table.observed] = cell_log_probabilities(
            Posterior(model), lumped, table, table.observed
        )[0]
        return scores
    forecast, features = ExactForecast(model, exact), np.arange(table.shape[1])
    for row, cells in enumerate(table.values[:, None]):
        fits = forecast.log_density(cells, listed=True) + forecast.log_density(cells)
        others = np.arange(forecast.shared.n_slots) & ~(1 << row)
        homes = forecast.homes(np.full_like(features, row), features).T
        # The mean over the posterior is harmonic for a cell that the posterior has seen.
        sign = np.where(model.table.observed[row], -1, 1)
        scores[row] = sign * logsumexp(sign * fits[0, others], axis=0, b=homes)
    return scores


def _totals(family: CellFamily, cells: Array, usual: Array, members: Array) -> Array:
    statistics = described(family, cells, usual)[0].astype(float)
    return jnp.einsum("snf,kn->skf", statistics, members.astype(float))

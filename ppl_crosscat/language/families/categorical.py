"""Cells that take one of several unordered values."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from ppl_crosscat.arrays import sums_before
from ppl_crosscat.data.columns import MAX_LEVELS, is_whole
from ppl_crosscat.errors import ProgramError, whole_number
from ppl_crosscat.language.families.base import CellFamily, Scorer
from ppl_crosscat.language.families.beta import log_rising, require_pseudocount
from ppl_crosscat.language.families.tables import at_count, counted

NEVER = 1e-12  # for the places that a feature with fewer values leaves unused


class DirichletCategorical(CellFamily):
    """Cells with probabilities from Dirichlet(delta, ..., delta).

    `values` is their number, for cells coded from 0; or a list of whole numbers for each feature.
    """

    static: ClassVar[tuple[str, ...]] = ("n_values",)

    def __init__(self, values: int | Sequence[Sequence[float]], delta: Any) -> None:
        self.levels: Any = None  # (features, n_values), each row filled up with its last
        self.sizes: Any = None
        if isinstance(values, Sequence) and not isinstance(values, str):
            if not (values and all(map(_are_levels, values))):
                raise ProgramError(
                    "values in DirichletCategorical must be a number, or a list of distinct whole "
                    "numbers for each feature."
                )
            self.sizes = np.array(list(map(len, values)), float)
            most = max(2, *map(len, values))
            self.levels = np.array([np.pad(x, (0, most - len(x)), "edge") for x in values], float)
            values = most
        self.n_values = whole_number("values in DirichletCategorical", values, 2, MAX_LEVELS)
        self.delta = delta
        self.validate()

    def validate(self) -> None:
        require_pseudocount(self, "delta")

    def prior(self) -> dict[str, dist.Distribution]:
        return {"probabilities": dist.Dirichlet(self._deltas())}

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        if self.levels is None:
            return dist.Categorical(parameters["probabilities"])
        own = jnp.where(self._used(), parameters["probabilities"], 0)
        return _OfLevels(own / own.sum(-1, keepdims=True), jnp.asarray(self.levels))

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        counts = jnp.moveaxis(totals.astype(float), 0, -1)
        return {"probabilities": dist.Dirichlet(self._deltas() + counts)}

    def statistics(self, values: Array) -> Array:
        levels = jnp.arange(self.n_values) if self.levels is None else self.levels
        hits = (values[..., None] == levels) & self._used()
        return jnp.moveaxis(hits, -1, 0).astype(jnp.float32)

    def log_marginal(self, totals: Array) -> Array:
        return log_rising(self.delta, totals).sum(0) - log_rising(self._strength(), totals.sum(0))

    def likely_slopes(self, totals: Array) -> Array:
        chances = (self.delta + totals) / (self._strength() + totals.sum(0))
        return jnp.log(chances.astype(jnp.float32))

    def scorer(self, n_objects: int) -> Scorer:
        logs = [jnp.log(counted(base, n_objects)) for base in (self.delta, self._strength())]
        both = jnp.broadcast_arrays(self._strength(), *[self.delta] * self.n_values)
        return CategoryTables(
            jnp.stack(both).reshape(len(both), -1), logs[0], logs[1], *map(sums_before, logs)
        )

    def _deltas(self) -> Array:
        return jnp.where(self._used(), self.delta[..., None] * jnp.ones(self.n_values), NEVER)

    def _strength(self) -> Array:
        return self.delta * (self.n_values if self.sizes is None else self.sizes)

    def _used(self) -> Any:
        return True if self.sizes is None else jnp.arange(self.n_values) < self.sizes[:, None]


def _are_levels(values: Any) -> bool:
    array = np.asarray(values)
    listed = array.ndim == 1 and array.size and array.dtype.kind in "iuf"
    return bool(listed and is_whole(array) and len(np.unique(array)) == len(array))


class CategoryTables(NamedTuple):
    pseudocounts: Array  # of any value, and of each; with these, kernels simply count
    log_one: Array  # log(delta + n)
    log_all: Array  # log(the sum of the deltas + n)
    rising_one: Array  # their sums below n
    rising_all: Array

    def log_marginal(self, totals: Array) -> Array:
        return at_count(self.rising_one, totals).sum(0) - at_count(self.rising_all, totals.sum(0))

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        alike = (jnp.moveaxis(totals, 0, -1) * jnp.moveaxis(cell, 0, -1)).sum(-1)
        return (at_count(self.log_one, alike) - at_count(self.log_all, totals.sum(0))) * cell.sum(0)


class _Among(constraints.Constraint):
    is_discrete = True

    def __init__(self, levels: Array) -> None:
        self.levels = levels

    def __call__(self, value: Array) -> Array:
        return (jnp.asarray(value)[..., None] == self.levels).any(-1)

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.broadcast_to(self.levels[..., 0], jnp.shape(prototype))

    def tree_flatten(self) -> tuple:
        return (self.levels,), (("levels",), {})


class _OfLevels(dist.Distribution):
    """A categorical distribution whose outcomes are `levels`, and not their places."""

    pytree_data_fields = ("probs", "levels")

    def __init__(self, probs: Array, levels: Array) -> None:
        self.probs, self.levels = probs, levels
        super().__init__(probs.shape[:-1], validate_args=False)

    @property
    def support(self) -> _Among:
        return _Among(self.levels)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return _pick(self.levels, dist.Categorical(self.probs).sample(key, sample_shape)).astype(
            int
        )

    def log_prob(self, value: Array) -> Array:
        hits = jnp.asarray(value)[..., None] == self.levels
        return jnp.where(hits.any(-1), jnp.log(_pick(self.probs, hits.argmax(-1))), -jnp.inf)


def _pick(options: Array, places: Array) -> Array:
    """The entry of the last axis of `options` at each place, with broadcasting."""
    n_axes = max(options.ndim, places.ndim + 1)
    options, places = (jnp.array(x, ndmin=n_axes) for x in (options, places[..., None]))
    return jnp.take_along_axis(options, places, -1)[..., 0]

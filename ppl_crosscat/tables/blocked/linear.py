"""Cell families as linear functions of their statistics, so that scoring is a matrix product."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.parts import Part

_FLOOR = -1e6  # in place of the log of 0, which a product with a count of 0 would make NaN


class Linear(Part):
    """Given a category's parameters, a cell's log likelihood is linear in its statistics.

    The slopes are solved for from the family's own `likelihood`, at a few cells, the `probes`,
    whose statistics span those of the feature. Totals are (statistics, categories, features).
    """

    static = ("counted",)

    def __init__(self, family: CellFamily, probes: Array, inverse: Array, counted: bool) -> None:
        self.family, self.probes, self.inverse = family, probes, inverse
        self.counted = counted  # whether each cell adds 1 to one statistic

    def draw_slopes(self, key: Array, totals: Array) -> Array:
        cells = self.family.likelihood(**self.family.draw_posterior(key, totals))
        probes, constants = self.probes[:, None], self.family.log_constant(self.probes)
        whole = cells.support.is_discrete
        scores = cells.log_prob(probes.astype(int) if whole else probes)
        if constants is not None:
            scores -= (jnp.zeros_like(self.probes) + constants)[:, None]
        return jnp.einsum(
            "fsp,pkf->skf", self.inverse, jnp.where(jnp.isneginf(scores), _FLOOR, scores)
        )

    def alone(self, cells: Array, mask: Array) -> Array:
        """The log probability of each row of (objects, statistics, features) by itself."""
        if not self.counted:
            return self.family.log_marginal(cells.swapaxes(0, 1).astype(float)) @ mask
        depth, width = self.probes.shape
        units = jnp.broadcast_to(np.eye(depth)[..., None], (depth, depth, width))
        slopes = (self.family.log_marginal(units) * mask).astype(cells.dtype)
        return jnp.matmul(cells.reshape(len(cells), -1), slopes.ravel(), precision="highest")


class Columns(NamedTuple):
    """The blocks side by side. A row of statistics has each block's, flattened, in turn.

    A `mask` picks features, and like a row of `fits` it has each block's in turn.
    """

    blocks: tuple[Linear, ...]

    def with_families(self, families: list[CellFamily]) -> "Columns":
        pairs = zip(families, self.blocks, strict=True)
        return Columns(tuple(Linear(new, b.probes, b.inverse, b.counted) for new, b in pairs))

    def fits(self, totals: Array) -> Array:
        """(categories, features): log marginal likelihoods of (categories, columns)."""
        parts = zip(self.blocks, self._split(totals), strict=True)
        return jnp.hstack([block.family.log_marginal(x.swapaxes(0, 1)) for block, x in parts])

    def draw_slopes(self, key: Array, totals: Array, mask: Array) -> Array:
        """(columns, categories), for parameters drawn from each category's posterior."""
        keys = jax.random.split(key, len(self.blocks))
        parts = zip(self.blocks, keys, self._split(totals), strict=True)
        return self._join([block.draw_slopes(k, x.swapaxes(0, 1)) for block, k, x in parts], mask)

    def likely_slopes(self, totals: Array, mask: Array) -> Array:
        parts = zip(self.blocks, self._split(totals), strict=True)
        slopes = [block.family.likely_slopes(x.swapaxes(0, 1)) for block, x in parts]
        return self._join([jnp.nan_to_num(x, neginf=_FLOOR, posinf=0) for x in slopes], mask)

    def alone(self, rows: Array, mask: Array) -> Array:
        parts = zip(self.blocks, self._split(rows), self._masks(mask), strict=True)
        return jnp.asarray(sum(block.alone(x, own) for block, x, own in parts))

    def _split(self, rows: Array) -> list[Array]:
        ends = np.cumsum([block.probes.size for block in self.blocks])
        parts = zip(self.blocks, jnp.split(rows, ends[:-1], axis=1), strict=True)
        return [x.reshape(len(rows), *block.probes.shape) for block, x in parts]

    def _masks(self, mask: Array) -> list[Array]:
        return jnp.split(mask, np.cumsum([block.probes.shape[1] for block in self.blocks])[:-1])

    def _join(self, slopes: list[Array], mask: Array) -> Array:
        kept = [jnp.where(own, x, 0) for x, own in zip(slopes, self._masks(mask), strict=True)]
        return jnp.vstack([x.swapaxes(1, 2).reshape(-1, x.shape[1]) for x in kept])

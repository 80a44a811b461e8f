"""Several cell families in one table, presented to the moves as one."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.language.families.base import Scorer
from ppl_crosscat.language.parts import Part

Columns = tuple[tuple[int, ...], ...]


def in_table_order(blocks: Sequence[Array], columns: Columns) -> Array:
    """Join arrays whose last axes run over the blocks' features."""
    return jnp.concatenate(blocks, axis=-1)[..., np.argsort(np.concatenate(columns))]


class Mixture(Part):
    """Each family's statistics are padded with zeros to the most that any has."""

    static = ("columns", "depths")

    def __init__(self, members: tuple, columns: Columns, depths: tuple[int, ...]) -> None:
        self.members, self.columns, self.depths = members, columns, depths

    def statistics(self, values: Array) -> Array:
        blocks = [
            jnp.pad(family.statistics(values[:, own]), ((0, max(self.depths) - n), (0, 0), (0, 0)))
            for family, own, n in self._blocks()
        ]
        return in_table_order(blocks, self.columns)

    def log_constant(self, values: Array) -> Any:
        terms = [(family.log_constant(values[:, own]), own) for family, own, _ in self._blocks()]
        blocks = [jnp.zeros_like(values[:, own]) + (0 if x is None else x) for x, own in terms]
        return in_table_order(blocks, self.columns)

    def scorer(self, n_objects: int) -> Scorer:
        scorers = tuple(family.scorer(n_objects) for family in self.members)
        return Mixture(scorers, self.columns, self.depths)

    def log_marginal(self, totals: Array) -> Array:
        blocks = [scorer.log_marginal(totals[:n, ..., own]) for scorer, own, n in self._blocks()]
        return in_table_order(blocks, self.columns)

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        blocks = [
            scorer.log_predictive(totals[:n, ..., own], cell[:n, ..., own])
            for scorer, own, n in self._blocks()
        ]
        return in_table_order(blocks, self.columns)

    def _blocks(self) -> zip:
        return zip(self.members, map(np.array, self.columns), self.depths, strict=True)

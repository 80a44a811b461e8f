"""Find what a program takes from its data, by running it again on other data."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.execution import Execution, Parts
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import OwnSites


class Changes(NamedTuple):
    """What came out differently."""

    features: tuple[str, ...]  # those with another family
    sites: tuple[str, ...]  # the partitions and own sites with another distribution


def priors_from_cells(model: Model) -> tuple[str, ...]:
    """The features whose prior would differ if the cells did."""
    changes = changes_with(model, model.table.features, ())
    data = () if model.own is None else model.own.data_sites
    return model.table.features if set(changes.sites) - set(data) else changes.features


def changes_with(model: Model, features: Collection[str], sites: Collection[str]) -> Changes:
    """Give the program other cells for these features, and other data from these sites."""
    if model.own is None:  # then all that it takes from the cells was read already
        before = _numbers(model, model.blocks, model.parts, {})
    else:
        before = _describe(model, model.table, ())
    try:
        after = _describe(model, with_other_cells(model.table, features), sites)
    except InputError:  # it cannot even run without those values
        return Changes(model.table.features, tuple(before[1]))
    return Changes(
        *(
            tuple(name for name in old if not _alike(old[name], new.get(name)))
            for old, new in zip(before, after, strict=True)
        )
    )


def with_other_cells(table: Table, features: Collection[str]) -> Table:
    """In each of those features, the highest value becomes the next highest."""
    values = table.values.copy()
    for cells, name in zip(values.T, table.features, strict=True):
        seen = np.unique(cells[~np.isnan(cells)])
        if name in features and len(seen):
            cells[cells == seen[-1]] = seen[-2] if len(seen) > 1 else np.nan
    return table.with_priors_from(values, levels=True)


def _describe(model: Model, table: Table, altered: Collection[str]) -> tuple[dict, dict]:
    """The numbers that set each feature's family, and those of each other distribution."""
    assert model.source is not None
    program, arguments = model.source
    own = replace(model.own or OwnSites(program, table, arguments), table=table)
    runs: list[Execution] = []
    # Off the median, where a slope of 0 could hide a change.
    free = np.zeros(0) if model.quartiles is None else model.quartiles[2]
    labels = np.arange(table.shape[1]) // 2 % 2, np.tile(np.arange(table.shape[0]) // 2 % 2, (2, 1))

    def run() -> Any:
        runs.append(own.execute(free, labels if own.weighing else None, altered))
        return runs[-1].outcome[:2]

    with computing():
        jax.eval_shape(run)
        parts, terms, _ = runs[0].outcome
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((parts, terms))):
            parts, terms = jax.tree.map(np.asarray, jax.jit(run)())
    return _numbers(model, runs[0].observations, parts, terms)


def _numbers(model: Model, blocks: Sequence[Any], parts: Parts, terms: dict) -> tuple[dict, dict]:
    families = {}
    for block, family in zip(blocks, parts.families, strict=True):
        leaves, n = jax.tree.leaves(family), len(block.columns)
        for place, column in enumerate(block.columns):
            numbers = [x[place] if np.shape(x)[:1] == (n,) else x for x in leaves]
            families[model.table.features[column]] = numbers
    priors = {model.systems.site: parts.systems, model.categories.site: parts.categories}
    return families, {name: jax.tree.leaves(x) for name, x in (priors | terms).items()}


def _alike(first: list, second: list | None) -> bool:
    if second is None or list(map(np.shape, first)) != list(map(np.shape, second)):
        return False
    return all(np.allclose(*pair, 1e-12, 0, True) for pair in zip(first, second, strict=True))

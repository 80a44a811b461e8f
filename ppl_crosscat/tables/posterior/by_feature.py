"""What the values of a solution's systems give each feature."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from ppl_crosscat.language.execution import Parts
from ppl_crosscat.language.own_sites import OwnSites


def parts_by_system(free: Any, values: Array, own: OwnSites) -> Parts:
    """With a first axis for the rows of `values`."""
    return jax.vmap(lambda row: own.evaluate(free, None, row).parts)(values)


def by_feature(
    own: OwnSites, families: tuple, systems: Any, columns: Sequence[tuple[int, ...]]
) -> tuple:
    """From each system's families, those in which each feature has its own system's parameters."""
    assert own.by_system is not None
    varying, found = own.by_system.parameters, list[Any]()
    for family, features in zip(families, columns, strict=True):
        rows = systems[np.array(features)]
        for leaf in jax.tree.leaves(family):
            if len(found) not in varying:
                found.append(leaf[0])
            else:
                found.append(
                    leaf[rows, np.arange(len(rows))] if varying[len(found)] else leaf[rows]
                )
    return jax.tree.unflatten(jax.tree.structure(families), found)

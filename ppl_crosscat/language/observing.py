"""The statement that generates the cells. It expands to ordinary NumPyro sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.data.columns import KINDS, Kind
from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.families.beta import NoisyAnd
from ppl_crosscat.language.families.by_type import ByType
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.priors import IndianBuffet
from ppl_crosscat.language.statements import (
    announce,
    at_site,
    calling_family,
    owned_sites,
    require_type,
)


@dataclass(frozen=True, eq=False)
class Observation:
    name: str
    table: Table
    family: CellFamily
    systems: Partition
    categories: Partition
    columns: tuple[int, ...]
    discrete: bool


class GivenTypes(tuple[Kind, ...]):
    """Those for which a program has chosen a family, whether or not the table has them."""


def observe(
    name: str,
    table: Table,
    family: CellFamily | ByType,
    systems: Partition,
    categories: Partition,
    features: Sequence[str] | None = None,
) -> Array:
    """Generate each cell from its object's category in its feature's system.

    Makes a site `{name}_{parameter}` for each parameter of `family`, and `{name}` for the
    cells. Missing cells are latent, as with NumPyro's `obs_mask`. To mix families, call it once
    for each, with its `features`. `ByType` does that, and names the sites of cells that are not
    binary `{name}_{type}`.
    """
    require_type(name, "its table", table, Table, "the result of read_table()")
    if isinstance(family, ByType):
        if features is not None:
            raise ProgramError(f"Site {name!r}: ByType observes every feature, so name none.")
        announce(GivenTypes(kind for kind in KINDS if getattr(family, kind)))
        blocks, order = [], []
        for kind, (each, names) in family.families(table).items():
            site = name if kind == "binary" else f"{name}_{kind}"
            blocks.append(observe(site, table, each, systems, categories, names))
            order += _columns(site, table, names).tolist()
        return (
            blocks[0] if len(blocks) == 1 else jnp.concatenate(blocks, -1)[..., np.argsort(order)]
        )
    require_type(name, "its cell family", family, CellFamily, "such as BetaBernoulli(0.25)")
    require_type(name, "systems", systems, Partition, "the result of partition()")
    require_type(name, "categories", categories, Partition, "the result of partition()")
    if systems.items != table.features or systems.within is not None:
        raise ProgramError(f"Site {name!r}: {systems.name!r} must partition table.features.")
    if categories.items != table.objects or categories.within is not systems:
        raise ProgramError(
            f"Site {name!r}: {categories.name!r} must partition table.objects, "
            f"with within= the partition {systems.name!r}."
        )
    columns = _columns(name, table, features)
    if (np.diff(columns) < 0).any() and any(map(np.ndim, jax.tree.leaves(family))):
        raise ProgramError(
            f"Site {name!r}: with arguments for each feature, list features in the table's order."
        )
    with owned_sites():
        expand = _gated if isinstance(systems.prior, IndianBuffet) else _own_parameters
        parameters = expand(name, family, systems, categories, columns)
        with calling_family(name, family):
            likelihood = family.likelihood(**parameters)
        if likelihood.shape() != (len(table.objects), len(columns)):
            raise ProgramError(
                f"Site {name!r}: {type(family).__name__}.likelihood must give one number a cell, "
                f"shape {(len(table.objects), len(columns))}, but gives {likelihood.shape()}."
            )
        cells = numpyro.sample(name, likelihood, **_evidence(table.values[:, columns], likelihood))
    own, discrete = tuple(columns.tolist()), likelihood.support.is_discrete
    announce(Observation(name, table, family, systems, categories, own, discrete))
    return cells


def _columns(name: str, table: Table, features: Sequence[str] | None) -> np.ndarray:
    if features is None or tuple(features) == table.features:
        return np.arange(len(table.features))
    if isinstance(features, str) or not len(features):
        raise ProgramError(f"Site {name!r}: features must be a list of at least one name.")
    with at_site(name):
        return np.array([position(feature, table.features, "feature") for feature in features])


def _own_parameters(
    name: str, family: CellFamily, systems: Partition, categories: Partition, columns: np.ndarray
) -> dict[str, Array]:
    """A feature belongs to one system, so it needs parameters only for that one's categories."""
    own = jnp.asarray(categories.assignments)[jnp.asarray(systems.assignments)[columns]].T
    with calling_family(name, family):
        priors = family.prior()
    if not isinstance(priors, dict):
        raise ProgramError(
            f"Site {name!r}: prior() must return a dict from names to distributions."
        )
    parameters = {}
    for parameter, prior in priors.items():
        if prior.batch_shape not in ((), (1,), (len(columns),)):
            raise ProgramError(
                f"Site {name!r}: the parameters of {type(family).__name__} have shape "
                f"{prior.batch_shape}; give one value, or {len(columns)} for one per feature."
            )
        shape = (categories.n_sticks, len(columns))
        values = numpyro.sample(f"{name}_{parameter}", prior.expand(shape))
        parameters[parameter] = jnp.asarray(values)[own, jnp.arange(len(columns))]
    return parameters


def _gated(
    name: str, family: CellFamily, systems: Partition, categories: Partition, columns: np.ndarray
) -> dict[str, Array]:
    if type(family) is not NoisyAnd:
        raise ProgramError(
            f"Site {name!r}: features can be in several systems of {systems.name!r}, so the cells "
            f"need NoisyAnd(delta) and not {type(family).__name__}."
        )
    prior = family.prior()["rate"]
    shape = systems.n_sticks, categories.n_sticks, len(columns)
    rates = jnp.asarray(numpyro.sample(f"{name}_rate", prior.expand(shape)))
    base = numpyro.sample(f"{name}_base_rate", prior.expand(shape[2:]))
    members = jnp.asarray(systems.assignments)[:, None, columns] == 1
    gates = jnp.take_along_axis(rates, jnp.asarray(categories.assignments)[..., None], 1)
    return {"rate": jnp.where(members.any(0), jnp.where(members, gates, 1).prod(0), base)}


def _evidence(values: np.ndarray, likelihood: dist.Distribution) -> dict[str, Any]:
    observed = ~np.isnan(values)
    if not observed.any():
        return {}
    values = np.where(observed, values, values[observed][0])
    whole = likelihood.support.is_discrete and not (values % 1).any()
    return {
        "obs": values.astype(int) if whole else values,
        "obs_mask": None if observed.all() else observed,
    }

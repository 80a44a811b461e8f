"""The two statements of a hypothesis. Each expands to ordinary NumPyro sites."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import ProgramError, TruncationWarning, whole_number
from ppl_crosscat.language.families import CellFamily
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.language.statements import announce, owned_sites

TRUNCATION_TOLERANCE = 1e-6
_STICKS_WHEN_UNKNOWN = 32


@dataclass(frozen=True, eq=False)
class Partition:
    """What `partition` returns. Pass it on to `observe`, or as another partition's `within`."""

    name: str
    items: tuple[str, ...]
    prior: PartitionPrior
    within: "Partition | None"
    n_sticks: int
    assignments: Array  # (items,), or (within.n_sticks, items)

    @property
    def n_draws(self) -> int:
        return _n_draws(self.items, self.within)


@dataclass(frozen=True, eq=False)
class Observation:
    name: str
    table: Table
    family: CellFamily
    systems: Partition
    categories: Partition


def partition(
    name: str,
    items: Sequence[str],
    prior: PartitionPrior,
    within: Partition | None = None,
    sticks: int | None = None,
) -> Partition:
    """Divide `items` into groups by stick-breaking; once per group of `within`, if given.

    Makes the sites `{name}_sticks` and `{name}`. The number of `sticks` matters only to
    NumPyro's own tools, and by default keeps the truncation error within 1e-6.
    """
    _require(name, "its prior", prior, PartitionPrior, "such as DirichletProcess(0.5)")
    if within is not None:
        _require(name, "within", within, Partition, "the result of an earlier partition()")
    if sticks is None:
        sticks = _choose_sticks(name, prior, _n_draws(items, within))
    n_sticks = min(whole_number("sticks", sticks, 1), prior.max_groups or sticks)
    copies = () if within is None else (within.n_sticks,)
    with owned_sites():
        if n_sticks == 1:
            assignments = numpyro.deterministic(name, jnp.zeros((*copies, len(items)), int))
        else:
            breaks = dist.Beta(*prior.sticks(jnp.arange(n_sticks - 1)))
            shares = numpyro.sample(f"{name}_sticks", breaks.expand((*copies, n_sticks - 1)))
            groups = dist.Categorical(logits=log_stick_lengths(shares)[..., None, :])
            assignments = numpyro.sample(name, groups.expand((*copies, len(items))))
    return announce(Partition(name, tuple(items), prior, within, n_sticks, assignments))


def observe(
    name: str, table: Table, family: CellFamily, systems: Partition, categories: Partition
) -> Array:
    """Generate each cell from its object's category in its feature's system.

    Makes a site `{name}_{parameter}` for each parameter of `family`, and `{name}` for the
    cells. Missing cells are latent, as with NumPyro's `obs_mask`.
    """
    _require(name, "its table", table, Table, "the result of read_table()")
    _require(name, "its cell family", family, CellFamily, "such as BetaBernoulli(0.25)")
    _require(name, "systems", systems, Partition, "the result of partition()")
    _require(name, "categories", categories, Partition, "the result of partition()")
    if systems.items != table.features or systems.within is not None:
        raise ProgramError(f"Site {name!r}: {systems.name!r} must partition table.features.")
    if categories.items != table.objects or categories.within is not systems:
        raise ProgramError(
            f"Site {name!r}: {categories.name!r} must partition table.objects, "
            f"with within= the partition {systems.name!r}."
        )
    n_features = len(table.features)
    own = jnp.asarray(categories.assignments)[systems.assignments].T
    with owned_sites():
        # A feature belongs to one system, so it needs parameters only for that one's categories.
        parameters = {}
        for parameter, prior in family.prior().items():
            if prior.batch_shape not in ((), (1,), (n_features,)):
                raise ProgramError(
                    f"Site {name!r}: the parameters of {type(family).__name__} have shape "
                    f"{prior.batch_shape}; give one value, or {n_features} for one per feature."
                )
            shape = (categories.n_sticks, n_features)
            values = numpyro.sample(f"{name}_{parameter}", prior.expand(shape))
            parameters[parameter] = jnp.asarray(values)[own, jnp.arange(n_features)]
        cells = numpyro.sample(name, family.likelihood(**parameters), **_evidence(table))
    announce(Observation(name, table, family, systems, categories))
    return cells


def _evidence(table: Table) -> dict[str, Any]:
    if not table.observed.any():
        return {}
    values = np.nan_to_num(table.values).astype(int)
    return {"obs": values, "obs_mask": None if table.observed.all() else table.observed}


def _n_draws(items: Sequence[str], within: Partition | None) -> int:
    """How many assignments can bear on the table."""
    return len(items) * (1 if within is None else min(within.n_sticks, len(within.items)))


def _choose_sticks(name: str, prior: PartitionPrior, n_draws: int) -> int:
    if prior.is_concrete():
        n_sticks = prior.sticks_needed(n_draws, TRUNCATION_TOLERANCE)
        if prior.truncation_error(n_draws, n_sticks) <= TRUNCATION_TOLERANCE:
            return n_sticks
    else:
        n_sticks = _STICKS_WHEN_UNKNOWN
    warnings.warn(
        f"Site {name!r} is cut off at {n_sticks} sticks, which may be too few for its prior. "
        "Choose the number with partition(..., sticks=).",
        TruncationWarning,
        stacklevel=3,
    )
    return n_sticks


def log_stick_lengths(shares: Array) -> Array:
    """Stick lengths from the shares broken off; the last stick takes all that is left."""
    edge = jnp.zeros((*shares.shape[:-1], 1))
    left = jnp.concatenate([edge, jnp.cumsum(jnp.log1p(-shares), axis=-1)], axis=-1)
    return left + jnp.concatenate([jnp.log(shares), edge], axis=-1)


def _require(site: str, what: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise ProgramError(
            f"Site {site!r}: {what} must be a {kind.__name__}, {example}; "
            f"got {type(value).__name__}."
        )

"""The statements of a hypothesis. Each expands to ordinary NumPyro sites."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import ProgramError, TruncationWarning, whole_number
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.families.beta import NoisyAnd
from ppl_crosscat.language.known import UNKNOWN, Known
from ppl_crosscat.language.priors import IndianBuffet, PartitionPrior, StickBreaking
from ppl_crosscat.language.statements import announce, at_site, calling_family, owned_sites

TRUNCATION_TOLERANCE = 1e-6
_STICKS_WHEN_UNKNOWN = 32


@dataclass(frozen=True, eq=False)
class Partition:
    """What `partition` and `overlap` return. Pass it on to `observe`, or as a `within`."""

    name: str
    items: tuple[str, ...]
    prior: StickBreaking
    within: "Partition | None"
    n_sticks: int
    assignments: Array  # (items,), or (within.n_sticks, items); from `overlap`, (sticks, items)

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
    columns: tuple[int, ...]
    discrete: bool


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
    example = "such as DirichletProcess(0.5) (IndianBuffet goes with overlap())"
    _require(name, "its prior", prior, PartitionPrior, example)
    if within is not None:
        _require(name, "within", within, Partition, "the result of an earlier partition()")
    least = 1
    if isinstance(prior, Known):
        with at_site(name):
            prior = prior.placed(tuple(items), None if within is None else within.items)
        least = max(1, len(prior.sizes))
    if sticks is None:
        sticks = max(least, _choose_sticks(name, prior, _n_draws(items, within)))
    n_sticks = min(
        whole_number(f"Site {name!r}: sticks", sticks, least), prior.max_groups or sticks
    )
    copies = () if within is None else (within.n_sticks,)
    with owned_sites():
        if n_sticks == 1:
            assignments = numpyro.deterministic(name, jnp.zeros((*copies, len(items)), int))
        else:
            breaks, allowed = _breaks(prior, within, n_sticks)
            shares = numpyro.sample(f"{name}_sticks", breaks.expand((*copies, n_sticks - 1)))
            logits = jnp.where(allowed, log_stick_lengths(shares)[..., None, :], -jnp.inf)
            groups = dist.Categorical(logits=logits, validate_args=False)
            assignments = numpyro.sample(name, groups.expand((*copies, len(items))))
    return announce(Partition(name, tuple(items), prior, within, n_sticks, assignments))


def _breaks(
    prior: PartitionPrior, within: Partition | None, n_sticks: int
) -> tuple[dist.Distribution, Any]:
    """The shares that the sticks break off, and which sticks each item may take."""
    index = np.arange(n_sticks - 1)
    if not isinstance(prior, Known):
        return dist.Beta(*prior.sticks(index)), True
    codes = np.array(prior.codes)[:, None]
    allowed = (codes == UNKNOWN) | (codes == np.arange(n_sticks))
    if within is None or prior.anchor is None:
        return dist.Beta(*prior.sticks(index)), allowed
    bound = (jnp.arange(within.n_sticks) == within.assignments[prior.anchor])[:, None]
    pairs = zip(prior.sticks(index), prior.prior.sticks(index), strict=True)
    return dist.Beta(*(jnp.where(bound, *pair) for pair in pairs)), allowed | ~bound[..., None]


def overlap(
    name: str, items: Sequence[str], prior: IndianBuffet, sticks: int | None = None
) -> Partition:
    """Like `partition`, but an item may be in any number of groups. Observe with `NoisyAnd`."""
    _require(name, "its prior", prior, IndianBuffet, "such as IndianBuffet(1.0)")
    if sticks is None:
        sticks = _choose_sticks(name, prior, len(items))
    n_sticks = whole_number(f"Site {name!r}: sticks", sticks, 1)
    with owned_sites():
        breaks = dist.Beta(*prior.sticks(np.arange(n_sticks)))
        chances = jnp.cumprod(numpyro.sample(f"{name}_sticks", breaks.expand((n_sticks,))))
        members = dist.Bernoulli(chances[:, None]).expand((n_sticks, len(items)))
        assignments = numpyro.sample(name, members)
    return announce(Partition(name, tuple(items), prior, None, n_sticks, assignments))


def observe(
    name: str,
    table: Table,
    family: CellFamily,
    systems: Partition,
    categories: Partition,
    features: Sequence[str] | None = None,
) -> Array:
    """Generate each cell from its object's category in its feature's system.

    Makes a site `{name}_{parameter}` for each parameter of `family`, and `{name}` for the
    cells. Missing cells are latent, as with NumPyro's `obs_mask`. To mix families, call it once
    for each, with its `features`.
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
    if features is None:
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


def _n_draws(items: Sequence[str], within: Partition | None) -> int:
    """How many assignments can bear on the table."""
    if within is None:
        return len(items)
    overlapping = isinstance(within.prior, IndianBuffet)
    return len(items) * (
        within.n_sticks if overlapping else min(within.n_sticks, len(within.items))
    )


def _choose_sticks(name: str, prior: StickBreaking, n_draws: int) -> int:
    if prior.is_concrete():
        n_sticks = prior.sticks_needed(n_draws, TRUNCATION_TOLERANCE)
        if prior.truncation_error(n_draws, n_sticks) <= TRUNCATION_TOLERANCE:
            return n_sticks
    elif prior.max_groups:
        return prior.max_groups
    else:
        n_sticks = _STICKS_WHEN_UNKNOWN
    warnings.warn(
        f"Site {name!r} is cut off at {n_sticks} sticks, which may be too few for its prior. "
        "Choose the number with sticks=.",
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
            f"Site {site!r}: {what} must be of type {kind.__name__}, {example}; "
            f"got {type(value).__name__}."
        )

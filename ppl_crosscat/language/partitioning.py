"""The statements that divide features and objects. Each expands to ordinary NumPyro sites."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.errors import ProgramError, TruncationWarning, whole_number
from ppl_crosscat.language.attention import Attention, attention_sites
from ppl_crosscat.language.known import UNKNOWN, Known
from ppl_crosscat.language.priors import IndianBuffet, PartitionPrior, StickBreaking
from ppl_crosscat.language.statements import (
    announce,
    at_site,
    owned_sites,
    require_type,
)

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

    @property
    def by_system(self) -> bool:
        """Whether its prior has a parameter for each stick of `within`."""
        return _by_system(self.prior, self.within)

    @property
    def first_prior(self) -> StickBreaking:
        """That within the first stick."""
        return _with_each_row(lambda x: x[0], self.prior, self.within)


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
    require_type(name, "its prior", prior, PartitionPrior, example)
    if within is not None:
        require_type(name, "within", within, Partition, "the result of an earlier partition()")
    if isinstance(prior, Attention):
        return _attend(name, tuple(items), prior, within)
    _check_rows(name, prior, within)
    least = 1
    if isinstance(prior, Known):
        if isinstance(prior.prior, Attention) or _attends(within):
            raise ProgramError(f"Site {name!r}: Known cannot be combined with Attention.")
        with at_site(name):
            prior = prior.placed(tuple(items), None if within is None else within.items)
        least = max(1, len(prior.sizes))
    if sticks is None:
        sticks = max(least, _choose_sticks(name, prior, _n_draws(items, within), within))
    n_sticks = min(
        whole_number(f"Site {name!r}: sticks", sticks, least), prior.max_groups or sticks
    )
    copies = () if within is None else (within.n_sticks,)
    with owned_sites():
        if n_sticks == 1:
            assignments = numpyro.deterministic(name, jnp.zeros((*copies, len(items)), int))
        else:
            rows = _with_each_row(lambda x: x[:, None], prior, within)
            (taken, left), allowed = _breaks(rows, within, n_sticks)
            # Where the number of groups is sampled, the last of them takes all that is left.
            whole = left == 0 if prior.has_sampled_limit else None
            breaks = dist.Beta(taken, left if whole is None else left + whole)
            shares = numpyro.sample(f"{name}_sticks", breaks.expand((*copies, n_sticks - 1)))
            logits = log_stick_lengths(shares, whole)
            logits = jnp.where(allowed, logits[..., None, :], -jnp.inf)
            groups = dist.Categorical(logits=logits, validate_args=False)
            assignments = numpyro.sample(name, groups.expand((*copies, len(items))))
    return announce(Partition(name, tuple(items), prior, within, n_sticks, assignments))


def _attend(
    name: str, items: tuple[str, ...], prior: Attention, within: Partition | None
) -> Partition:
    if within is not None:
        raise ProgramError(f"Site {name!r}: Attention is a prior for systems, not for categories.")
    with owned_sites():
        assignments = attention_sites(name, prior, len(items))
    return announce(Partition(name, items, prior, None, 2, assignments))


def _attends(within: Partition | None) -> bool:
    return within is not None and isinstance(within.prior, Attention)


def _is_row(leaf: Any, within: Partition | None) -> bool:
    return within is not None and np.shape(leaf) == (within.n_sticks,)


def _by_system(prior: StickBreaking, within: Partition | None) -> bool:
    return any(_is_row(leaf, within) for leaf in jax.tree.leaves(prior))


def _with_each_row(change: Callable[[Any], Any], prior: Any, within: Partition | None) -> Any:
    return jax.tree.map(lambda x: change(x) if _is_row(x, within) else x, prior)


def _check_rows(name: str, prior: PartitionPrior, within: Partition | None) -> None:
    inner = prior.prior if isinstance(prior, Known) else prior
    for leaf in jax.tree.leaves(inner) if inner.is_built_in else ():
        if np.ndim(leaf) and not _is_row(leaf, within):
            rows = (
                ""
                if within is None
                else f", or one for each of {within.name!r}'s {within.n_sticks} sticks"
            )
            raise ProgramError(
                f"Site {name!r}: each parameter of {type(inner).__name__} must be one number"
                f"{rows}; one has shape {np.shape(leaf)}."
            )


def _breaks(
    prior: PartitionPrior, within: Partition | None, n_sticks: int
) -> tuple[tuple[Any, ...], Any]:
    """The Beta parameters of the shares broken off, and which sticks each item may take."""
    index = np.arange(n_sticks - 1)
    if _attends(within):
        attended = np.array([True, False])[:, None, None]
        return prior.sticks(index), attended | (np.arange(n_sticks) == 0)
    if not isinstance(prior, Known):
        return prior.sticks(index), True
    codes = np.array(prior.codes)[:, None]
    allowed = (codes == UNKNOWN) | (codes == np.arange(n_sticks))
    if within is None or prior.anchor is None:
        return prior.sticks(index), allowed
    bound = (jnp.arange(within.n_sticks) == within.assignments[prior.anchor])[:, None]
    pairs = zip(prior.sticks(index), prior.prior.sticks(index), strict=True)
    return tuple(jnp.where(bound, *pair) for pair in pairs), allowed | ~bound[..., None]


def overlap(
    name: str, items: Sequence[str], prior: IndianBuffet, sticks: int | None = None
) -> Partition:
    """Like `partition`, but an item may be in any number of groups. Observe with `NoisyAnd`."""
    require_type(name, "its prior", prior, IndianBuffet, "such as IndianBuffet(1.0)")
    if sticks is None:
        sticks = _choose_sticks(name, prior, len(items))
    n_sticks = whole_number(f"Site {name!r}: sticks", sticks, 1)
    with owned_sites():
        breaks = dist.Beta(*prior.sticks(np.arange(n_sticks)))
        chances = jnp.cumprod(numpyro.sample(f"{name}_sticks", breaks.expand((n_sticks,))))
        members = dist.Bernoulli(chances[:, None]).expand((n_sticks, len(items)))
        assignments = numpyro.sample(name, members)
    return announce(Partition(name, tuple(items), prior, None, n_sticks, assignments))


def _n_draws(items: Sequence[str], within: Partition | None) -> int:
    """How many assignments can bear on the table."""
    if within is None:
        return len(items)
    overlapping = isinstance(within.prior, IndianBuffet)
    return len(items) * (
        within.n_sticks if overlapping else min(within.n_sticks, len(within.items))
    )


def _choose_sticks(
    name: str, prior: StickBreaking, n_draws: int, within: Partition | None = None
) -> int:
    if prior.is_concrete() and not _by_system(prior, within):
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


def log_stick_lengths(shares: Array, whole: Any = None) -> Array:
    """Stick lengths from the shares broken off. The last, or one marked `whole`, takes the rest."""
    edge = jnp.zeros((*shares.shape[:-1], 1))
    taken, left = jnp.log(shares), jnp.log1p(-shares)
    if whole is not None:
        taken, left = jnp.where(whole, 0, taken), jnp.where(whole, -jnp.inf, left)
    left = jnp.concatenate([edge, jnp.cumsum(left, axis=-1)], axis=-1)
    return left + jnp.concatenate([taken, edge], axis=-1)

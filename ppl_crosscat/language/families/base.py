"""What a cell family must say, and what it may."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from ppl_crosscat.data.columns import MAX_LEVELS
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.parts import Part


class Scorer(Protocol):
    """Scores statistics of shape (statistics, ..., features), one result per feature."""

    def log_marginal(self, totals: Array) -> Array: ...

    def log_predictive(self, totals: Array, cell: Array) -> Array: ...


class CellFamily(Part, ABC):
    """A prior for a category's parameters, and a likelihood for its cells.

    With only those two, the parameters are integrated out by quadrature. A conjugate family
    adds `statistics` and `log_marginal`. Statistics have their own axis first and features
    last. They add over objects, and a missing cell contributes zeros.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited scorer stands for maths that this class may have changed.
        if not _written_with(cls, "scorer", "log_marginal", "statistics"):
            cls.scorer = CellFamily.scorer  # type: ignore[method-assign]

    @abstractmethod
    def prior(self) -> dict[str, dist.Distribution]:
        """The distribution of each parameter that a category has for a feature."""

    @abstractmethod
    def likelihood(self, **parameters: Array) -> dist.Distribution:
        """The distribution of a cell, given its category's parameters."""

    def statistics(self, values: Array) -> Array:
        """The sufficient statistics of each cell, stacked on a new first axis."""
        raise ProgramError(f"{type(self).__name__} has log_marginal, so it needs statistics too.")

    def log_marginal(self, totals: Array) -> Array:
        """The log probability of cells whose statistics add up to `totals`; 0 for no cells."""
        raise NotImplementedError

    def log_constant(self, values: Array) -> Any:
        """A term for each cell that `log_marginal` leaves out, such as a binomial coefficient."""
        return None

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        """What one more cell adds to `log_marginal`."""
        return self.log_marginal(totals + cell) - self.log_marginal(totals)

    def posterior(self, totals: Array) -> dict[str, dist.Distribution]:
        """Like `prior`, after cells whose statistics add up to `totals`."""
        raise ProgramError(
            f"Drawing parameters given the table needs {type(self).__name__}.posterior(totals)."
        )

    def draw_posterior(self, key: Array, totals: Array) -> dict[str, Array]:
        """Override this instead of `posterior` if the parameters depend on each other."""
        return draw_each(key, self.posterior(totals))

    def likely_slopes(self, totals: Array) -> Array:
        """About what each statistic of one more cell adds to `log_marginal`; for proposals."""
        return jax.grad(lambda totals: self.log_marginal(totals).sum())(totals)

    def scorer(self, n_objects: int) -> Scorer:
        """What the engine scores with. Override it to return a faster equivalent."""
        return self

    @property
    def is_conjugate(self) -> bool:
        """Whether it has a marginal likelihood, and not one inherited for other distributions."""
        return _written_with(type(self), "log_marginal", "prior", "likelihood")


def _written_with(kind: type, method: str, *others: str) -> bool:
    """Whether `method` is defined no further up the line of classes than any of `others`."""
    line = kind.__mro__
    own, *rest = (next(c for c in line if name in vars(c)) for name in (method, *others))
    return own is not CellFamily and all(line.index(own) <= line.index(c) for c in rest)


def described(family: Any, values: Array, usual: Array) -> tuple[Array, Array | None]:
    """Statistics and any constants, with 0 for a missing cell. `usual` values must be allowed."""
    missing = jnp.isnan(values)
    filled = jnp.where(missing, usual, values)
    constants = family.log_constant(filled)
    statistics = jnp.where(missing, 0, family.statistics(filled))
    return statistics, None if constants is None else jnp.where(missing, 0, constants)


def draw_each(
    key: Array, distributions: dict[str, dist.Distribution], shape: tuple[int, ...] | None = None
) -> dict[str, Array]:
    return {
        name: (each if shape is None else each.expand(shape)).sample(jax.random.fold_in(key, i))
        for i, (name, each) in enumerate(distributions.items())
    }


def levels_of(family: CellFamily, n_features: int) -> np.ndarray:
    """(levels, features), with no rows if they cannot be listed."""
    parameters = {
        name: prior.support.feasible_like(jnp.zeros((n_features, *prior.event_shape)))
        for name, prior in family.prior().items()
    }
    support = family.likelihood(**parameters).support
    if hasattr(support, "levels"):
        levels = np.asarray(support.levels).T
        return np.where(np.diff(levels, axis=0, prepend=np.nan) == 0, np.nan, levels)
    bounds = [getattr(support, end, np.nan) for end in ("lower_bound", "upper_bound")]
    low, high = np.broadcast_arrays(*((0, 1) if support is constraints.boolean else bounds))
    if not (support.is_discrete and np.max(high - low) < MAX_LEVELS):
        return np.zeros((0, n_features))
    levels = low + np.arange(np.max(high - low) + 1)[:, None] + np.zeros(n_features)
    return np.where(levels <= high, levels, np.nan)


def is_shared(scorer: Any, depth: int) -> bool:
    """Whether it scores every feature alike, and so any number of them."""
    try:
        return jax.eval_shape(scorer.log_marginal, np.zeros((depth, 1))).shape == (1,)
    except (TypeError, ValueError, IndexError):  # its parameters do not fit one feature
        return False

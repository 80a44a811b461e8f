"""Accounts that are steps around the single system model, and not models of the table.

A procedure follows a population of simulated learners. For an exact answer every choice
branches the population by its probabilities; otherwise each learner makes the choice at random.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Float, Int

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.priors import PartitionPrior

Function = TypeVar("Function", bound=Callable[..., Any])

IGNORED = -1
_MAX_BRANCHES = 2_000_000


def procedure(function: Function) -> Function:
    """Mark a function from `Learners` and its own arguments to an `Outcome`."""
    vars(function)["is_procedure"] = True
    return function


def is_procedure(function: object) -> bool:
    return getattr(
        function.func if isinstance(function, partial) else function, "is_procedure", False
    )


@dataclass(frozen=True, eq=False)
class Sorter:
    """A single system model, which a procedure applies to some of the features at a time."""

    prior: PartitionPrior
    family: CellFamily


class Outcome(NamedTuple):
    """Each learner's systems. The categories of each are then drawn from the `sorter`."""

    sorter: Sorter
    systems: Int[np.ndarray, "learners features"]  # 0, 1, ... with no gaps, or IGNORED
    nested: bool = False  # whether a system's categories also rest on all later systems' features
    power: float = 1.0  # below 1, draw with the likelihood relaxed to this power, and reweight


class BestSorts(NamedTuple):
    """The most probable sorts for one subset of the features."""

    sorts: Int[np.ndarray, "ties objects"]
    fits: Float[np.ndarray, "ties features"]  # log p(feature | sort), for every feature
    agreed: bool  # whether independent searches reached it


class Solver(Protocol):
    """A `Sorter` at work on a table. Subsets are given as (subsets, features) masks."""

    def best(self, subsets: np.ndarray) -> Sequence[BestSorts]: ...

    def log_evidence(self, subsets: np.ndarray) -> np.ndarray: ...


class Learners:
    """`learners[name]` holds an array with a row for each learner, and follows every choice.

    Keep there whatever must outlast a choice: learners that hold the same rows may be merged.
    """

    def __init__(
        self,
        table: Table,
        solver: Callable[[Sorter, bool], Solver],
        rng: np.random.Generator | None = None,
        count: int = 1,
    ) -> None:
        """`solver` takes a sorter and whether to transpose. With no `rng`, choices branch."""
        self.table, self._solver, self._rng = table, solver, rng
        self.weights = np.full(count, 1 / count)
        self._held: dict[str, np.ndarray] = {"doubtful": np.zeros(count, bool)}

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._held[name]

    def __setitem__(self, name: str, rows: Any) -> None:
        """A single row is given to every learner."""
        self._held[name] = np.array(np.broadcast_to(rows, (len(self), *np.shape(rows)[1:])))

    def choose(self, weights: Any) -> np.ndarray:
        """The option that each learner takes, by weights (options,) or (learners, options)."""
        return self._branch(weights)[1]

    def weigh(self, log_weights: Any) -> None:
        """Make some learners count for more than others."""
        weights = self.weights * np.exp(log_weights - np.max(log_weights))
        self.weights = weights / weights.sum()

    def best_fits(self, sorter: Sorter, subsets: np.ndarray) -> np.ndarray:
        """log p(feature | the most probable sort for each learner's subset); 0 for an empty one."""
        return self._modes(self._solver(sorter, False), subsets, "fits", subsets.shape[1])

    def best_grouping(self, sorter: Sorter) -> np.ndarray:
        """The most probable sort of the features, by their values over the objects."""
        n_objects, n_features = self.table.shape
        everything = np.ones((len(self), n_objects), bool)
        return self._modes(self._solver(sorter, True), everything, "sorts", n_features)

    def log_evidence(self, sorter: Sorter, subsets: np.ndarray) -> np.ndarray:
        """log p(the cells of each learner's subset). Only an exact fit has it."""
        return self._solver(sorter, False).log_evidence(subsets)

    def _modes(self, solver: Solver, subsets: np.ndarray, field: str, width: int) -> np.ndarray:
        """Ties are broken at random."""
        distinct, which = np.unique(subsets, axis=0, return_inverse=True)
        nothing = BestSorts(np.zeros((1, width), int), np.zeros((1, width)), True)
        modes = ([nothing] if not distinct[0].any() else []) + [
            *solver.best(distinct[distinct.any(1)])
        ]
        ties = np.array([len(mode.sorts) for mode in modes])
        self["doubtful"] |= ~np.array([mode.agreed for mode in modes])[which]
        parents, picks = self._branch(np.arange(ties.max()) < ties[which, None])
        rows = np.concatenate([getattr(mode, field) for mode in modes])
        return rows[(np.cumsum(ties) - ties)[which[parents]] + picks]

    def _branch(self, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        weights = np.broadcast_to(np.asarray(weights, float), (len(self), np.shape(weights)[-1]))
        totals = weights.sum(1, keepdims=True)
        if not (np.isfinite(totals).all() and (weights >= 0).all() and totals.all()):
            raise ProgramError("choose() needs finite weights, none negative and not all zero.")
        if self._rng is not None:
            below = np.cumsum(weights, axis=1)
            # Stratified, so that the population makes each choice in nearly its due share.
            levels = (self._rng.permutation(len(self)) + self._rng.random(len(self))) / len(self)
            picks = (below <= levels[:, None] * below[:, -1:]).sum(1)
            return np.arange(len(self)), picks
        held = [rows.reshape(len(self), -1) for rows in (weights, *self._held.values())]
        _, first, alike = np.unique(np.hstack(held), True, True, axis=0)
        merged, picks = np.nonzero(weights[first])
        if len(picks) > _MAX_BRANCHES:
            raise InputError("The procedure has too many outcomes to list. Use method mcmc.")
        parents = first[merged]
        chance = weights[parents, picks] / totals[parents, 0]
        self.weights = np.bincount(alike, self.weights)[merged] * chance
        self._held = {name: rows[parents] for name, rows in self._held.items()}
        return parents, picks

"""What the engine is given: all that a program says about one table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import jax
import numpy as np

from ppl_crosscat.data.columns import Kind
from ppl_crosscat.data.table import Table
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import Parts, Program
from ppl_crosscat.language.group_sites import CategorySites, SystemSites
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.language.sites import Observed

Result = TypeVar("Result")


class Level(NamedTuple):
    """One of a model's two partitions."""

    site: str
    n_items: int
    n_sticks: int
    truncation_error: float  # of the program's sticks; the engine does not use them


class Block(NamedTuple):
    """The features of one call of `observe`."""

    site: str
    columns: tuple[int, ...]
    discrete: bool  # whether its likelihood is a probability, and not a density


@dataclass(frozen=True, eq=False)
class Model:
    table: Table
    systems: Level
    categories: Level
    blocks: tuple[Block, ...]
    parts: Parts  # with any learned values at the middle of their prior
    own: OwnSites | None = None
    # The 25th, 50th and 75th percentiles of the prior of each free value.
    quartiles: np.ndarray | None = None
    constrained: bool = False  # whether own sites rule some solutions out, or nearly
    refinement: int = 0  # how often quadrature's nodes are doubled beyond those first chosen
    source: tuple[Program, Mapping[str, Any]] | None = None  # to read it again on another table
    given_types: tuple[Kind, ...] = ()  # for which `ByType` was given a family

    def __getstate__(self) -> dict[str, Any]:
        """Workers need only what was read, and a program may not pickle."""
        return {**vars(self), "source": None}

    @property
    def runs_users_code(self) -> bool:
        """Whether scoring it may depend on something that has changed since it was read."""
        program = None if self.own is None else self.own.program
        return not is_built_in((jax.tree.structure(self.parts), program))

    def retraced(self) -> "Model":
        """A copy that remembers nothing of running the user's code."""
        return replace(self, own=self.own and replace(self.own))

    @property
    def data_sites(self) -> tuple[str, ...]:
        """Its own sites with `obs=`."""
        return () if self.own is None else self.own.data_sites

    @property
    def observed(self) -> dict[str, Observed]:
        """The data of those that are the probability of some."""
        return {} if self.own is None else self.own.data

    @property
    def departure(self) -> str:
        """In words, any way in which its priors are not exchangeable partitions."""
        if self.own is not None and self.own.weighing:
            return f"site {self.own.weighing[0]!r} depends on the assignments"
        levels = zip((self.systems, self.categories), self.parts[:2], strict=True)
        return next(
            (f"site {x.site!r} {prior.departure}" for x, prior in levels if prior.departure), ""
        )

    @property
    def learns(self) -> bool:
        return self.own is not None and self.own.size > 0

    @property
    def by_system(self) -> SystemSites | None:
        """The sites, if any, whose values travel with a system."""
        return None if self.own is None else self.own.by_system

    @property
    def by_category(self) -> CategorySites | None:
        """The sites, if any, that give each category a value which explains other data."""
        return None if self.own is None else self.own.by_category

    @property
    def has_values(self) -> bool:
        """Whether a draw holds more than partitions, and so its log joint is a density."""
        return self.learns or self.by_system is not None

    @property
    def weighed(self) -> bool:
        return self.own is not None and bool(self.own.weighing)


def per_model(function: Callable[..., Result]) -> Callable[..., Result]:
    """Keep a function's results for as long as their model lives, and no longer."""
    results: WeakKeyDictionary[Model, dict[tuple, Result]] = WeakKeyDictionary()

    @wraps(function)
    def remembering(model: Model, *options: Any) -> Result:
        own = results.setdefault(model, {})
        if options not in own:
            own[options] = function(model, *options)
        return own[options]

    return remembering

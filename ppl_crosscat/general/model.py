"""What the general sampler is given: all that was found out about a program on one table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.general.conjugacy import Conjugates, Form, Terms, log_density_at
from ppl_crosscat.general.tracing import Data, Role, Script, Trace, Values
from ppl_crosscat.language.model import Block
from ppl_crosscat.language.sites import Observed, Plates

WINDOW = 8  # neighbouring values, among which a site that has very many is redrawn


class About(NamedTuple):
    """What holds of a site in every run."""

    role: Role | None  # None if it is deterministic
    family: Any  # its distribution's class
    shape: tuple[int, ...]
    points: tuple[int, ...]
    reads: frozenset[str]  # the other sites from whose values it is computed
    plates: Plates
    owned: bool  # by `partition` or `observe`
    discrete: bool = False
    listed: bool = False  # whether every value is tried at each update
    lowest: int = 0  # of those values
    highest: int = 0
    share: bool = False  # whether it lies between 0 and 1

    @property
    def n_options(self) -> int:
        return self.highest - self.lowest + 1 if self.listed else WINDOW


class Owners(NamedTuple):
    """Which of a block's assignments each term of one site depends on, as a binary code."""

    fixed: Int[np.ndarray, " points"]  # the bits that never change
    moving: tuple[int, ...]  # those that the other sites' values decide


class Blocks(NamedTuple):
    """A discrete site's assignments, in blocks within which no term depends on two of them."""

    places: Int[np.ndarray, "blocks rows items"]
    owners: Mapping[str, Owners]
    # For each continuous site that has a value for each assignment, the axis of those.
    private: Mapping[str, int] = {}

    @property
    def item_bits(self) -> int:
        return (self.places.shape[2] - 1).bit_length()

    @property
    def codes(self) -> Int[np.ndarray, "rows items"]:
        rows, items = np.indices(self.places.shape[1:])
        return np.asarray(rows << self.item_bits | items)


def along(of_items: Any, axis: int, like: Any) -> Any:
    """Shaped to go with a site whose `axis` has a slice for each item."""
    return of_items.reshape([-1 if each == axis else 1 for each in range(like.ndim)])


class Symmetry(NamedTuple):
    """Labels that can be renumbered, along with some axes, without changing the likelihood."""

    sites: tuple[str, ...]
    axes: tuple[tuple[str, int], ...]
    complete: bool  # whether nothing changes but the labels' own prior


@dataclass(frozen=True, eq=False)
class GeneralModel:
    script: Script
    reason: str  # why the faster samplers cannot run it
    sites: Mapping[str, About]
    data: Data
    # For each site that holds cells, the number of the cell at each of its values.
    cells: Mapping[str, np.ndarray]
    unsound: tuple[str, ...]  # observed sites that are not the probability of any data
    conjugates: Conjugates = field(default_factory=lambda: Conjugates({}))
    forms: Mapping[str, Form] = field(default_factory=dict)
    quartiles: Mapping[str, np.ndarray] = field(default_factory=dict)  # of the continuous values
    discrete_blocks: Mapping[str, Blocks] = field(default_factory=dict)
    symmetries: tuple[Symmetry, ...] = ()
    sorting: tuple[str, ...] = ()  # the sites that put each object in a category
    stated: bool = False  # whether `observe` names the systems and categories of every cell
    items: Mapping[str, str] = field(default_factory=dict)  # "object" or "feature", of some labels
    numbered: frozenset[str] = frozenset()  # sites whose values mean nothing without the labels'
    truncated: tuple[str, ...] = ()  # the labels of a stick-breaking process that is cut off

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "terms"}

    @property
    def table(self) -> Table:
        return self.script.table

    def with_role(self, role: Role) -> list[str]:
        return [name for name, about in self.sites.items() if about.role == role]

    @property
    def sampled(self) -> list[str]:
        """The latent sites that are not integrated out."""
        return [x for x in self.with_role("latent") if x not in self.conjugates.parameters]

    @property
    def discrete(self) -> list[str]:
        return [name for name in self.sampled if self.sites[name].discrete]

    @property
    def continuous(self) -> list[str]:
        return [name for name in self.sampled if not self.sites[name].discrete]

    def readers(self, name: str) -> list[str]:
        return [x for x, about in self.sites.items() if about.role and name in about.reads]

    def is_tempered(self, name: str) -> bool:
        """Whether it belongs to the likelihood. So does a parameter that only that reads."""
        among = self.readers(name) if name in self.conjugates.parameters else [name]
        return any(self.sites[x].role != "latent" for x in among)

    def n_terms(self, names: list[str]) -> int:
        return sum(math.prod(self.sites[name].points) for name in names)

    # As a `Model` has them, for what an evidence is the probability of

    @property
    def blocks(self) -> tuple[Block, ...]:
        n_features = len(self.table.features)
        return tuple(
            Block(name, tuple(np.unique(x % n_features).tolist()), self.sites[name].discrete)
            for name, x in self.cells.items()
        )

    @property
    def data_sites(self) -> tuple[str, ...]:
        plain = (name for name in self.data if name not in self.cells)
        return tuple(dict.fromkeys([*plain, *self.unsound]))

    @property
    def observed(self) -> dict[str, Observed]:
        return {
            name: Observed(self.data[name], len(about.shape) - len(about.points), about.discrete)
            for name, about in self.sites.items()
            if name in self.data and name not in self.cells and name not in self.unsound
        }

    # Scores

    @cached_property
    def terms(self) -> Callable[[Values, Data], dict[str, Terms]]:
        """Of every site. It is traced once, however many moves use it."""
        tags = self.conjugates.tagged(), self.conjugates.tagged(unit_rates=True)
        traced = jax.jit(self.terms_with_tags)
        return lambda values, data: traced(values, data, *tags)

    def terms_with_tags(
        self, values: Values, data: Data, tags: Values, unit_rates: Values
    ) -> dict[str, Terms]:
        sites, others = self.script.at(values, data, fixed=tags).sites, {}
        if any(form.link == "rate" for form in self.forms.values()):
            others = self.script.at(values, data, fixed=unit_rates).sites
        return {
            name: self.conjugates.terms(name, self.forms[name], site, others.get(name))
            if name in self.forms
            else Terms(site.log_density.ravel().astype(float))
            for name, site in sites.items()
        }

    def require_in_range(self, in_range: Mapping[tuple[str, str], Any]) -> None:
        wrong = {name: parameter for (name, parameter), x in in_range.items() if not np.all(x)}
        for name in (name for name in self.sites if name in wrong):
            sources = ", ".join(map(repr, sorted(self.sites[name].reads)))
            raise ProgramError(
                f"Site {name!r} can have {wrong[name]} out of range, by way of the sites "
                f"{sources}. Give those priors that keep it in range, such as Gamma for a "
                "positive number. Probabilities must lie between 0 and 1, and add up to 1."
            )

    def misfits(self, terms: Mapping[str, Terms], run: Trace, logs: Array) -> dict[str, Array]:
        """Whether each site's terms fail to give its log density in a run at those `logs`."""

        def misfit(name: str) -> Array:
            stated = log_density_at(terms[name], self.forms.get(name), logs)
            true = run.sites[name].log_density.ravel()
            return ~jnp.isclose(stated, true, 1e-7, 1e-5, equal_nan=True).all()

        return {name: misfit(name) for name in self.forms}

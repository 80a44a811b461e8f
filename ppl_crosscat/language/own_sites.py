"""A program's own sites: learned hyperparameters, and terms that depend on the assignments."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.distributions.transforms import biject_to

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.execution import Assign, Evaluation, Execution, Parts, Program
from ppl_crosscat.language.group_sites import CategorySites, GroupSites, SystemSites
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.sites import Observed, Plates

Labels = tuple[Array, Array]  # of the features, and of the objects in each system

# Stands for the log of 0, so that a chain which starts in a ruled-out solution can leave it.
RULED_OUT = -1e9


def lumped(statement: Partition) -> Array:
    return jnp.zeros_like(statement.assignments)


@dataclass(frozen=True, eq=False)
class OwnSites:
    """A program as a function of one real vector, `free`, that holds its latent values.

    Those of `by_system` and `by_category` are not in it.
    """

    program: Program
    table: Table
    arguments: Mapping[str, Any]
    # Of the latent sites' parts of `free`, in order.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    discrete: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    data_sites: tuple[str, ...] = ()  # those with `obs=`
    weighing: tuple[str, ...] = ()  # those whose density depends on the assignments
    plates: dict[str, Plates] = field(default_factory=dict)
    # Of each data site that is unscaled, and whose values are the same in every run.
    data: dict[str, Observed] = field(default_factory=dict)
    omitted: Mapping[str, Any] = field(default_factory=dict)  # masks of points that do not count
    by_system: SystemSites | None = None
    by_category: CategorySites | None = None

    @property
    def by_group(self) -> list[GroupSites]:
        return [sites for sites in (self.by_system, self.by_category) if sites is not None]

    @property
    def reading_labels(self) -> tuple[str, ...]:
        """The `weighing` sites that the program itself must score for each solution."""
        explained = () if self.by_category is None else self.by_category.objects
        return tuple(name for name in self.weighing if name not in explained)

    @property
    def observed(self) -> tuple[str, ...]:
        """The sites that weigh the prior."""
        return (*self.factors, *self.data_sites)

    def without(self, points: Mapping[str, Any]) -> "OwnSites":
        """Leave out the data points in each site's mask; True is for all of them."""
        return replace(self, omitted={**self.omitted, **points})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "evaluate"}

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def is_discrete(self) -> np.ndarray:
        """For each entry of `free`."""
        return self._are_discrete(self.shapes)

    @property
    def is_discrete_by_system(self) -> np.ndarray:
        """For each of one system's values."""
        return self._are_discrete({} if self.by_system is None else self.by_system.rows)

    def _are_discrete(self, shapes: Mapping[str, tuple[int, ...]]) -> np.ndarray:
        sizes = np.array([math.prod(shape) for shape in shapes.values()], int)
        return np.repeat(np.array([name in self.discrete for name in shapes], bool), sizes)

    @cached_property
    def evaluate(self) -> Any:
        """`evaluate(free, labels=None, system=None)` gives an `Evaluation`.

        Its parts are those of a system whose own values are `system`, or else the usual ones.
        """

        def evaluate(free: Any, labels: Any = None, system: Any = None) -> Evaluation:
            outcome = self.execute(free, labels, system=system).outcome
            return outcome._replace(parts=self._shared(outcome.parts))

        # Traced once for each shape, however many moves use it.
        return jax.jit(evaluate)

    def _shared(self, parts: Parts) -> Parts:
        """One number in place of the same for each feature, which kernels score far faster."""
        each = {} if self.by_system is None else self.by_system.parameters
        leaves, kind = jax.tree.flatten(parts.families)
        leaves = [x if each.get(place, True) else x[0] for place, x in enumerate(leaves)]
        return parts._replace(families=jax.tree.unflatten(kind, leaves))

    def log_prior(self, terms: Mapping[str, Array]) -> Any:
        """The sum of an evaluation's terms that are the same for every solution."""
        others = {*self.weighing, *(name for sites in self.by_group for name in sites.rows)}
        return sum(term for name, term in terms.items() if name not in others)

    def execute(
        self,
        free: Any,
        labels: tuple[Any, Any] | None = None,
        altered: Collection[str] = (),
        system: Any = None,
        category: Any = None,
    ) -> Execution:
        """Every stick has the values `system` or `category`. Values are a vector, or by site."""
        pieces = jax.tree.map(jnp.asarray, unravelled(free, self.shapes))
        for sites, given in ((self.by_system, system), (self.by_category, category)):
            if sites is not None:
                own = unravelled(sites.usual if given is None else given, sites.rows)
                pieces |= {x: jnp.broadcast_to(own[x], sites.sticks + own[x].shape) for x in own}

        def assign(statement: Partition) -> Array:
            if labels is None:
                return lumped(statement)
            return on_sticks(statement, jnp.asarray(labels[statement.within is not None]))

        def choose(name: str, _: dist.Distribution, shape: tuple[int, ...]) -> Array:
            return pieces[name]

        execution = Execution(assign, choose, omitted=self.omitted, altered=altered)
        execution.run(self.program, self.table, self.arguments)
        return execution

    def draw(
        self, key: Array, assign: Assign = lumped, free: Array | None = None
    ) -> tuple[Array, Array, Execution]:
        """Run forward, given any `free`. Returns that, one system's values, and the run."""
        given = {} if free is None else unravelled(free, self.shapes)
        pieces: dict[str, Array] = {}

        def choose(name: str, prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
            own = jax.random.fold_in(key, len(pieces) + 1)
            if name in given:
                pieces[name] = given[name]
            elif prior.support.is_discrete:
                pieces[name] = jax.random.normal(own, shape)
            else:
                # A draw that rounds to the edge of its support has no finite free value.
                drawn = biject_to(prior.support).inv(prior.sample(own))
                pieces[name] = jnp.nan_to_num(drawn, nan=0.0, posinf=30.0, neginf=-30.0)
            return pieces[name]

        execution = Execution(assign, choose, omitted=self.omitted)
        execution.run(self.program, self.table, self.arguments)
        rows = () if self.by_system is None else self.by_system.rows
        both = [pieces[name] for name in self.shapes], [pieces[name][0] for name in rows]
        shared, system = (ravel_pytree([jnp.zeros(0), *each])[0] for each in both)
        return shared, system, execution


def unravelled(vector: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    if isinstance(vector, dict):
        return dict(vector)
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    each = zip(shapes.items(), ends, ends[1:], strict=False)
    return {name: vector[start:end].reshape(shape) for (name, shape), start, end in each}


def on_sticks(statement: Partition, labels: Array) -> Array:
    """Labels in the shape that the program expects, with a row for each stick of `within`."""
    if statement.within is not None:
        n_rows = statement.within.n_sticks
        labels = jnp.pad(labels[:n_rows], ((0, max(0, n_rows - len(labels))), (0, 0)))
    return labels.astype(int)

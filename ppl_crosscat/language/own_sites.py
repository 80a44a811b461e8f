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
from ppl_crosscat.language.execution import Assign, Evaluation, Execution, Program
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.sites import Observed, Plates

Labels = tuple[Array, Array]  # of the features, and of the objects in each system

# Stands for the log of 0, so that a chain which starts in a ruled-out solution can leave it.
RULED_OUT = -1e9


def lumped(statement: Partition) -> Array:
    return jnp.zeros_like(statement.assignments)


@dataclass(frozen=True, eq=False)
class OwnSites:
    """A program as a function of one real vector, `free`, that holds all its latent values."""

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
        sizes = np.array([math.prod(shape) for shape in self.shapes.values()], int)
        return np.repeat(np.array([name in self.discrete for name in self.shapes], bool), sizes)

    @cached_property
    def evaluate(self) -> Any:
        """`evaluate(free, labels=None)` gives an `Evaluation`. Its parts never depend on labels."""
        # Traced once for each shape, however many moves use it.
        return jax.jit(lambda free, labels=None: self.execute(free, labels).outcome)

    def execute(
        self, free: Any, labels: tuple[Any, Any] | None = None, altered: Collection[str] = ()
    ) -> Execution:
        _, unravel = ravel_pytree([np.zeros(shape) for shape in self.shapes.values()])
        pieces = dict(zip(self.shapes, unravel(free), strict=True))

        def assign(statement: Partition) -> Array:
            if labels is None:
                return lumped(statement)
            return on_sticks(statement, jnp.asarray(labels[statement.within is not None]))

        def choose(name: str, _: dist.Distribution, shape: tuple[int, ...]) -> Array:
            return pieces[name]

        execution = Execution(assign, choose, omitted=self.omitted, altered=altered)
        execution.run(self.program, self.table, self.arguments)
        return execution

    def draw(self, key: Array, assign: Assign = lumped) -> tuple[Array, Evaluation]:
        """Run the program forward, and return `free` with the outcome."""
        pieces = [jnp.zeros(0)]

        def choose(_: str, prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
            own = jax.random.fold_in(key, len(pieces))
            if prior.support.is_discrete:
                free = jax.random.normal(own, shape)
            else:
                # A draw that rounds to the edge of its support has no finite free value.
                free = biject_to(prior.support).inv(prior.sample(own))
                free = jnp.nan_to_num(free, nan=0.0, posinf=30.0, neginf=-30.0)
            pieces.append(free.ravel())
            return free

        execution = Execution(assign, choose, omitted=self.omitted)
        outcome = execution.run(self.program, self.table, self.arguments)
        return jnp.concatenate(pieces), outcome


def on_sticks(statement: Partition, labels: Array) -> Array:
    """Labels in the shape that the program expects, with a row for each stick of `within`."""
    if statement.within is not None:
        n_rows = statement.within.n_sticks
        labels = jnp.pad(labels[:n_rows], ((0, max(0, n_rows - len(labels))), (0, 0)))
    return labels.astype(int)

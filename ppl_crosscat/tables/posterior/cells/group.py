"""What a kernel needs of features that are scored alike, and how much padding they get."""

from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ppl_crosscat.arrays import exp, log, look_up
from ppl_crosscat.loops import add, get, put, repeat, when

ABREAST = 4  # columns that a loop may take at once


class Room(NamedTuple):
    """The lengths of arrays that hold a table. Tables with the same room share compiled code."""

    objects: int
    features: int

    @classmethod
    def around(cls, n_objects: int, n_features: int) -> Self:
        """Coarse where tables are small, as there compiling is most of the wait."""
        objects = next((n for n in (64, 512) if n >= n_objects), power_of_two(n_objects))
        features = next((n for n in (32, 256) if n >= n_features), power_of_two(n_features))
        return cls(objects, features)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def filled(array: Any, shape: tuple[int, ...], value: Any = 0) -> Any:
    """Pad the last axes to `shape`. A NumPy array stays one."""
    spare = np.subtract(shape, array.shape[array.ndim - len(shape) :])
    widths = [(0, 0)] * (array.ndim - len(shape)) + [(0, int(n)) for n in spare]
    return (np if isinstance(array, np.ndarray) else jnp).pad(array, widths, constant_values=value)


class Members(NamedTuple):
    """Which of a group's columns each system has."""

    systems: Int[Array, " columns"]  # -1 for none
    columns: Int[Array, "rows places"]  # for each system, and then the number of columns
    counts: Int[Array, " system_slots"]

    @classmethod
    def of(cls, features: Array, systems: Array, n_systems: int) -> Self:
        own = jnp.where(features >= 0, look_up(systems, features), -1)

        def enter(column: Array, lists: tuple[Array, Array]) -> tuple[Array, Array]:
            (columns, counts), system = lists, get(rows, column)
            return put(columns, column, system, get(counts, system)), add(counts, 1, system)

        end = jnp.where(own >= 0, jnp.arange(len(own)) + 1, 0).max()
        rows, shape = jnp.where(own >= 0, own, n_systems), (n_systems + 1, len(own) + ABREAST)
        empty = jnp.full(shape, len(own), jnp.int32), jnp.zeros(n_systems + 1, jnp.int32)
        columns, counts = repeat(end, enter, empty)
        return cls(own, columns, counts[:-1])


class Fits(NamedTuple):
    """The probability of some cells in each category, as `chances` times exp(`logs`).

    Counts give chances, which are far cheaper, and none is below the root of the least float.
    """

    chances: Float[Array, " category_slots"]
    logs: Float[Array, " category_slots"]
    has_logs: Array

    def times(self, other: "Fits") -> "Fits":
        return Fits(
            self.chances * other.chances, self.logs + other.logs, self.has_logs | other.has_logs
        )

    def log(self) -> Array:
        return self.logs + log(self.chances)

    def weighted(self, prior: Array) -> tuple[Array, Array]:
        """`prior` times these, and the log of a common factor that was taken out."""

        def with_logs(plain: tuple[Array, Array]) -> tuple[Array, Array]:
            logs = jnp.where(prior > 0, self.logs, -jnp.inf)
            return plain[0] * exp(logs - logs.max()), logs.max()

        return when(self.has_logs, with_logs, (prior * self.chances, jnp.zeros(())))


class CellGroup(Protocol):
    """Its `totals` hold the statistics of each category of each column's own system."""

    @property
    def features(self) -> Int[Array, " columns"]:
        """Where each column stands in the table; -1 for padding."""

    def empty(self, n_slots: int) -> Any:
        """The totals of no objects."""

    def shifted(
        self, totals: Any, members: Members, item: Array, system: Array, change: Array
    ) -> Any:
        """With an object's cells in one system added `change[k]` times to category k."""

    def counted(self, members: Members, labels: Array, n_objects: Array, n_slots: int) -> Any:
        """The totals of objects with these (system slots, objects) labels."""

    def visiting(self, totals: Any, members: Members, item: Array, own: Array, top: Array) -> Any:
        """Totals made ready for `fits` below category `top`. `own` has the object's labels."""

    def fits(self, totals: Any, members: Members, item: Array, system: Array, own: Array) -> Fits:
        """p(an object's cells in one system | the others in each category).

        `own` marks the category, if any, whose totals include the object.
        """

    def marginals(self, sort: Array, n_objects: Array, n_slots: int) -> Float[Array, " columns"]:
        """log p(each column | one sort). Objects labelled -1 are left out."""

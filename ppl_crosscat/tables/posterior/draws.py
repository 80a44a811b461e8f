"""Solutions as NumPy arrays: what chains and enumeration both hand to analysis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ppl_crosscat.nuts import NutsCounts

ABSENT = -1


_CHUNK = 4_000_000


def stored(*dims: str, name: str | None = None, **default: Any) -> Any:
    """A field that is saved, with the dimensions that follow the draws' own."""
    return field(metadata={"dims": dims, "name": name}, **default)


@dataclass(frozen=True, eq=False)
class Draws:
    """Solutions with any leading axes, usually (chain, draw).

    Groups are numbered in order of first appearance, and the rows of `categories` past a
    solution's last system hold `ABSENT`.
    """

    # What made them, if they are not draws of plain partitions from a posterior.
    other_origin: ClassVar[str] = ""

    systems: Int[np.ndarray, "*draws features"] = stored("feature")
    categories: Int[np.ndarray, "*draws systems objects"] = stored("system", "object")
    log_joint: Float[np.ndarray, " *draws"] = stored()
    values: dict[str, np.ndarray] = field(default_factory=dict)  # of the program's own sites
    # The learned values on their unconstrained scale, and what NUTS did since the draw before.
    free: Float[Any, "*draws values"] = stored("value", default=None)
    nuts: NutsCounts = stored("count", default=None)
    # On the same scale, the values that travel with each feature's system.
    system_values: Float[Any, "*draws features values"] = stored(
        "feature", "system_value", default=None, kw_only=True
    )

    @classmethod
    def from_slots(
        cls, systems: np.ndarray, categories: np.ndarray, log_joint: Any, n_systems: Any = None
    ) -> Self:
        """Drop the spare slots of canonical states."""
        n_systems = np.asarray(systems.max(-1) + 1 if n_systems is None else n_systems)[..., None]
        rows = np.arange(n_systems.max())
        kept = np.where((rows < n_systems)[..., None], categories[..., : len(rows), :], ABSENT)
        return cls(_narrow(systems), _narrow(kept), np.asarray(log_joint))

    @staticmethod
    def concatenate(parts: Sequence["Draws"], axis: int, share: bool = False) -> "Draws":
        """With `share`, each part's labels become a view of the result's, so none is held twice."""
        ends = np.cumsum([0, *(part.categories.shape[axis] for part in parts)])
        shape = list(parts[0].categories.shape)
        shape[axis], shape[-2] = ends[-1], max(part.categories.shape[-2] for part in parts)
        categories = np.empty(shape, np.result_type(*{part.categories.dtype for part in parts}))
        for part, room in zip(parts, np.split(categories, ends[1:-1], axis), strict=True):
            n_rows = part.categories.shape[-2]
            room[..., :n_rows, :], room[..., n_rows:, :] = part.categories, ABSENT
            if share:
                object.__setattr__(part, "categories", room[..., :n_rows, :])
        rest = ({**vars(part), "categories": None} for part in parts)
        joined = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *rest)
        return parts[0]._with({**joined, "categories": categories})

    def _map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self._with(jax.tree.map(change, vars(self)))

    def _with(self, arrays: dict[str, Any]) -> Self:
        """JAX has sorted the sites by name, and they go back in their own order."""
        return replace(self, **{**arrays, "values": {x: arrays["values"][x] for x in self.values}})

    def __getitem__(self, index: Any) -> Self:
        """Index the leading axes."""
        return self._map(lambda array: np.asarray(array)[index])

    def flat(self) -> Self:
        size, n_axes = np.size(self.log_joint), np.ndim(self.log_joint)
        return self._map(lambda array: np.reshape(array, (size, *np.shape(array)[n_axes:])))

    def bare(self) -> Self:
        """The solutions alone."""
        return replace(self, values={}, free=None, nuts=None)

    @property
    def n_systems(self) -> np.ndarray:
        return (self.categories[..., 0] != ABSENT).sum(-1)

    def members(self, system: int) -> Bool[np.ndarray, "*draws features"]:
        return self.systems == system

    def share_a_system(self, pairs: Int[np.ndarray, "pairs 2"]) -> Bool[np.ndarray, "*draws pairs"]:
        first, second = self.systems[..., pairs[:, 0]], self.systems[..., pairs[:, 1]]
        return (first == second) & (first != ABSENT)

    def same_system(self) -> Float[np.ndarray, "features features"]:
        """The share of the draws in which each pair has a system in common."""
        systems = self.flat().systems
        return together(systems, np.ones(len(systems)))

    def values_by_system(self) -> Float[np.ndarray, "*draws systems values"]:
        """`system_values`, with a row for each of `categories`."""
        rows = range(self.categories.shape[-2])
        member = np.stack([self.members(row).argmax(-1) for row in rows], axis=-1)
        return np.take_along_axis(self.system_values, member[..., None], -2)

    @property
    def system_sizes(self) -> np.ndarray:
        """(..., systems): the number of features."""
        rows = range(self.categories.shape[-2])
        return np.stack([self.members(row).sum(-1) for row in rows], axis=-1)

    @property
    def n_categories(self) -> np.ndarray:
        """(..., systems): the number of categories, and 0 for an absent system."""
        return self.categories.max(-1).astype(int) + 1


def together(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of the rows of `labels` in which each pair of items shares a label."""
    n_items = labels.shape[1]
    total = np.zeros((n_items, n_items))
    row, label = np.nonzero(np.arange(int(labels.max()) + 1) <= labels.max(1, keepdims=True))
    size = max(1, _CHUNK // n_items)
    for start in range(0, len(row), size):
        rows, wanted = row[start : start + size], label[start : start + size, None]
        members = (labels[rows] == wanted).astype(float)
        total += (members.T * weights[rows]) @ members
    shares = np.minimum((total + total.T) / (2 * weights.sum()), 1)
    np.fill_diagonal(shares, 1)
    return shares


def _narrow(labels: np.ndarray) -> np.ndarray:
    return labels.astype(np.int8 if labels.max() < 127 else np.int16)

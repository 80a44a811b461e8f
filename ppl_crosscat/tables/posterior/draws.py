"""Solutions as NumPy arrays: what chains and enumeration both hand to analysis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Draws:
    """Solutions with any leading axes, usually (chain, draw).

    Groups are numbered in order of first appearance, and the rows of `categories` past a
    solution's last system hold `ABSENT`. Where features can be in several systems, `systems`
    has each one's first, and bit s of `hidden["members"]` says whether it is in system s.
    A procedure numbers its systems in its own order, and gives an ignored feature `ABSENT`.
    """

    systems: np.ndarray  # (..., features)
    categories: np.ndarray  # (..., systems, objects)
    log_joint: np.ndarray  # (...)
    values: dict[str, np.ndarray] = field(default_factory=dict)  # of the program's own sites
    hidden: dict[str, np.ndarray] = field(default_factory=dict)  # what else a chain resumes from

    @classmethod
    def from_slots(
        cls, systems: np.ndarray, categories: np.ndarray, log_joint: Any, n_systems: Any = None
    ) -> "Draws":
        """Drop the spare slots of canonical states."""
        n_systems = np.asarray(systems.max(-1) + 1 if n_systems is None else n_systems)[..., None]
        rows = np.arange(n_systems.max())
        kept = np.where((rows < n_systems)[..., None], categories[..., : len(rows), :], ABSENT)
        return cls(_narrow(systems), _narrow(kept), np.asarray(log_joint))

    @classmethod
    def concatenate(cls, parts: Sequence["Draws"], axis: int, share: bool = False) -> "Draws":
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

        def joined(groups: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
            return {name: np.concatenate([g[name] for g in groups], axis) for name in groups[0]}

        return cls(
            np.concatenate([part.systems for part in parts], axis),
            categories,
            np.concatenate([part.log_joint for part in parts], axis),
            joined([part.values for part in parts]),
            joined([part.hidden for part in parts]),
        )

    def _map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Draws":
        named = ({name: change(x) for name, x in g.items()} for g in (self.values, self.hidden))
        return Draws(change(self.systems), change(self.categories), change(self.log_joint), *named)

    def __getitem__(self, index: Any) -> "Draws":
        """Index the leading axes."""
        return self._map(lambda array: np.asarray(array)[index])

    def flat(self) -> "Draws":
        size, n_axes = np.size(self.log_joint), np.ndim(self.log_joint)
        return self._map(lambda array: np.reshape(array, (size, *np.shape(array)[n_axes:])))

    def bare(self) -> "Draws":
        """The partitions alone."""
        return replace(self, values={}, hidden={})

    @property
    def overlaps(self) -> bool:
        return "members" in self.hidden

    @property
    def n_systems(self) -> np.ndarray:
        return (self.categories[..., 0] != ABSENT).sum(-1)

    def members(self, system: int) -> np.ndarray:
        """(..., features): whether each is in that system."""
        first = self.systems == system
        return first | (self.hidden["members"] >> system & 1 == 1) if self.overlaps else first

    @property
    def system_sizes(self) -> np.ndarray:
        """(..., systems): the number of features."""
        rows = range(self.categories.shape[-2])
        return np.stack([self.members(row).sum(-1) for row in rows], axis=-1)

    @property
    def n_categories(self) -> np.ndarray:
        """(..., systems): the number of categories, and 0 for an absent system."""
        return self.categories.max(-1).astype(int) + 1


def _narrow(labels: np.ndarray) -> np.ndarray:
    return labels.astype(np.int8 if labels.max() < 127 else np.int16)

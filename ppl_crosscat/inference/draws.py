"""Solutions as NumPy arrays: what chains and enumeration both hand to analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Draws:
    """Solutions with any leading axes, usually (chain, draw).

    Groups are numbered in order of first appearance, and the rows of `categories` past a
    solution's last system hold `ABSENT`.
    """

    systems: np.ndarray  # (..., features)
    categories: np.ndarray  # (..., systems, objects)
    log_joint: np.ndarray  # (...)

    @classmethod
    def from_slots(
        cls, systems: np.ndarray, categories: np.ndarray, log_joint: np.ndarray
    ) -> "Draws":
        """Drop the spare slots of canonical states."""
        n_systems = systems.max(-1, keepdims=True) + 1
        rows = np.arange(n_systems.max())
        kept = np.where((rows < n_systems)[..., None], categories[..., : len(rows), :], ABSENT)
        return cls(_narrow(systems), _narrow(kept), np.asarray(log_joint))

    @classmethod
    def concatenate(cls, parts: Sequence["Draws"], axis: int) -> "Draws":
        n_rows = max(part.categories.shape[-2] for part in parts)

        def padded(categories: np.ndarray) -> np.ndarray:
            widths = [(0, 0)] * categories.ndim
            widths[-2] = (0, n_rows - categories.shape[-2])
            return np.pad(categories, widths, constant_values=ABSENT)

        return cls(
            np.concatenate([part.systems for part in parts], axis),
            np.concatenate([padded(part.categories) for part in parts], axis),
            np.concatenate([part.log_joint for part in parts], axis),
        )

    def __getitem__(self, index: object) -> "Draws":
        """Index the leading axes."""
        arrays = self.systems, self.categories, self.log_joint
        return Draws(*(array[index] for array in arrays))  # type: ignore[call-overload]

    def flat(self) -> "Draws":
        return Draws(
            self.systems.reshape(-1, self.systems.shape[-1]),
            self.categories.reshape(-1, *self.categories.shape[-2:]),
            self.log_joint.reshape(-1),
        )

    @property
    def n_systems(self) -> np.ndarray:
        return self.systems.max(-1).astype(int) + 1

    @property
    def system_sizes(self) -> np.ndarray:
        """(..., systems): the number of features."""
        rows = range(self.categories.shape[-2])
        return np.stack([(self.systems == row).sum(-1) for row in rows], axis=-1)

    @property
    def n_categories(self) -> np.ndarray:
        """(..., systems): the number of categories, and 0 for an absent system."""
        return self.categories.max(-1).astype(int) + 1


def _narrow(labels: np.ndarray) -> np.ndarray:
    return labels.astype(np.int8 if labels.max() < 127 else np.int16)

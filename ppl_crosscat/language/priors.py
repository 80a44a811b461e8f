"""Priors over partitions, for systems and categories alike."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
import numpy as np

from ppl_crosscat.errors import whole_number
from ppl_crosscat.language.parts import Part

MAX_STICKS = 1000
_SEATED = 2000  # more items add few groups


class StickBreaking(Part, ABC):
    """A prior that a program writes with a finite number of sticks."""

    # In words, how it departs from an exchangeable partition. Some samplers need one.
    departure: ClassVar[str] = ""
    varies_by = "system"

    @property
    def max_groups(self) -> int | None:
        """The most groups that the prior allows, if there is a limit that is known beforehand."""
        return None

    @property
    def has_sampled_limit(self) -> bool:
        return False

    @abstractmethod
    def sticks(self, index: Any) -> tuple[Any, Any]:
        """The Beta parameters of the share that stick `index` (from 0) breaks off."""

    def exchangeable(self) -> "PartitionPrior | None":
        """The exchangeable prior behind it, if any, whose sticks and seating weights must agree."""
        return None

    def truncation_error(self, n_items: int, n_sticks: int) -> float:
        """A bound on the chance that any item falls beyond the first `n_sticks` sticks.

        It also bounds the total variation between the truncated and the full prior.
        """
        if self.max_groups is not None and n_sticks >= self.max_groups:
            return 0.0
        return float(min(1.0, n_items * self.leftover(n_sticks)[-1]))

    def sticks_needed(self, n_items: int, tolerance: float) -> int:
        """The fewest sticks, up to `MAX_STICKS`, whose error is within `tolerance`."""
        most = self.max_groups or MAX_STICKS
        return min(most, 1 + int(np.sum(n_items * self.leftover(most) > tolerance)))

    def leftover(self, n_sticks: int) -> np.ndarray:
        """The expected length left after each stick."""
        taken, left = map(np.asarray, self.sticks(np.arange(n_sticks)))
        return np.cumprod(np.broadcast_to(left / (taken + left), n_sticks))


class PartitionPrior(StickBreaking):
    """An exchangeable partition, given by its sticks and by its seating weights.

    Both must describe the same distribution, and the weights open to an item must have a
    total that depends only on how many items came before it. The methods get NumPy or JAX
    arrays, so they should use plain arithmetic.
    """

    @abstractmethod
    def join(self, size: Any) -> Any:
        """The weight of joining a group that has `size` members."""

    @abstractmethod
    def open(self, n_groups: Any) -> Any:
        """The weight of opening another group beside `n_groups` others."""

    def exchangeable(self) -> "PartitionPrior | None":
        return self

    def likely_groups(self, n_items: int, tolerance: float, most: int) -> int:
        """A number of groups, up to `most`, that is exceeded with a chance of `tolerance`."""
        counts = np.arange(1.0, min(most, self.max_groups or most) + 1)
        opening, chance = np.maximum(self.open(counts), 0) + 0 * counts, (counts == 1) + 0.0
        for seated in np.arange(1.0, min(n_items, _SEATED)):
            moving = chance * opening / (self.join(seated) + opening[0])
            chance += np.append(0, moving[:-1]) - moving
        return min(1 + int((1 - chance.cumsum() > tolerance).sum()), len(counts))


class DirichletProcess(PartitionPrior):
    """The Chinese restaurant process. A larger `alpha` expects more groups."""

    def __init__(self, alpha: Any) -> None:
        self.alpha = alpha
        self.validate()

    def validate(self) -> None:
        self.require_positive("alpha", per_feature=True)

    def sticks(self, index: Any) -> tuple[Any, Any]:
        return 1.0, self.alpha

    def join(self, size: Any) -> Any:
        return size

    def open(self, n_groups: Any) -> Any:
        return self.alpha


class PitmanYor(PartitionPrior):
    """The Dirichlet process with a `discount`, which expects a long tail of small groups.

    `alpha` must be above minus the discount.
    """

    def __init__(self, alpha: Any, discount: Any) -> None:
        self.alpha, self.discount = alpha, discount
        self.validate()

    def validate(self) -> None:
        self.require("discount", "at least 0 and below 1", lambda x: (x >= 0) & (x < 1), 1)
        self.require("alpha", "a finite number", most_axes=1)
        if self.is_concrete():
            self.require("alpha", "above minus the discount", lambda x: x > -self.discount, 1)

    def sticks(self, index: Any) -> tuple[Any, Any]:
        return 1 - self.discount, self.open(index + 1)

    def join(self, size: Any) -> Any:
        return size - self.discount

    def open(self, n_groups: Any) -> Any:
        return self.alpha + n_groups * self.discount


class FiniteDirichlet(PartitionPrior):
    """At most `groups` groups, with weights from Dirichlet(alpha / groups, ..., alpha / groups).

    `groups` may be sampled, which makes a mixture of finite mixtures (Miller and Harrison 2018).
    """

    static = ("limit",)

    def __init__(self, groups: Any, alpha: Any) -> None:
        self.groups, self.alpha, self.limit = groups, alpha, None
        if not isinstance(groups, jax.Array):
            self.limit = whole_number("groups in FiniteDirichlet", groups, 1, MAX_STICKS)
        self.validate()

    def validate(self) -> None:
        self.require("groups", "a whole number of at least 1", lambda x: (x >= 1) & (x % 1 == 0), 1)
        self.require_positive("alpha", per_feature=True)

    @property
    def max_groups(self) -> int | None:
        return self.limit

    @property
    def has_sampled_limit(self) -> bool:
        return self.limit is None

    def __repr__(self) -> str:
        return f"FiniteDirichlet(groups={self.limit or self.groups}, alpha={self.alpha})"

    def sticks(self, index: Any) -> tuple[Any, Any]:
        return self.join(1), self.open(index + 1)

    def join(self, size: Any) -> Any:
        return size + self.alpha / self.groups

    def open(self, n_groups: Any) -> Any:
        return (self.groups > n_groups) * (self.groups - n_groups) * self.alpha / self.groups


class SingleGroup(PartitionPrior):
    """Everything in one group."""

    @property
    def max_groups(self) -> int:
        return 1

    def sticks(self, index: Any) -> tuple[Any, Any]:
        return 1.0, 0.0

    def join(self, size: Any) -> Any:
        return size

    def open(self, n_groups: Any) -> Any:
        return 0.0


class IndianBuffet(StickBreaking):
    """Overlapping groups, for `overlap`. Each item belongs to `alpha` of them on average.

    An item joins group k with the product of the first k shares as its chance (Teh, Görür and
    Ghahramani 2007).
    """

    departure = "is not a plain partition"

    def __init__(self, alpha: Any) -> None:
        self.alpha = alpha
        self.validate()

    def validate(self) -> None:
        self.require_positive("alpha")

    def sticks(self, index: Any) -> tuple[Any, Any]:
        return self.alpha, 1.0

    def leftover(self, n_sticks: int) -> np.ndarray:
        """The expected number of an item's groups that lie beyond each stick."""
        return self.alpha * (self.alpha / (1 + self.alpha)) ** np.arange(1, n_sticks + 1)

"""A partition prior in closed form, so that nothing has to be tabulated for each object."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ppl_crosscat.language.priors import PartitionPrior


def alpha_and_discount(prior: PartitionPrior) -> tuple[Any, Any]:
    one = np.float64(1)
    slope = prior.join(2 * one) - prior.join(one)
    discount = 1 - prior.join(one) / slope
    return prior.open(one) / slope - discount, discount


class Seats(NamedTuple):
    """An item joins a group with weight size - discount, and opens one with alpha + n discount.

    Every `PartitionPrior` has this form up to a factor, as its weights have a fixed total.
    """

    alpha: float
    discount: float
    most: int  # groups

    @classmethod
    def of(cls, prior: PartitionPrior) -> "Seats":
        alpha, discount = map(float, alpha_and_discount(prior))
        return cls(alpha, discount, prior.max_groups or 2**30)

    def log_join(self, sizes: Any) -> Any:
        return np.log(sizes - self.discount)

    def log_open(self, n_groups: Any) -> Any:
        weight = np.where(n_groups < self.most, self.alpha + n_groups * self.discount, 0)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(weight, 0))

    def log_each(self, sizes: Any) -> Any:
        """Each group's own factor in the probability of a partition."""
        return gammaln(sizes - self.discount) - gammaln(1 - self.discount)

    def log_sizes(self, sizes: Any) -> float:
        return float(self.log_each(sizes).sum())

    def log_prob(self, sizes: np.ndarray, n_items: int | None = None) -> float:
        totals = gammaln(self.alpha + (n_items or sizes.sum())) - gammaln(self.alpha + 1)
        return self.log_sizes(sizes) + self.log_open(np.arange(1, len(sizes))).sum() - totals

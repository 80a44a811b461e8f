"""Pooling the answers of draws, with an error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float


class Average:
    """A weighted mean over draws, with its Monte Carlo error from the spread of the batches.

    The batches are the halves of the chains, in order. Unless the chains have `mixed`, two halves
    are not independent, so the error is at least that of a jackknife over whole chains.
    """

    def __init__(
        self,
        n_batches: int,
        size: int,
        leading: tuple[int, ...] = (),
        *,
        mixed: bool = True,
        factors: Float[np.ndarray, " batches"] | None = None,
    ) -> None:
        """Values have the shape (*leading, size), and weights the shape (size,).

        Each draw counts as many times as its batch's entry in `factors`.
        """
        self.mixed, self.factors = mixed, np.ones(n_batches) if factors is None else factors
        self.top = np.full(size, -np.inf)
        self.weights, self.sums = np.zeros((n_batches, size)), np.zeros((n_batches, *leading, size))
        self.counts = np.zeros((n_batches, 1))

    def add(self, batch: int, value: Any = 1.0, log_weight: Any = 0.0) -> None:
        if (higher := log_weight > self.top).any():
            top = np.maximum(self.top, log_weight)
            shrink = np.exp(self.top[higher] - top[higher])
            self.weights[:, higher] *= shrink
            self.sums[..., higher] *= shrink
            self.top = top
        weight = self.factors[batch] * np.exp(log_weight - self.top)
        self.weights[batch] += weight
        self.sums[batch] += weight * value
        self.counts[batch] += self.factors[batch]

    def mean(self) -> tuple[np.ndarray, np.ndarray]:
        mean, error = self._ratio(self.sums, self.weights)
        return mean, np.maximum(error, self._between_chains(self.sums, self.weights, np.asarray))

    def log_mean_weight(self) -> tuple[np.ndarray, np.ndarray]:
        mean, error = self._ratio(self.weights, self.counts)
        between = self._between_chains(self.weights, self.counts, np.log)
        return self.top + np.log(mean), np.maximum(error / mean, between)

    def _ratio(self, above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio, n = above.sum(0) / below.sum(0), np.count_nonzero(self.counts)
        if len(self.counts) == 1:
            return ratio, np.zeros_like(ratio)
        spread = ((above - ratio * below) ** 2).sum(0) * (n / (n - 1) if n > 1 else np.nan)
        return ratio, np.sqrt(spread) / below.sum(0)

    def _between_chains(self, above: np.ndarray, below: np.ndarray, scale: Callable) -> Any:
        """A jackknife still sees the spread when one chain has nearly all the weight.

        It is NaN where the other chains' weights underflow.
        """
        n_chains = len(self.counts) // 2
        if self.mixed or n_chains < 2:
            return 0.0
        others = 1 - np.eye(n_chains).repeat(2, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.sqrt((n_chains - 1) * scale(others @ above / (others @ below)).var(0))

"""The prior of the two values of the noise model, and integrals over them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from jaxtyping import Float
from scipy.special import expit, log_expit, logit, logsumexp, softmax

from ppl_crosscat.errors import InputError

ARGUMENTS = "noise", "pile_alpha"

_SPREAD = 1.5  # of the log of pile_alpha
_DEPTH = 25  # nats below the peak, past which nothing counts
_FINE, _ZOOMS = 120, 4
_TOLERANCE = 1e-3  # nats


@dataclass(frozen=True, eq=False)
class Grid:
    """Even steps in logit(noise) and in log(pile_alpha). A value that is fixed has one node."""

    axes: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, noise: Any = None, pile_alpha: Any = None) -> Self:
        if noise is not None and not (isinstance(noise, int | float) and 0 <= noise < 1):
            raise InputError(f"noise must be at least 0 and below 1, not {noise!r}.")
        if pile_alpha is not None and not (
            isinstance(pile_alpha, int | float) and 1e-6 <= pile_alpha <= 1e6
        ):
            raise InputError(f"pile_alpha must be a number from 1e-6 to 1e6, not {pile_alpha!r}.")
        noises = np.linspace(-16, 12, 113) if noise is None else logit([float(noise)])
        fixed = 1.0 if noise == 0 else pile_alpha
        return cls((noises, np.linspace(-9, 9, 49) if fixed is None else np.log([fixed])))

    @property
    def noises(self) -> np.ndarray:
        return expit(self.axes[0])

    @property
    def alphas(self) -> np.ndarray:
        return np.exp(self.axes[1])

    def log_prior(self) -> Float[np.ndarray, "noises alphas"]:
        """Of each node's cell. The noise is uniform, and pile_alpha is LogNormal(0, 1.5)."""
        odds, logs = self.axes
        each = log_expit(odds) + log_expit(-odds), scipy.stats.norm.logpdf(logs, 0, _SPREAD)
        pairs = zip(self.axes, each, strict=True)
        return np.add.outer(*(y + np.log(x[1] - x[0]) if len(x) > 1 else [0.0] for x, y in pairs))

    def interpolated(
        self, logs: Float[np.ndarray, "... noises alphas"], other: "Grid"
    ) -> np.ndarray:
        for axis, old, new in zip((-2, -1), self.axes, other.axes, strict=True):
            if len(old) > 1:
                logs = scipy.interpolate.make_interp_spline(old, logs, 5, axis=axis)(new)
        return logs

    def around(self, logs: Float[np.ndarray, "noises alphas"]) -> "Grid":
        """A fine grid over all of the posterior that this log likelihood gives."""
        grid = self
        for _ in range(_ZOOMS):
            scores, axes = self.interpolated(logs, grid) + grid.log_prior(), []
            for nodes, highest in zip(grid.axes, (scores.max(1), scores.max(0)), strict=True):
                inside = np.flatnonzero(highest >= scores.max() - _DEPTH)
                low, high = nodes[np.clip(inside[[0, -1]] + [-1, 1], 0, len(nodes) - 1)]
                axes.append(np.linspace(low, high, _FINE) if len(nodes) > 1 else nodes)
            grid = Grid((axes[0], axes[1]))
        return grid

    def log_integrals(self, logs: Float[np.ndarray, "versions noises alphas"]) -> np.ndarray:
        """The log evidence by each of several estimates of the log likelihood."""
        found = logsumexp(logs + self.log_prior(), (1, 2))
        half = Grid((self.axes[0][::2], self.axes[1][::2]))
        rough = logsumexp(logs[0, ::2, ::2] + half.log_prior())
        if not np.isfinite(logs).all() or abs(found[0] - rough) < _TOLERANCE:
            return found
        fine = self.around(logs[0])
        return logsumexp(self.interpolated(logs, fine) + fine.log_prior(), (1, 2))

    def draw(self, rng: np.random.Generator, logs: np.ndarray, count: int) -> tuple["Grid", Any]:
        """Nodes of a fine grid, from the posterior."""
        fine = self.around(logs)
        chances = softmax(self.interpolated(logs, fine) + fine.log_prior())
        return fine, np.unravel_index(
            rng.choice(chances.size, count, p=chances.ravel()), chances.shape
        )

"""The probability that test points belong to the category, differentiable in the traits."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp
from jaxtyping import Bool, Float

from ppl_crosscat.data.trials import Examples
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.learners.beliefs import Exemplars, Region
from ppl_crosscat.generalization.posterior.grids import (
    ORDER,
    SMALLEST,
    Grid,
    build_grid,
    panels_needed,
)
from ppl_crosscat.language.own_sites import RULED_OUT

Task = tuple[Examples, tuple[float, ...]]  # with its test points

_MAX_WEIGHTS = 100_000_000
_TINY = 1e-150


class Distances(NamedTuple):
    distances: Float[Any, "2 test_points examples"]
    present: Bool[Any, "2 examples"]


def lay_out(tasks: Sequence[Task], two: str | None, refinement: int = 0, copies: float = 1) -> Any:
    """What `gradient` needs for each task, stacked and padded. It will be held `copies` times."""
    n_points = max(len(at) for _, at in tasks)
    padded = [(examples, np.pad(at, (0, n_points - len(at)), "edge")) for examples, at in tasks]
    if two is None:
        most = max(len(side) for examples, _ in tasks for side in examples)
        _require_room(copies * len(tasks) * n_points * 2 * most)
        each: list[Any] = [_distances(*task, most) for task in padded]
    else:
        sides = 1 + (two != "bounded" and any(examples.other for examples, _ in tasks))
        panels = max(panels_needed(examples, two) for examples, _ in tasks) * 2**refinement
        # A size prior such as Beta(2, 1.5) is steep near 1, where it needs ever smaller panels.
        graded = int(np.clip(4 * (refinement - 1), 0, 14))
        _require_room(copies * len(tasks) * n_points * sides * (panels + graded) * ORDER)
        each = [build_grid(*task, two, sides, (panels, graded)) for task in padded]
        if not any(grid.point.any() for grid in each):
            each = [grid._replace(point=None) for grid in each]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *each)


def _require_room(entries: float) -> None:
    if entries > _MAX_WEIGHTS:
        raise InputError(
            f"These examples and test points need {entries:,.0f} weights, and the limit is "
            f"{_MAX_WEIGHTS:,}. Take fewer test points or participants at a time."
        )


def _distances(examples: Examples, at: np.ndarray, most: int) -> Distances:
    stored = np.array([np.pad(np.array(side, float), (0, most - len(side))) for side in examples])
    present = np.arange(most) < np.array(list(map(len, examples)))[:, None]
    return Distances(at[:, None] - stored[:, None], present)


def gradient(belief: Region | Exemplars, layout: Any) -> Array:
    """(test points,), for one task."""
    if isinstance(belief, Exemplars):
        return _by_similarity(belief, layout)
    logs, paired = _log_densities(belief, layout), layout.counts[-1] > 0
    sides = [jax.tree.map(itemgetter(side), layout) for side in range(len(logs))]
    if len(logs) == 1:
        return _chance(logs[0], sides[0])
    if belief.two == "boundary":
        return _chance(logs[0] + jnp.where(paired, logs[1], 0), sides[0])
    own, other = map(_log_chance, logs, sides)
    odds = own - other + jnp.log((layout.counts[0] + 1.0) / (layout.counts[1] + 1))
    return jnp.where(paired, jax.nn.sigmoid(odds), jnp.exp(own))


def _log_densities(belief: Region, grid: Grid) -> Array:
    likelihood = belief.log_likelihood(0.0, grid.sizes, grid.sizes / 2)
    logs = belief.log_prior(grid.sizes) + grid.counts[:, None, None] * likelihood
    # Examples that no interval can hold leave nothing to infer.
    return logs + jnp.where(logs.max((1, 2), keepdims=True) > RULED_OUT / 1e6, 0, jnp.nan)


def _chance(logs: Array, grid: Grid) -> Array:
    logs -= lax.stop_gradient(logs.max())
    masses = jnp.einsum("qpo,po->q", grid.weights, jnp.exp(logs))
    whole = masses[0] if grid.point is None else masses[0] + jnp.exp(_log_tail(logs, grid))
    return jnp.where(grid.inside, 1, jnp.clip(masses[1:] * (1 / whole), 0, 1))


def _log_chance(logs: Array, grid: Grid) -> Array:
    """Each panel keeps a scale of its own, so that nothing underflows."""
    scales = lax.stop_gradient(logs.max(-1))
    masses = jnp.einsum("qpo,po->qp", grid.weights, jnp.exp(logs - scales[:, None]))
    parts = jnp.where(masses > _TINY, jnp.log(jnp.maximum(masses, _TINY)) + scales, RULED_OUT)
    totals = logsumexp(parts, 1)
    whole = totals[0] if grid.point is None else jnp.logaddexp(totals[0], _log_tail(logs, grid))
    return jnp.where(grid.inside, 0, jnp.minimum(totals[1:] - whole, 0))


def _log_tail(logs: Array, grid: Grid) -> Array:
    """Where the examples coincide, the mass below the grid may be most of it, or infinite."""
    first, second = jnp.log(grid.sizes[0, :2])
    slope = 2 + (logs[0, 1] - logs[0, 0]) / jnp.where(grid.point, second - first, 1)
    at_floor = logs[0, 0] + 2 * first + slope * (np.log(SMALLEST) - first)
    return jnp.where(grid.point, at_floor - jnp.log(jnp.maximum(slope, _TINY**0.5)), RULED_OUT)


def _by_similarity(belief: Exemplars, layout: Distances) -> Array:
    logs = jnp.where(layout.present[:, None], belief.log_similarity(layout.distances), RULED_OUT)
    own, other = logsumexp(logs, -1)
    odds = own - jnp.where(layout.present[1, 0], other, 0)
    return jax.nn.sigmoid(odds + jnp.log(belief.bias) - jnp.log1p(-belief.bias))

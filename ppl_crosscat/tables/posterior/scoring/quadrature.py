"""Make any cell family conjugate, by putting its parameters on a grid.

The log likelihoods of a cell at the nodes add over objects, so they are sufficient statistics.
The trapezoid rule on a smooth integrand converges faster than any power of the nodes' number.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.nn import log_softmax, logsumexp, softmax
from jaxtyping import Float
from numpyro.distributions.transforms import biject_to

from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.families.base import CellFamily, Scorer
from ppl_crosscat.runner.compiling import Compiler

_TOLERANCE = 5e-3  # nats, for one category of all the features together
_ON_EDGE = 1e-4  # the most of a category's posterior that may lie on the outermost nodes
_MAX_NODES = 2**14
_MAX_STATISTICS = 30_000_000
_FIRST_NODES = 16
_MAX_COUNTED = 12
_REACH = 36.0  # nats below its peak, to which a prior is covered
_FLOOR = -1e6  # a lower log likelihood would wipe out the digits of a running total


class Quadrature(CellFamily):
    """`family` with `nodes` for each parameter. Whole cells below `n_values` are just counted."""

    static = ("nodes", "n_values")

    def __init__(self, family: CellFamily, nodes: tuple[int, ...], n_values: int) -> None:
        self.family, self.nodes, self.n_values = family, nodes, n_values

    def prior(self) -> dict[str, dist.Distribution]:
        return self.family.prior()

    def likelihood(self, **parameters: Array) -> dist.Distribution:
        return self.family.likelihood(**parameters)

    def statistics(self, values: Array) -> Array:
        if self.n_values:
            return jnp.stack([values == code for code in range(self.n_values)]).astype(float)
        return self._log_likelihood(self._grid()[0], values)

    def log_marginal(self, totals: Array) -> Array:
        return self.scorer(0).log_marginal(totals)

    def scorer(self, n_objects: int) -> Scorer:
        return self.on_nodes()

    def on_nodes(self) -> "_OnNodes":
        parameters, log_weights = self._grid()
        if not self.n_values:
            return _OnNodes(log_weights, None)
        codes = jnp.arange(self.n_values, dtype=float)[:, None]
        return _OnNodes(log_weights, self._log_likelihood(parameters, codes))

    def draw_posterior(self, key: Array, totals: Array) -> dict[str, Array]:
        node = jax.random.categorical(key, self.on_nodes().log_terms(totals), axis=0)
        return {name: jnp.take_along_axis(x, node, 0) for name, x in self._grid()[0].items()}

    def _log_likelihood(self, parameters: dict[str, Array], values: Array) -> Array:
        cells = self.family.likelihood(**{name: x[:, None] for name, x in parameters.items()})
        values = values.astype(int) if cells.support.is_discrete else values
        scores = jnp.where(cells.support(values), cells.log_prob(jnp.asarray(values)), _FLOOR)
        return jnp.where(scores > _FLOOR, scores, _FLOOR)

    def _grid(self) -> tuple[dict[str, Array], Array]:
        """Each parameter's values and the log weights, as (nodes, features) or (nodes, 1)."""
        priors = self.family.prior()
        places = np.indices(self.nodes).reshape(len(priors), -1)
        rules = [_rule(prior, n) for prior, n in zip(priors.values(), self.nodes, strict=True)]
        values = [rule[0][place] for rule, place in zip(rules, places, strict=True)]
        log_weights = sum(rule[1][place] for rule, place in zip(rules, places, strict=True))
        return dict(zip(priors, values, strict=True)), log_softmax(jnp.asarray(log_weights), axis=0)

    def prior_missed(self) -> Array:
        """For each parameter, how far its grid is from finding all of its prior."""
        pairs = zip(self.family.prior().values(), self.nodes, strict=True)
        return jnp.array([jnp.abs(logsumexp(_rule(*pair)[1], axis=0)).max() for pair in pairs])


class _OnNodes(NamedTuple):
    log_weights: Array
    by_value: Float[Array, "nodes values features"] | None  # log likelihoods of counted cells

    def log_terms(self, totals: Array) -> Array:
        between = tuple(range(1, totals.ndim - 1))
        if self.by_value is not None:
            tables = self.by_value.swapaxes(0, 1)
            pairs = zip(tables, totals, strict=True)
            totals = jnp.asarray(sum(jnp.expand_dims(table, between) * n for table, n in pairs))
        return totals + jnp.expand_dims(self.log_weights, between)

    def log_marginal(self, totals: Array) -> Array:
        return logsumexp(self.log_terms(totals), axis=0)

    def log_predictive(self, totals: Array, cell: Array) -> Array:
        return self.log_marginal(totals + cell) - self.log_marginal(totals)


def _rule(prior: dist.Distribution, n_nodes: int) -> tuple[Array, Array]:
    """Nodes that are dense in the prior's bulk and thin out along its tails."""
    transform = biject_to(prior.support)

    def lay(centre: Array, scale: Array, steps: Array) -> tuple[Array, Array]:
        free = lax.stop_gradient(centre + scale * jnp.sinh(steps))
        value = transform(free)
        log_density = prior.log_prob(value) + transform.log_abs_det_jacobian(free, value)
        widths = lax.stop_gradient(scale * jnp.cosh(steps) * (steps[1] - steps[0]))
        log_weights = log_density + jnp.log(widths)
        return free, jnp.where(log_weights < jnp.inf, log_weights, -jnp.inf)

    # Few distributions have a quantile function, so the bulk is found by zooming in on it.
    wide = jnp.linspace(-24, 24, 193)[:, None]

    def zoom(_: int, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        free, log_weights = lax.stop_gradient(lay(*frame, wide))
        below = jnp.cumsum(softmax(log_weights, axis=0), axis=0)
        low, middle, high = ((below < q).sum(0, keepdims=True) for q in (0.25, 0.5, 0.75))
        at = [
            jnp.take_along_axis(free, i.clip(0, len(wide) - 1), 0)
            for i in (low - 1, middle, high + 1)
        ]
        return at[1], (at[2] - at[0]) / 2

    ones = jnp.ones((1, math.prod(prior.batch_shape)))
    centre, scale = lax.fori_loop(0, 12, zoom, (0 * ones, ones))
    log_weights = lax.stop_gradient(lay(centre, scale, wide)[1])
    covered = log_weights > log_weights.max(0) - _REACH
    low, high = jnp.where(covered, wide, 0).min(0), jnp.where(covered, wide, 0).max(0)
    free, log_weights = lay(centre, scale, jnp.linspace(low - 0.125, high + 0.125, n_nodes))
    return transform(free), log_weights


def choose_nodes(
    family: CellFamily, values: np.ndarray, refinement: int, count: bool
) -> Quadrature:
    """Double each parameter's nodes until that changes no trial category's score."""
    kind, call = type(family).__name__, Compiler()
    priors = jax.eval_shape(lambda: family.prior())
    for name, prior in priors.items():
        if prior.event_shape or prior.support.is_discrete:
            raise ProgramError(
                f"Quadrature needs each parameter to be one real number, and {name!r} in {kind} is "
                f"not. Give {kind} statistics and log_marginal, or split that parameter up."
            )
    seen = values[~np.isnan(values)]
    whole = count and np.isin(seen, range(_MAX_COUNTED)).all()
    n_values = int(seen.max(initial=0)) + 1 if whole else 0
    most = _MAX_NODES if whole else min(_MAX_NODES, _MAX_STATISTICS // values.size)
    trials = _trial_categories(values), np.nan_to_num(values, nan=seen[0] if len(seen) else 1)

    @cache
    def attempt(nodes: tuple[int, ...]) -> _Trial:
        return jax.tree.map(np.asarray, call(_try, Quadrature(family, nodes, n_values), *trials))

    nodes = (_FIRST_NODES,) * len(priors)
    while math.prod(nodes) * 2 ** (refinement * len(nodes)) <= most:
        finer = [(*nodes[:i], 2 * n, *nodes[i + 1 :]) for i, n in enumerate(nodes)]
        moved = [np.abs(attempt(other).scores - attempt(nodes).scores).max() for other in finer]
        changes = np.maximum(moved, attempt(nodes).prior_missed)
        if np.max(changes) < _TOLERANCE / max(values.shape[1], 10):
            _require_inside(kind, attempt(nodes))
            return Quadrature(family, tuple(n * 2**refinement for n in nodes), n_values)
        if min(nodes) > _FIRST_NODES:
            _require_inside(kind, attempt(nodes))
        nodes = finer[int(np.argmax(changes))]
    raise ProgramError(
        f"Quadrature cannot integrate {', '.join(priors)} out of {kind} on this table within "
        f"{most:,} nodes. Give them smoother or narrower priors, make one a learned site, "
        "or use a conjugate family."
    )


class _Trial(NamedTuple):
    scores: Any  # each trial category's log marginal
    on_edge: Any  # the share of it on the outermost nodes
    prior_missed: Any


def _require_inside(kind: str, trial: _Trial) -> None:
    if not trial.on_edge.max() < _ON_EDGE:
        raise ProgramError(
            f"Some cells lie so far outside what the prior of {kind} allows that quadrature cannot "
            "reach them. Move or widen that prior, or standardise the features."
        )


def _trial_categories(values: np.ndarray) -> np.ndarray:
    """(trials, objects, features): runs of similar values, whose likelihoods are the sharpest."""
    rank, n = np.argsort(np.argsort(values, axis=0), axis=0), (~np.isnan(values)).sum(0)
    sizes = [np.ceil(n * share) for share in (1, 0.7, 0.5, 0.3, 0.1, 1e-9)]
    starts = [(np.floor((n - size) * place), size) for size in sizes for place in (0, 0.5, 1)]
    return np.array([(rank >= start) & (rank < start + size) for start, size in starts])


def _try(rule: Quadrature, trials: Array, values: Array) -> _Trial:
    totals = jnp.einsum("tnf,snf->stf", trials.astype(float), rule.statistics(values))
    terms = rule.on_nodes().log_terms(totals)
    places = np.indices(rule.nodes).reshape(len(rule.nodes), -1).T
    edge = ((places == 0) | (places == np.subtract(rule.nodes, 1))).any(1)
    score = logsumexp(terms, axis=0)
    lost = jnp.where(score > _FLOOR / 2, jnp.exp(terms[edge] - score).sum(0), 1)
    return _Trial(score, lost, rule.prior_missed())

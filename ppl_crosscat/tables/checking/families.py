"""Does a cell family's marginal likelihood follow from its generative sites?"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from ppl_crosscat.errors import ProgramError
from ppl_crosscat.finding import LIMIT, Finding
from ppl_crosscat.language.families.base import CellFamily, draw_each
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.scoring.plan import Plan

_CELLS, _CATEGORIES, _FEATURES = 4, 6, 4
_TERMS = 12_000_000
_LEAST_EFFECTIVE = 500
_SLACK = 2e-3  # nats, for quadrature and for samplers that clip their draws


def check_marginal(
    site: str, plan: Plan, versions: list[CellFamily], seed: int, vague_passes: bool = False
) -> Iterator[Finding]:
    """`versions` is the family at several values of whatever it learns."""
    subject = f"{type(versions[0]).__name__} at site {site!r}"
    marginal, scorer, stepwise, estimate, effective = _run(_marginals, plan, versions, seed)
    size = np.arange(_CELLS + 1)[:, None, None] + np.zeros(marginal.shape, int)
    what = "quadrature" if plan.nodes else "its marginal likelihood"
    if not np.abs(marginal[0]).max() < _SLACK:
        detail = f"{what} disagrees with its sites: for no cells its log must be 0, not"
        yield Finding(subject, False, f"{detail} {marginal[0].flat[0]:.3f}.")
    elif not vague_passes or (effective[1:] >= _LEAST_EFFECTIVE).any():
        yield _compare(
            subject, what, "its prior and likelihood", marginal, estimate, effective, size
        )
    for name, other in (("scorer", scorer), ("log_predictive", stepwise + marginal[0])):
        if not np.allclose(other, marginal, rtol=1e-6, atol=1e-6):
            gap = np.abs(other - marginal).max()
            yield Finding(
                subject, False, f"its {name} differs from log_marginal by {gap:.3g} nats."
            )


def check_posterior(
    site: str, plan: Plan, versions: list[CellFamily], seed: int
) -> Iterator[Finding]:
    if plan.nodes:
        return
    try:
        figures = _run(_predictions, plan, versions, seed)
    except ProgramError:
        return  # a family needs no posterior in order to be fitted
    subject, size = f"{type(versions[0]).__name__} at site {site!r}", np.ones(figures[0].shape, int)
    yield _compare(subject, "its prediction", "draws from its posterior", *figures, size)


def _run(function: Any, plan: Plan, versions: list[CellFamily], seed: int) -> np.ndarray:
    by_feature = any(map(np.ndim, jax.tree.leaves(versions[0])))
    call, n = Compiler(), len(plan.columns) if by_feature else _FEATURES
    runs = (call(function, np.uint32(seed), plan.conjugate(f), n_features=n) for f in versions)
    return np.concatenate([np.asarray(figures) for figures in runs], axis=-1)


def _compare(subject: str, what: str, source: str, *arrays: np.ndarray) -> Finding:
    stated, estimate, effective, size = arrays
    usable = effective >= _LEAST_EFFECTIVE
    if not (usable & (size > 0)).any():
        return Finding(subject, False, f"{what} could not be tested, as {source} are too vague.")
    error = np.sqrt(1 / effective + _SLACK**2)
    z = np.abs(stated - estimate) / error
    worst = np.unravel_index(np.where(usable, np.nan_to_num(z, nan=np.inf), 0).argmax(), z.shape)
    if z[worst] < LIMIT:
        return Finding(subject, True, f"{what} agrees with {source} in {usable.sum()} cases.")
    return Finding(
        subject,
        False,
        f"{what} disagrees with {source}. For {size[worst]} cells it gives a log probability of "
        f"{stated[worst]:.3f}, and they give {estimate[worst]:.3f} ± {error[worst]:.3f}.",
    )


def _categories(key: Array, family: CellFamily, n_features: int) -> tuple[Array, Array, Array]:
    """Cells (cells, categories, features), their statistics, and their constants."""
    parameters_key, cells_key = jax.random.split(key)
    parameters = draw_each(parameters_key, family.prior(), (_CATEGORIES, n_features))
    cells = family.likelihood(**parameters).sample(cells_key, (_CELLS,))
    rows = cells.reshape(-1, n_features).astype(float)
    constants = family.log_constant(rows)
    constants = jnp.zeros_like(rows) + (0 if constants is None else constants)
    return cells, family.statistics(rows).reshape(-1, *cells.shape), constants.reshape(cells.shape)


def _running(terms: Array, axis: int = 0) -> Array:
    """Totals of the first 0, 1, 2... cells."""
    return jnp.cumsum(jnp.pad(terms, [(int(i == axis), 0) for i in range(terms.ndim)]), axis)


def _average(log_terms: Array) -> tuple[Array, Array]:
    """The log of the mean over the first axis, and one over its squared standard error."""
    mean = logsumexp(log_terms, axis=0) - np.log(len(log_terms))
    return mean, len(log_terms) / (jnp.exp(log_terms - mean).var(0) + 1e-6)


def _n_draws(n_features: int) -> int:
    return int(np.clip(_TERMS // (_CELLS * _CATEGORIES * n_features), 5000, 100_000))


def _marginals(seed: Array, family: CellFamily, n_features: int) -> Array:
    cells_key, draws_key = jax.random.split(jax.random.key(seed))
    cells, statistics, constants = _categories(cells_key, family, n_features)
    totals, scorer = _running(statistics, 1), family.scorer(_CELLS)
    stepwise = _running(scorer.log_predictive(totals[:, :-1], statistics))
    scores = jnp.stack([family.log_marginal(totals), scorer.log_marginal(totals), stepwise])
    parameters = draw_each(draws_key, family.prior(), (_n_draws(n_features), 1, 1, n_features))
    sampled = _average(_running(family.likelihood(**parameters).log_prob(cells), 1))
    return jnp.concatenate([scores + _running(constants), jnp.stack(sampled)])


def _predictions(seed: Array, family: CellFamily, n_features: int) -> Array:
    """The last cell's probability given the others."""
    cells_key, draws_key = jax.random.split(jax.random.key(seed))
    cells, statistics, constants = _categories(cells_key, family, n_features)
    totals, last = statistics[:, :-1].sum(1), statistics[:, -1]
    keys = jax.random.split(draws_key, _n_draws(n_features) // 5)
    parameters = jax.vmap(lambda key: family.draw_posterior(key, totals))(keys)
    sampled = _average(family.likelihood(**parameters).log_prob(cells[-1]))
    return jnp.stack([family.log_predictive(totals, last) + constants[-1], *sampled])

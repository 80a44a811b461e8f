"""Do a sampler's chains reach the probabilities that they should?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.finding import LIMIT, Finding
from ppl_crosscat.runner.rounds import plain_draws
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import Draws, together
from ppl_crosscat.tables.sampler import TableSampler
from ppl_crosscat.tables.sites import free_names
from ppl_crosscat.tables.summaries import same_category_traces, same_system_traces

_CHAINS, _BATCHES = 4, 120
_MAX_ITEMS = 14
_COLLAPSED = {"warmup": 2500, "draws": 3000, "thin": 3}
_BLOCKED = {"warmup": 100, "draws": 1000, "thin": 1}  # its sweeps are slow on a tiny table
_BLOCKED_BATCHES = 40
_RESCORED = 20


class _Figures(NamedTuple):
    """Posterior means of indicators."""

    names: list[str]
    means: np.ndarray
    errors: np.ndarray


def check_against_enumeration(sampler: TableSampler, exact: Exact, seed: int) -> Finding:
    table, draws = sampler.model.table, plain_draws(sampler, seed, _CHAINS, **_COLLAPSED)
    found = _of_draws(draws, table, _BATCHES)
    return _compare("The sampler", found, _of_exact(exact, table, found), "enumeration", 0.1)


def check_blocked(
    sampler: TableSampler, collapsed: TableSampler, exact: Exact | None, seed: int
) -> Finding:
    """Against enumeration where there is one, and otherwise against the collapsed sampler."""
    subject, table = "The sampler for large tables", sampler.model.table
    draws = plain_draws(sampler, seed, _CHAINS // 2, **_BLOCKED)
    some = draws[0, :: _BLOCKED["draws"] // _RESCORED]
    if not np.allclose(gaps := collapsed.log_joints(some) - some.log_joint, 0, atol=1e-3):
        detail = f"its log joint is {np.abs(gaps).max():.3g} away from the collapsed sampler's."
        return Finding(subject, False, detail)
    if exact is not None:
        found = _of_draws(draws, table, _BLOCKED_BATCHES)
        return _compare(subject, found, _of_exact(exact, table, found), "enumeration")
    other = plain_draws(collapsed, seed, _CHAINS, **_COLLAPSED)
    medians = np.median(other.free, (0, 1))[:_MAX_ITEMS] if sampler.model.learns else np.zeros(0)
    values = list(zip(free_names(sampler.model), medians, strict=False))
    found = _of_draws(draws, table, _BLOCKED_BATCHES, values)
    expected = _of_draws(other, table, _BATCHES, values)
    return _compare(subject, found, expected, "the collapsed sampler")


def _pairs(table: Table) -> list[np.ndarray]:
    """Of features, and of objects."""
    return [np.column_stack(np.triu_indices(min(n, _MAX_ITEMS), 1)) for n in table.shape[::-1]]


def _of_draws(
    draws: Draws, table: Table, n_batches: int, medians: Sequence[tuple[str, float]] = ()
) -> _Figures:
    (features, objects), counts = _pairs(table), np.arange(min(table.shape[1], _MAX_ITEMS)) + 1
    names = [
        *(f"{table.features[a]!r} and {table.features[b]!r} share a system" for a, b in features),
        *(f"{table.objects[a]!r} and {table.objects[b]!r} share a category" for a, b in objects),
        *(f"the systems number {count}" for count in counts),
        *(f"{name} is above its median" for name, _ in medians),
    ]
    traces = [same_system_traces(draws, features), same_category_traces(draws, objects)]
    traces.append(draws.n_systems[..., None] == counts)
    traces += [draws.free[..., [i]] > median for i, (_, median) in enumerate(medians)]
    means = np.concatenate(traces, axis=-1).reshape(n_batches, -1, len(names)).mean(1)
    # A rare event's batches may all be 0, which is not a sign of precision.
    least = max(1e-3, 5 / draws.log_joint.size)
    return _Figures(names, means.mean(0), np.hypot(means.std(0, ddof=1) / n_batches**0.5, least))


def _of_exact(exact: Exact, table: Table, like: _Figures) -> _Figures:
    features, objects = _pairs(table)
    same_category = together(exact.sorts[:, :_MAX_ITEMS], exact.sort_probability)
    means = np.hstack([exact.same_system[*features.T], same_category[*objects.T], exact.n_systems])
    means = np.pad(means, (0, len(like.names)))[: len(like.names)]
    return like._replace(means=means, errors=np.zeros_like(means))


def _compare(
    subject: str, found: _Figures, expected: _Figures, source: str, most_gap: float = 1.0
) -> Finding:
    gaps, errors = np.abs(found.means - expected.means), np.hypot(found.errors, expected.errors)
    worst = int((gaps / errors).argmax())
    if gaps[worst] < LIMIT * errors[worst]:
        if gaps.max() < most_gap:
            detail = f"matches {source} on {len(gaps)} probabilities"
            return Finding(subject, True, f"{detail} (largest gap {gaps.max():.3f}).")
        worst = int(gaps.argmax())
    detail = (
        f"the probability that {found.names[worst]} is {expected.means[worst]:.3f} by {source}, "
        f"but {found.means[worst]:.3f} ± {errors[worst]:.3f} in the chains."
    )
    return Finding(subject, False, detail)

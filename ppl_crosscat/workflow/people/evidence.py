"""p(people's sorts | the table, an account)."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from ppl_crosscat.data.sorts import Sorts, in_order
from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.evidence import MAX_RELIABLE_ERROR, Evidence
from ppl_crosscat.runner.traces import DRAW_AXES, labelled, summarise_traces, without_ties
from ppl_crosscat.tables import summaries
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.workflow.evidence import EvidenceOptions
from ppl_crosscat.workflow.people import noise
from ppl_crosscat.workflow.people.accounts import Accounts, fit_accounts
from ppl_crosscat.workflow.people.matching import match_objects
from ppl_crosscat.workflow.people.noise import AccountSorts, Likelihood
from ppl_crosscat.workflow.people.noise_levels import ARGUMENTS, Grid

_LEAST_SUPPORT = 100  # draws, in effect, behind each person's sort
_IN_DOUBT = 0.01  # the most of the posterior that may lie at noise levels with less
_MOST_GROWTH = 64  # of a fit's draws
_DRAWS = 4, 1000  # of the noise model's values, as chains and draws
_KEPT = 500  # likelihoods, for people who made the same sort
_MOST_PAIRS = 2e7  # of people's distinct sorts and the account's


class People(NamedTuple):
    """Sorts of some of the table's objects."""

    objects: list[int]
    piles: dict[str, list[tuple[int, ...]]]  # by participant


@dataclass(frozen=True, eq=False, kw_only=True)
class SortsEvidence(Evidence):
    """Its `fit` is that of the account to the table. All participants have one level of noise,
    except in `by_participant`, where each is taken alone."""

    people: People = field(repr=False)
    grid: Grid = field(repr=False)
    log_likelihood: Float[np.ndarray, "noises alphas"] = field(repr=False)

    def learned(self) -> pd.DataFrame:
        """The posterior mean, spread and 90% interval of `noise` and `pile_alpha`."""
        return summarise_traces(labelled(*each) for each in self._values(*self._draws()).items())

    def to_arviz(self) -> Any:
        """Independent draws of those, with each participant's log likelihood for `az.loo`."""
        (fine, nodes), score = self._draws(), _scorer(self.fit, self.people, self.grid)
        each = [
            reduce(np.add, (_pooled(score(x).logs) for x in own))
            for own in self.people.piles.values()
        ]
        scores = np.stack([self.grid.interpolated(x, fine)[nodes] for x in each], axis=-1)
        steps = dict(zip(DRAW_AXES, map(np.arange, _DRAWS), strict=True))
        values = {name: (DRAW_AXES, x) for name, x in self._values(fine, nodes).items()}
        likelihood = {
            "sorts": ((*DRAW_AXES, "participant"), without_ties(scores.reshape(*_DRAWS, -1)))
        }
        groups = {
            "posterior": xr.Dataset(values, steps),
            "log_likelihood": xr.Dataset(
                likelihood, {**steps, "participant": list(self.people.piles)}
            ),
        }
        return from_tree(xr.DataTree.from_dict(groups))

    def _draws(self) -> tuple[Grid, Any]:
        if not (self.reliable and np.isfinite(self.log_evidence)):
            raise InputError(f"The noise has no posterior that can be trusted. {self.note}")
        rng = np.random.default_rng(self.fit.settings.seed)
        return self.grid.draw(rng, self.log_likelihood, int(np.prod(_DRAWS)))

    def _values(self, fine: Grid, nodes: Any) -> dict[str, np.ndarray]:
        each = zip(ARGUMENTS, (fine.noises, fine.alphas), nodes, strict=True)
        return {name: values[node].reshape(_DRAWS) for name, values, node in each}


def evidence_of_sorts(
    table: Table,
    sorts: Sorts,
    models: Accounts,
    arguments: Mapping[str, Any],
    asked: EvidenceOptions,
    options: dict[str, Any],
) -> dict[str, SortsEvidence]:
    """`options` are for `fit`. The noise model takes its own from the `arguments`."""
    if asked.method not in ("auto", "exact", "estimate"):
        raise InputError(
            f"The evidence of sorts is exact or an estimate, and not {asked.method!r}."
        )
    grid = Grid.of(**{name: x for name, x in arguments.items() if name in ARGUMENTS})
    theirs, ours, notes = match_objects(sorts.objects, table.objects, drop_unmatched=False)
    if len(ours) > noise.MAX_OBJECTS and grid.noises.any():
        raise InputError(f"The noise model is limited to sorts of {noise.MAX_OBJECTS} objects.")
    people = People(ours, {})
    for name, piles in zip(sorts.participants, sorts.piles[:, theirs], strict=True):
        people.piles.setdefault(name, []).append(tuple(in_order(piles).tolist()))
    own = {name: x for name, x in arguments.items() if name not in ARGUMENTS}
    sampling = {**options, "chains": asked.chains, "max_sweeps": asked.max_sweeps}
    fits = fit_accounts(table, models, own, asked.seed, None, sampling, asked.method)
    judge = partial(_judged, people=people, grid=grid, target_error=asked.target_error, notes=notes)
    return {name: _with_enough_draws(fit, judge, options) for name, fit in fits.items()}


def _with_enough_draws(fit: TableFit, judge: Callable, options: dict[str, Any]) -> SortsEvidence:
    settings, most = fit.settings, _MOST_GROWTH * fit.settings.draws
    if settings.max_sweeps is not None and not settings.procedure:
        most = min(most, (settings.max_sweeps - settings.warmup) // settings.thin)
    while True:
        (result, (least, wanted)), draws = judge(fit), fit.settings.draws
        if wanted <= 1 or max(least, 1.5) * draws > most or fit.code is None:
            return result
        fit = fit.extend(int(min(max(wanted, 1.5) * draws, most)) - draws, **options)


def _account(fit: TableFit, objects: list[int]) -> AccountSorts:
    if fit.exact is not None:
        each = [fit.sorts()]
    else:
        halves = np.array_split(np.arange(fit.settings.draws), min(2, fit.settings.draws))
        parts = (fit.run.draws[chain, x] for chain in range(fit.settings.chains) for x in halves)
        each = [summaries.sorts(draws, None) for draws in parts]
    batch = np.repeat(np.arange(len(each)), [len(x) for x, _ in each])
    drawn, chances = map(np.concatenate, zip(*each, strict=True))
    sorts, which = np.unique(drawn[chances > 0][:, objects], axis=0, return_inverse=True)
    table = np.zeros((len(each), len(sorts)))
    np.add.at(table, (batch[chances > 0], which), chances[chances > 0])
    return AccountSorts(sorts, table)


def _scorer(fit: TableFit, people: People, grid: Grid) -> Callable[[tuple], Likelihood]:
    account = _account(fit, people.objects)
    n_distinct = len({piles for own in people.piles.values() for piles in own})
    if n_distinct * len(account.sorts) > _MOST_PAIRS * (1 if grid.noises.any() else 50):
        raise InputError(
            f"{n_distinct:,} distinct sorts by people, against the {len(account.sorts):,} of "
            f"{fit.settings.model}, are too many pairs to score. Take a part of the participants."
        )
    return lru_cache(_KEPT)(
        lambda x: noise.likelihood(np.array(x), account, grid.noises, grid.alphas)
    )


def _pooled(logs: np.ndarray) -> np.ndarray:
    return logsumexp(logs, 0) - np.log(len(logs))


def _versions(logs: Float[np.ndarray, "batches noises alphas"]) -> np.ndarray:
    """From all the batches, and then with each left out."""
    others = (np.delete(logs, batch, 0) for batch in range(len(logs) * (len(logs) > 1)))
    return np.stack([_pooled(logs), *map(_pooled, others)])


def _with_error(grid: Grid, versions: np.ndarray) -> tuple[float, float]:
    """By the jackknife, whose estimate of the bias counts too."""
    whole, *others = grid.log_integrals(versions)
    if not others or not np.isfinite(others).all():
        return float(whole), np.inf if others else 0.0
    n = len(others)
    return float(whole), float(
        np.hypot(np.std(others) * (n - 1) ** 0.5, (n - 1) * (np.mean(others) - whole))
    )


def _judged(
    fit: TableFit, people: People, grid: Grid, target_error: float, notes: list[str]
) -> tuple[SortsEvidence, tuple[float, float]]:
    """Also gives how many times the draws it would take: to be reliable, and to be precise."""
    began, score = time.perf_counter(), _scorer(fit, people, grid)
    total, support, alone = np.zeros((1, 1, 1)), np.ones(1), {}
    for name, sorts in sorted(people.piles.items(), key=lambda x: x[1]):
        own = reduce(np.add, (_versions(score(piles).logs) for piles in sorts))
        support = np.min([support + 0 * grid.noises, *(score(x).support for x in sorts)], axis=0)
        total, alone[name] = total + own, _with_error(grid, own)
    (value, error), exact = _with_error(grid, total), fit.exact is not None
    support = np.inf * np.ones_like(support) if exact else support * fit.run.draws.log_joint.size
    trusted = support >= _LEAST_SUPPORT
    weights = softmax(np.maximum(total[0], -1e300) + grid.log_prior()).sum(1)
    # What supports the noise levels that hold nearly all of the posterior.
    order = np.argsort(support)
    needed = support[order][np.searchsorted(weights[order].cumsum(), _IN_DOUBT)]
    problem = ""
    if not fit.diagnostics.converged:
        problem = f"the account's own fit failed. {fit.diagnostics.verdict}"
    elif needed < _LEAST_SUPPORT:
        problem = "some sorts are explained only by ones that the account was seldom seen to make."
    elif not error <= MAX_RELIABLE_ERROR:
        problem = "the batches of the account's draws disagree."
    note = "Exact." if exact else f"From {fit.run.draws.log_joint.size:,} draws of the account."
    bound, frame = (
        value - 3 * error,
        pd.DataFrame.from_dict(alone, "index", columns=["log_evidence", "error"]),
    )
    if problem:
        part, margin = _with_error(grid, np.where(trusted[:, None], total, -np.inf))
        bound = part - 3 * margin if fit.diagnostics.converged else -np.inf
        note = f"Unreliable, so only a lower bound: {problem}"
    result = SortsEvidence(
        bound if problem else value,
        error if np.isfinite(error) else np.nan,
        "exact" if exact else "draws",
        not problem,
        bound,
        " ".join([note, *notes]),
        fit,
        seconds=sum(fit.seconds.values()) + time.perf_counter() - began,
        by_participant=None
        if problem
        else frame.loc[list(people.piles)].rename_axis("participant"),
        people=people,
        grid=grid,
        log_likelihood=total[0],
    )
    lacking = _LEAST_SUPPORT / max(needed, 1e-9) if fit.diagnostics.converged else np.inf
    # More draws find heavier sorts, so the support grows more slowly than they do.
    return result, (
        lacking,
        0 if exact else max(3 * lacking * (lacking > 1), (error / target_error) ** 2),
    )

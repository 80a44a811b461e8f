"""Did the chains converge? Judged on quantities that no relabelling can change."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import Table
from ppl_crosscat.display import as_html
from ppl_crosscat.runner.arviz_bridge import mixing_statistics
from ppl_crosscat.runner.pairs import screen_pairs, worst_of
from ppl_crosscat.tables.posterior.summaries import (
    same_category_traces,
    same_system_traces,
    scalar_traces,
)
from ppl_crosscat.tables.sampler import Run
from ppl_crosscat.tables.sites import Sites, site_traces

# (R-hat must be below, ESS at least). The worst of thousands of pairs gets more leeway.
SCALAR_LIMITS = (1.01, 400)
PAIR_LIMITS = (1.05, 100)
SAME_MODES_R_HAT = 1.1
MIN_DRAWS = 20
MAX_DIVERGENT = 0.005
MAX_UNMIXED = 0.02
_FEW_VALUES = 10  # at one site; of more, the worst get the pairs' leeway

_SCALARS = {
    "log_joint": "the log joint",
    "n_systems": "the number of systems",
    "n_categories": "the number of categories in all systems",
    "largest_system": "the size of the largest system",
}
_FAILED = "Not converged: do not rely on these probabilities."
_COLUMNS = ["mean", "r_hat", "ess", "mcse", "passed"]


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The verdict on a fit, and the figures behind it."""

    converged: bool
    verdict: str
    # The scalars that moved, and the pairs that mixed worst.
    quantities: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_COLUMNS))
    acceptance: dict[str, float] = field(default_factory=dict)
    never_moved: tuple[str, ...] = ()  # the same in every draw, so R-hat and ESS say nothing
    pairs_checked: int = 0
    pairs_total: int = 0
    divergent: float = 0.0  # the share of NUTS transitions
    unmixed: float = 0.0  # the share of a procedure's sorts, if that is too large
    traces: dict[str, np.ndarray] = field(default_factory=dict)  # of the quantities: (chain, draw)

    @property
    def diverging(self) -> bool:
        return self.divergent > MAX_DIVERGENT

    @property
    def modes_agree(self) -> bool:
        """Whether the chains visit the same modes, if perhaps too seldom to have converged."""
        return bool((self.quantities["r_hat"] < SAME_MODES_R_HAT).all())

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return as_html(self.verdict, self.worst_first()[:10])

    def worst_first(self) -> pd.DataFrame:
        return self.quantities.sort_values(["passed", "r_hat"], ascending=[True, False])


@dataclass(frozen=True, eq=False)
class Quantity:
    name: str
    phrase: str
    trace: np.ndarray  # (chain, draw)
    limits: tuple[float, float]


def diagnose(run: Run, moves: tuple[str, ...], table: Table, sites: Sites) -> Diagnostics:
    n_chains, n_draws = run.draws.log_joint.shape
    acceptance = _acceptance(run, moves)
    if (short := too_short(n_chains, n_draws)) is not None:
        return replace(short, acceptance=acceptance)
    quantities, still, checked, total = _collect(run, table, sites)
    count, _, divergences = run.draws.hidden.get("nuts", np.zeros((1, 1, 3))).sum((0, 1))
    found = judge_mixing(quantities, n_chains, float(divergences / max(count, 1)))
    return replace(
        found, acceptance=acceptance, never_moved=still, pairs_checked=checked, pairs_total=total
    )


def too_short(n_chains: int, n_draws: int) -> Diagnostics | None:
    verdict = (
        f"Convergence cannot be judged: it takes at least 2 chains of {MIN_DRAWS} draws, "
        f"and this fit has {n_chains} of {n_draws}."
    )
    return Diagnostics(False, verdict) if n_chains < 2 or n_draws < MIN_DRAWS else None


def judge_mixing(
    quantities: list[Quantity], n_chains: int, divergent: float, of: str = "the learned values"
) -> Diagnostics:
    """`divergent` is a share of the updates `of` something."""
    frame = pd.DataFrame(columns=_COLUMNS)
    if quantities:
        traces = np.stack([quantity.trace for quantity in quantities], axis=-1)
        statistics = mixing_statistics(traces)
        r_hat, ess = np.transpose([quantity.limits for quantity in quantities])
        passed = (statistics["r_hat"] < r_hat) & (statistics["ess"] >= ess)
        columns = {"mean": traces.mean((0, 1)), **statistics, "passed": passed}
        frame = pd.DataFrame(columns, index=[quantity.name for quantity in quantities])
    verdict, converged = _verdict(quantities, frame, n_chains), bool(frame["passed"].all())
    if divergent > MAX_DIVERGENT:
        verdict, converged = (
            f"{_FAILED if converged else verdict} {divergent:.1%} of the updates of {of} "
            "diverged. Use less extreme priors, or write them non-centred.",
            False,
        )
    named = {quantity.name: quantity.trace for quantity in quantities}
    return Diagnostics(converged, verdict, frame, divergent=divergent, traces=named)


def site_quantities(labels: list[str], traces: np.ndarray) -> tuple[list[Quantity], list[str]]:
    """Of a site's (chain, draw, number) traces, the worst mixed and those that never move."""
    traces = np.nan_to_num(traces, nan=0, posinf=0, neginf=0)
    still = [label for label, x in zip(labels, traces.T, strict=True) if not np.ptp(x)]
    limits = SCALAR_LIMITS if len(labels) <= _FEW_VALUES else PAIR_LIMITS
    return [Quantity(labels[i], labels[i], traces[..., i], limits) for i in worst_of(traces)], still


def with_small_runs(diagnostics: Diagnostics, unmixed: float) -> Diagnostics:
    """A procedure's draws can agree on the whole while each rests on a run that was stuck."""
    if unmixed <= MAX_UNMIXED:
        return diagnostics
    verdict = (
        f"{_FAILED if diagnostics.converged else diagnostics.verdict} {unmixed:.0%} of the sorts "
        "rest on runs of the single system model whose chains disagreed."
    )
    return replace(diagnostics, converged=False, verdict=verdict, unmixed=unmixed)


def _acceptance(run: Run, moves: tuple[str, ...]) -> dict[str, float]:
    counts = {"accepted": run.accepted.sum(0), "proposed": run.proposed.sum(0)}
    totals = pd.DataFrame(counts, index=moves).groupby(level=0, sort=False).sum()
    return {str(name): a / p for name, a, p in totals.itertuples() if p}


def _collect(
    run: Run, table: Table, sites: Sites
) -> tuple[list[Quantity], tuple[str, ...], int, int]:
    """The quantities to judge, the names of those that never moved, and the counts of pairs."""
    quantities, still, checked, total = [], [], 0, 0
    for name, trace in scalar_traces(run.draws).items():
        # Equally probable solutions differ by rounding, which ranks would magnify.
        trace = trace.round(8)
        if np.ptp(trace) < 1e-7:
            still.append(name)
        else:
            quantities.append(Quantity(name, _SCALARS[name], trace, SCALAR_LIMITS))
    for site, values in run.draws.values.items():
        worst, unmoved = site_quantities(*site_traces(site, values, table, sites))
        quantities, still = quantities + worst, still + unmoved
    for group, names, traces in (
        ("system", table.features, partial(same_system_traces, run.draws)),
        ("category", table.objects, partial(same_category_traces, run.draws)),
    ):
        screen = screen_pairs(len(names), traces, run.draws.log_joint.size)
        checked, total = checked + screen.n_checked, total + screen.n_pairs
        still += [f"same_{group}[{names[a]}, {names[b]}]" for a, b in screen.still]
        for (a, b), trace in zip(
            screen.worst, np.moveaxis(traces(screen.worst), -1, 0), strict=True
        ):
            phrase = f"how often {names[a]!r} and {names[b]!r} share a {group}"
            name = f"same_{group}[{names[a]}, {names[b]}]"
            quantities.append(Quantity(name, phrase, trace, PAIR_LIMITS))
    return quantities, tuple(still), checked, total


def _verdict(quantities: list[Quantity], frame: pd.DataFrame, n_chains: int) -> str:
    if not quantities:
        return f"Converged: all {n_chains} chains reached the same solution and never left it."
    if frame["passed"].all():
        return (
            f"Converged: the {n_chains} chains agree (largest R-hat {frame['r_hat'].max():.3f}, "
            f"smallest effective sample size {frame['ess'].min():,.0f})."
        )
    faults = []
    for limits in (SCALAR_LIMITS, PAIR_LIMITS):
        failed = [
            (quantity, row)
            for quantity, row in zip(quantities, frame.itertuples(), strict=True)
            if quantity.limits == limits and not row.passed
        ]
        if failed:
            quantity, row = max(failed, key=lambda item: item[1].r_hat)
            faults.append(_fault(quantity, row.r_hat, row.ess))
    return " ".join([_FAILED, *faults])


def _fault(quantity: Quantity, r_hat: float, ess: float) -> str:
    most_r_hat, least_ess = quantity.limits
    if r_hat < most_r_hat:
        return (
            f"There are only {ess:,.0f} effective draws of {quantity.phrase} "
            f"({least_ess} are needed)."
        )
    means = quantity.trace.mean(1)
    chain = int(np.abs(means - np.median(means)).argmax())
    figure = f"R-hat {r_hat:.3f}; it must be below {most_r_hat}"
    halves = np.stack([half.mean(1) for half in np.array_split(quantity.trace, 2, axis=1)], 1)
    drift = np.abs(halves[:, 1] - halves[:, 0])
    if drift.max() > 2 * np.ptp(means):
        chain = int(drift.argmax())
        return (
            f"Chain {chain} drifts on {quantity.phrase}, from {halves[chain, 0]:.2f} in its first "
            f"half to {halves[chain, 1]:.2f} in its second ({figure})."
        )
    others = ", ".join(f"{mean:.2f}" for mean in np.delete(means, chain))
    return (
        f"The chains disagree on {quantity.phrase}: chain {chain} averages {means[chain]:.2f} "
        f"against {others} for the rest ({figure})."
    )

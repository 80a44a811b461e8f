"""Did the chains converge? Judged on quantities that no relabelling can change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from ppl_crosscat.display import as_html
from ppl_crosscat.runner.arviz_bridge import mixing_statistics
from ppl_crosscat.runner.pairs import worst_of
from ppl_crosscat.runner.traces import Traces, labelled

# (R-hat must be below, ESS at least). The worst of thousands of pairs gets more leeway.
SCALAR_LIMITS = (1.01, 400)
PAIR_LIMITS = (1.05, 100)
SAME_MODES_R_HAT = 1.1
MIN_DRAWS = 20
MAX_DIVERGENT = 0.005
_FEW_VALUES = 10  # at one site; of more, the worst get the pairs' leeway

_PHRASES = {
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

    def failing(self, reason: str) -> "Diagnostics":
        """With one more reason not to rely on the fit."""
        verdict = f"{_FAILED if self.converged else self.verdict} {reason}"
        return replace(self, converged=False, verdict=verdict)

    def worst_first(self) -> pd.DataFrame:
        return self.quantities.sort_values(["passed", "r_hat"], ascending=[True, False])


@dataclass(frozen=True, eq=False)
class Quantity:
    name: str
    phrase: str
    trace: Float[np.ndarray, "chain draw"]
    limits: tuple[float, float]


def judge_traces(traces: Mapping[str, np.ndarray]) -> Diagnostics:
    """The verdict on (chain, draw, ...) arrays."""
    return judge_sites([labelled(*each) for each in traces.items()])


def judge_sites(
    sites: Sequence[Traces],
    others: Sequence[Quantity] = (),
    divergent: float = 0.0,
    of: str = "the learned values",
) -> Diagnostics:
    """Of each site, the numbers that mix worst. `divergent` is a share of the updates `of` them."""
    if (short := too_short(*sites[0].values.shape[:2])) is not None:
        return short
    quantities, still = [], []
    for labels, values in sites:
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        moved = np.ptp(values, axis=(0, 1)) > 0
        still += [label for label, own in zip(labels, moved, strict=True) if not own]
        limits = SCALAR_LIMITS if len(labels) <= _FEW_VALUES else PAIR_LIMITS
        quantities += [
            Quantity(labels[i], _PHRASES.get(labels[i], labels[i]), values[..., i], limits)
            for i in worst_of(values)
        ]
    found = _judge([*quantities, *others], len(sites[0].values), divergent, of)
    return replace(found, never_moved=tuple(still))


def too_short(n_chains: int, n_draws: int) -> Diagnostics | None:
    verdict = (
        f"Convergence cannot be judged: it takes at least 2 chains of {MIN_DRAWS} draws, "
        f"and this fit has {n_chains} of {n_draws}."
    )
    return Diagnostics(False, verdict) if n_chains < 2 or n_draws < MIN_DRAWS else None


def _judge(quantities: list[Quantity], n_chains: int, divergent: float, of: str) -> Diagnostics:
    frame = pd.DataFrame(columns=_COLUMNS)
    if quantities:
        traces = np.stack([quantity.trace for quantity in quantities], axis=-1)
        statistics = mixing_statistics(traces)
        r_hat, ess = np.transpose([quantity.limits for quantity in quantities])
        passed = (statistics["r_hat"] < r_hat) & (statistics["ess"] >= ess)
        columns = {"mean": traces.mean((0, 1)), **statistics, "passed": passed}
        frame = pd.DataFrame(columns, index=[quantity.name for quantity in quantities])
    named = {quantity.name: quantity.trace for quantity in quantities}
    verdict, converged = _verdict(quantities, frame, n_chains), bool(frame["passed"].all())
    found = Diagnostics(converged, verdict, frame, divergent=divergent, traces=named)
    if not found.diverging:
        return found
    return found.failing(
        f"{divergent:.1%} of the updates of {of} diverged. Use less extreme priors, or write them "
        "non-centred."
    )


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

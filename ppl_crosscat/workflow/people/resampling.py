"""How far the measures would move with other participants."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from ppl_crosscat.arrays import correlation
from ppl_crosscat.workflow.people.measures import Measure

_DIFFERENT = 25
LEAST_PEOPLE = 4
_SPLITS = 200


def margins(
    measure: Measure, statistic: Callable[[np.ndarray], list[float]], resamples: int, seed: int
) -> np.ndarray:
    """(statistics, 2): what to add for a 95% interval, by resampling participants; or NaN.

    Only the bootstrap's spread is used. A resample is noisier than the sample, which lowers
    every correlation, so that its percentiles can miss the very figure that they go with.
    """
    n, rng = len(measure.counts), np.random.default_rng(seed)
    if n < LEAST_PEOPLE:
        return np.full((len(statistic(measure.observed())), 2), np.nan)
    weights = rng.multinomial(n, np.full(n, 1 / n), resamples).astype(measure.counts.dtype)
    values = np.array([statistic(measure.observed(row)) for row in weights]).T
    known = (row[np.isfinite(row)] for row in values)
    spreads = [x.std(ddof=1) if len(x) >= 0.9 * resamples else np.nan for x in known]
    return np.outer(spreads, stats.t.ppf([0.025, 0.975], n - 1)) * np.sqrt(n / (n - 1))


def noise_ceiling(measure: Measure, seed: int) -> tuple[float, float]:
    """The mean correlation between random halves, and the r that a perfect account would get.

    The second is the root of the whole group's reliability, by the Spearman-Brown formula.
    """
    n, rng = len(measure.counts), np.random.default_rng(seed)
    halves = (rng.permutation(n) < n // 2 for _ in range(_SPLITS * (n >= LEAST_PEOPLE)))
    found = []
    for half in halves:
        one, other = (measure.observed(side.astype(np.float32)) for side in (half, ~half))
        found.append(correlation(np.where(np.isnan(other), np.nan, one), other))
    if np.isfinite(found).sum() < 0.9 * _SPLITS:
        return np.nan, np.nan
    r = float(np.nanmean(found))
    return r, float(np.sqrt(2 * r / (1 + r))) if r > 0 else np.nan


def most_different(measure: Measure, first: str, other: str) -> np.ndarray:
    """The places of the pairs on which two accounts differ most, among those that people have."""
    gaps = np.abs(measure.predicted[first] - measure.predicted[other]).round(12)
    order = np.argsort(-gaps, kind="stable")
    return order[~np.isnan(measure.observed()[order])][:_DIFFERENT]


def paired_test(measure: Measure, first: str, other: str, resamples: int, seed: int) -> dict:
    """Which account is nearer to people on those pairs. A positive t favours the `first`."""
    places = most_different(measure, first, other)
    predicted = np.stack([measure.predicted[name][places] for name in (first, other)])
    own = Measure([], measure.counts[:, places], measure.chances[:, places], {})

    def gain(observed: np.ndarray) -> list[float]:
        return [np.diff(np.abs(predicted - observed).mean(1))[0]]

    errors = np.abs(predicted - own.observed())
    varies = np.ptp(errors[1] - errors[0]) > 1e-9
    t, p = stats.ttest_rel(errors[1], errors[0]) if varies else (np.nan, np.nan)
    ((low, high),) = gain(own.observed())[0] + margins(own, gain, resamples, seed)
    means = {"first_error": errors[0].mean(), "error": errors[1].mean()}
    gained = {"difference": gain(own.observed())[0], "low": low, "high": high}
    return {"model": other, **means, **gained, "t": t, "df": len(places) - 1, "p": p}

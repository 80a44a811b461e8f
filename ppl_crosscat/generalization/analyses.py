"""The analyses of Vong et al. (2013) that need no fit, and their regression of fitted traits."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, stats
from scipy.special import digamma, expit, logit, polygamma

from ppl_crosscat.data.read_trials import block_order
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.learners.distributions import CLIP


class Exclusion(NamedTuple):
    kept: Trials
    checks: pd.DataFrame  # by participant and task: the checks, how many failed, and the decision


def exclude(trials: Trials, threshold: float = 0.9, failing: str = "all") -> Exclusion:
    """Leave a participant out of a task if `failing` "all" or "any" of its checks.

    A check is a trial among a category's examples. It fails if that category gets less than
    `threshold`. A task with no checks is kept.
    """
    if failing not in ("all", "any") or not 0 <= threshold <= 1:
        raise InputError("failing must be 'all' or 'any', and threshold from 0 to 1.")
    frame, (own, other) = trials.frame, _among_examples(trials)
    keys = ["participant", *(["task"] if "task" in frame else [])]
    given = frame["response"].where(own, 1 - frame["response"])
    marks = frame[keys].assign(
        checks=own ^ other, failed=(own ^ other) & (given < threshold - 1e-9)
    )
    checks = marks.groupby(keys, sort=False).sum()
    if not checks["checks"].any():
        raise InputError("No trial lies among a category's examples, so there is nothing to check.")
    checks["excluded"] = checks["failed"] >= (
        checks["checks"].clip(lower=1) if failing == "all" else 1
    )
    if checks["excluded"].all():
        raise InputError("Every participant fails the checks.")
    gone = frame[keys].join(checks["excluded"], on=keys)["excluded"]
    remark = (
        f"{checks['excluded'].sum():,} of {len(checks):,} participants' tasks failed the checks, "
        "and are left out."
    )
    return Exclusion(trials.keeping(~gone, remark), checks)


def first_against_last(trials: Trials) -> pd.DataFrame:
    """A paired t-test of mean generalization in the first and last block, by task and condition.

    It uses the points outside all examples that a participant judged in both. A positive t means
    tightening, and `p_tighter` is the one-sided p that the paper reports.
    """
    if "block" not in trials.frame or len(order := block_order(list(trials.frame["block"]))) < 2:
        raise InputError("The trials need a column 'block' with at least two blocks.")
    frame = trials.frame[~np.logical_or(*_among_examples(trials))]
    keys = [column for column in ("task", "scenario", "condition") if column in frame] or ["group"]
    ends = frame.assign(group="all").pivot_table("response", [*keys, "participant", "x"], "block")
    ends = (
        ends.reindex(columns=[order[0], order[-1]]).dropna().groupby([*keys, "participant"]).mean()
    )
    if ends.empty:
        raise InputError("No point outside the examples was judged in the first and last block.")
    return ends.groupby(keys).apply(lambda rows: _paired(*rows.to_numpy().T))


def _paired(first: np.ndarray, last: np.ndarray) -> pd.Series:
    t = stats.ttest_rel(first, last).statistic if np.ptp(first - last) > 1e-12 else np.nan
    df = len(first) - 1
    tails = {"p": 2 * stats.t.sf(abs(t), df), "p_tighter": stats.t.sf(t, df)}
    return pd.Series({"first": first.mean(), "last": last.mean(), "t": t, "df": df, **tails})


def _among_examples(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    spans = np.array(
        [[(s[0], s[-1]) if s else (np.nan,) * 2 for s in each] for each in trials.examples]
    )
    (low, high), x = spans[trials.frame["seen"]].T, trials.frame["x"].to_numpy()
    own, other = (low <= x) & (x <= high)
    return own, other


def beta_regression(values: ArrayLike, conditions: ArrayLike) -> pd.DataFrame:
    """Regress proportions on a condition, with a logit link and one precision.

    Two Series are matched by their index. Values are clipped to 0.001 and 0.999, as ratings are.
    """
    if isinstance(values, pd.Series) and isinstance(conditions, pd.Series):
        conditions = conditions.reindex(values.index)
    y, (codes, levels) = np.array(values, float), pd.factorize(np.array(conditions), sort=True)
    if y.shape != codes.shape or (codes < 0).any() or not ((y >= 0) & (y <= 1)).all():
        raise InputError("Every value must be from 0 to 1, and have a condition.")
    y = y.clip(CLIP, 1 - CLIP)
    if len(levels) < 2 or pd.Series(y).groupby(codes).std(ddof=0).max() < 1e-9:
        raise InputError("A regression needs two conditions, and values that vary within one.")
    design = np.column_stack([np.ones(len(y)), codes[:, None] == np.arange(1, len(levels))])

    def shapes(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Beta's two parameters, and their derivatives as (2, values, parameters)."""
        mean, precision = expit(design @ parameters[:-1]), np.exp(parameters[-1])
        a, b = mean * precision, (1 - mean) * precision
        slope = (a * (1 - mean))[:, None] * design
        return a, b, np.stack([np.column_stack([slope, a]), np.column_stack([-slope, b])])

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        a, b, chain = shapes(parameters)
        scores = np.log([y, 1 - y]) - digamma([a, b]) + digamma(a + b)
        return -stats.beta.logpdf(y, a, b).mean(), -np.einsum("sn,snp->p", scores, chain) / len(y)

    start = np.append(np.linalg.lstsq(design, logit(y))[0], 1.0)
    best = optimize.minimize(cost, start, jac=True, tol=1e-9).x
    a, b, chain = shapes(best)
    terms = zip((1, 1, -1), (a, b, a + b), (*chain, chain.sum(0)), strict=True)
    information = sum(sign * (d.T * polygamma(1, x)) @ d for sign, x, d in terms)
    error = np.sqrt(np.diag(np.linalg.inv(information)))
    names = [str(levels[0]), *(f"{level} - {levels[0]}" for level in levels[1:]), "log precision"]
    z = best / error
    return pd.DataFrame(
        {"estimate": best, "error": error, "z": z, "p": 2 * stats.norm.sf(abs(z))}, names
    )

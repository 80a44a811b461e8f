"""Comparisons in plain text."""

import pandas as pd

from ppl_crosscat.report.wording import about_table, columns, paragraphs
from ppl_crosscat.workflow.comparison import Comparison
from ppl_crosscat.workflow.cross_validation import CrossValidation
from ppl_crosscat.workflow.sweeps import Sweep

_UNKNOWN = "not known"


def describe_comparison(comparison: Comparison) -> str:
    """The ranked table, and what it establishes."""
    ranking = comparison.ranking()
    rows = [
        [
            row.Index,
            *_evidence(row),
            row.method,
            _factor(row),
            _UNKNOWN if pd.isna(row.probability) else f"{row.probability:.3g}",
        ]
        for row in ranking.itertuples()
    ]
    title = "Evidence of people's sorts" if comparison.of_sorts else "Evidence"
    header = ["model", "log evidence", "error", "method", "log Bayes factor", "probability"]
    notes = [f"{row.Index}: {row.note}" for row in ranking.itertuples() if row.note != "Exact."]
    notes += [
        f"{name} is compared in its complete generative version, {result.fit.settings.model}."
        for name, result in comparison.evidence.items()
        if name == "subset_attention" != result.fit.settings.model
    ]
    return "\n\n".join(
        [
            paragraphs([about_table(title, comparison.table)]),
            columns(header, rows),
            paragraphs([[comparison.verdict, "Probabilities assume equal prior odds."], notes]),
        ]
    )


def describe_sweep(sweep: Sweep) -> str:
    """One row for each point of the grid and each model."""
    points = sweep.results[list(sweep.parameters)].to_numpy()
    rows = [
        [row.model, *(f"{value:g}" for value in point), *_evidence(row), _factor(row)]
        for point, row in zip(points, sweep.results.itertuples(), strict=True)
    ]
    header = ["model", *sweep.parameters, "log evidence", "error", "log Bayes factor"]
    title = about_table(f"Bayes factors against {sweep.baseline}", sweep.table)
    doubtful = sweep.results[~sweep.results["reliable"]]
    notes = dict.fromkeys(f"{row.model}: {row.note}" for row in doubtful.itertuples())
    parts = (
        paragraphs([title]),
        columns(header, rows),
        paragraphs([list(filter(None, [*notes, sweep.remark]))]),
    )
    return "\n\n".join(filter(None, parts))


def describe_cross_validation(result: CrossValidation) -> str:
    """Each model's log probability of the held-out cells."""
    rows = [
        [
            row.Index,
            f"{row.elpd:.2f} ± {row.error:.2f}",
            f"{row.difference:.2f} ± {row.difference_error:.2f}",
            "yes" if row.converged else "NO",
        ]
        for row in result.ranking().itertuples()
    ]
    title = f"Prediction of {len(result.folds):,} held-out cells in {result.folds.nunique()} folds"
    table = columns(["model", "log probability", "against the best", "converged"], rows)
    return f"{paragraphs([about_table(title, result.table)])}\n\n{table}"


def _evidence(row: pd.Series) -> list[str]:
    if row.reliable:
        return [f"{row.log_evidence:.2f}", f"{row.error:.2f}"]
    return [f"at least {row.log_evidence:.2f}", "unreliable"]


def _factor(row: pd.Series) -> str:
    if pd.isna(row.log_bayes_factor):
        return _UNKNOWN
    error = f" ± {row.bayes_factor_error:.2f}" if row.bayes_factor_error else ""
    return f"{row.log_bayes_factor:.2f}{error}"

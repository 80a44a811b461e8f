"""Checks and simulations in plain text."""

from ppl_crosscat.report.wording import about_path, about_table, columns, count, paragraphs
from ppl_crosscat.workflow.checking import Check
from ppl_crosscat.workflow.simulation import Simulation

_SURPRISING = 0.025


def describe_check(check: Check) -> str:
    """Each test, and what disagrees."""
    lines = [
        f"  {'ok  ' if ok else 'FAIL'} {subject}: {detail}"
        for subject, ok, detail in check.findings
    ]
    verdict = (
        "Passed: the engine samples this program correctly, as far as these tests can tell."
        if check.passed
        else "Failed: do not rely on fits of this program."
    )
    title = about_table(f"Check of {check.model}", check.table)
    return paragraphs([title + about_path(check.path), lines, [verdict]])


def describe_simulation(simulation: Simulation) -> str:
    """The real table's statistics beside those of the simulated ones."""
    what = f"{count(len(simulation), 'table')} simulated from the {simulation.kind}"
    title = about_table(f"{what} of {simulation.model}", simulation.table)
    if not simulation.converged:
        title.append("The chains behind them did not converge, so do not rely on them.")
    checks = simulation.checks
    if checks.empty:
        return paragraphs([title])
    rows = [[name, *(f"{x:.3f}" for x in row)] for name, *row in checks.itertuples()]
    table = columns(["statistic", "table", "5%", "median", "95%", "share above"], rows)
    odd = checks.index[(checks["share_above"] - 0.5).abs() > 0.5 - _SURPRISING]
    verdict = (
        f"The table lies outside the middle 95% of the simulated ones on: {', '.join(odd)}."
        if len(odd)
        else "The table lies within the middle 95% of the simulated ones on every statistic."
    )
    return "\n\n".join([paragraphs([title]), table, paragraphs([[verdict]])])

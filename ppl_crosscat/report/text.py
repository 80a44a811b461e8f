"""A fit in plain text."""

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.display import listing
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.report.generalization import describe_traits
from ppl_crosscat.report.stability import about_findings, n_systems_shares
from ppl_crosscat.report.wording import (
    about_path,
    about_table,
    count,
    paragraphs,
    piles,
    shortened_apart,
)
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import Solution, System, profiles, telling_features

_TELLING = 8
_MEMBERS = 40
_CATEGORIES = 30
_EXAMPLES = 3
_VALUES = 10
_QUANTITIES = 25


def describe(fit: Fit) -> str:
    """The best solution with its telling features, or people's traits; and the verdict."""
    if isinstance(fit, TrialsFit):
        ends = paragraphs([_heading(fit)]), paragraphs([_conclusion(fit)])
        return "\n\n".join([ends[0], *describe_traits(fit), ends[1]])
    if not isinstance(fit, TableFit):
        return paragraphs([_heading(fit), _learned(fit), _conclusion(fit)])
    best = fit.best
    found = "Most probable solution" if fit.exact else "Best solution found"
    found = "Likeliest outcome" if fit.settings.procedure else found
    heading = f"{found}: {count(len(best.systems), 'system')}, log joint {best.log_joint:.2f}"
    shares = [f"{n}: {share}" for n, share in n_systems_shares(fit).items()]
    totals = [f"Number of systems: {', '.join(shares)}"]
    if fit.log_evidence is not None:
        totals.append(f"Log evidence: {fit.log_evidence:.4f}")
    systems = [_system(i + 1, system, fit.table) for i, system in enumerate(best.systems)]
    return paragraphs(
        [
            _heading(fit),
            [heading],
            *systems,
            _shared(best),
            _top_sorts(fit),
            totals,
            *about_findings(fit),
            _learned(fit),
            _conclusion(fit),
        ]
    )


def describe_diagnostics(fit: Fit) -> str:
    """The verdict on convergence, with the figures behind it."""
    diagnostics = fit.diagnostics
    rates = ", ".join(f"{move} {rate:.1%}" for move, rate in diagnostics.acceptance.items())
    notes = [f"Acceptance rates: {rates}"] if rates else []
    if diagnostics.never_moved:
        notes.append(f"Never moved, so not judged: {listing(diagnostics.never_moved, 6)}")
    return paragraphs([_heading(fit), _quantities(diagnostics), notes, _conclusion(fit)])


def _heading(fit: Fit) -> list[str]:
    settings = fit.settings
    given = {**settings.arguments, "max_systems": settings.max_systems}
    arguments = ", ".join(f"{name}={value}" for name, value in given.items() if value is not None)
    if fit.table is None:
        return [settings.model]
    return about_table(f"{settings.model}({arguments})", fit.table) + about_path(settings.path)


def _top_sorts(fit: TableFit) -> list[str]:
    """One outcome says little about a procedure."""
    if not fit.settings.procedure:
        return []
    lines = [f"  {sort.probability:.1%}: {piles(sort.categories)}" for sort in fit.top_sorts()]
    return ["Most probable sorts, over all outcomes:", *lines]


def _shared(best: Solution) -> list[str]:
    homes: dict[str, list[str]] = {}
    for number, system in enumerate(best.systems, 1):
        for feature in system.features:
            homes.setdefault(feature, []).append(str(number))
    shared = [f"{name} ({' and '.join(own)})" for name, own in homes.items() if len(own) > 1]
    return [f"In several systems: {listing(shared, _MEMBERS)}"] if shared else []


def _learned(fit: Fit) -> list[str]:
    frame = fit.learned()
    # Values shared by all features come first, as there are few of them.
    frame = frame.iloc[np.argsort([name.endswith("]") for name in frame.index], kind="stable")]
    lines = [
        f"  {name}: {mean:.3g} ({low:.3g} to {high:.3g})"
        for name, mean, _, low, high in frame[:_VALUES].itertuples()
    ]
    more = [f"  and {len(frame) - _VALUES:,} more"] if len(frame) > _VALUES else []
    return ["Learned values, with 90% intervals:", *lines, *more] if lines else []


def _system(number: int, system: System, table: Table) -> list[str]:
    size = len(system.categories)
    lines = [
        f"System {number}: {count(len(system.features), 'feature')}, "
        f"{count(size, 'category', 'categories')}"
    ]
    features = list(telling_features(system, table).index)
    if size == 1:
        return [*lines, f"  no categories explain: {listing(features, _TELLING)}"]
    lines.append(f"  most telling: {listing(features, _TELLING)}")
    # On a long table, what a category is like says more than who is in it.
    if len(table.objects) > _MEMBERS:
        return lines + _profiles(system, table)
    lines += [f"  - {listing(members, _MEMBERS)}" for members in system.categories]
    return lines


def _profiles(system: System, table: Table) -> list[str]:
    rows, lines = profiles(system, table), []
    for number, size, typical, members in rows[:_CATEGORIES].itertuples():
        some = [*shortened_apart(members[:_EXAMPLES]), *(["..."] if size > _EXAMPLES else [])]
        who = f" ({', '.join(some)})" if table.has_names else ""
        lines.append(f"  {number}. {count(size, 'object')}{who}: {typical}")
    return lines + (
        [f"  and {len(rows) - _CATEGORIES} smaller categories"] if len(rows) > _CATEGORIES else []
    )


def _quantities(diagnostics: Diagnostics) -> list[str]:
    frame = diagnostics.quantities
    if frame.empty:
        return []
    is_pair = frame.index.str.startswith("same_")
    ranked = diagnostics.worst_first()
    ranked_pair = ranked.index.str.startswith("same_")
    worst = ranked[ranked_pair][:6]
    lines = [f"{'mean':>12} {'MCSE':>7} {'R-hat':>7} {'ESS':>7}"]
    # Of many participants' traits, too, only the worst are shown.
    others = frame[~is_pair]
    if len(others) > _QUANTITIES:
        others = ranked[~ranked_pair][:_QUANTITIES]
    for row in (*others.itertuples(), *worst.itertuples()):
        figures = f"{row.mean:12.2f} {row.mcse:7.3f} {row.r_hat:7.3f} {row.ess:7.0f}"
        lines.append(f"{figures} {'ok  ' if row.passed else 'FAIL'} {row.Index}")
    checked, total = diagnostics.pairs_checked, diagnostics.pairs_total
    if len(worst):
        of_all = "" if checked == total else f" (of {total:,} in all)"
        lines.append(f"The pairs shown mix worst among {checked:,} checked{of_all}.")
    return lines


def _conclusion(fit: Fit) -> list[str]:
    settings, lines = fit.settings, [fit.diagnostics.verdict]
    truncation = fit.truncation if isinstance(fit, TableFit) else None
    if truncation is not None and truncation.program_error > 1e-3:
        lines.append("The program has too few sticks for its prior. They do not limit this fit.")
    if settings.method != "mcmc":
        return lines
    chains = count(settings.chains, "chain")
    if settings.procedure:
        more = {
            "budget": " Raise --max-sweeps, the budget of each small run.",
            "interrupted": " Interrupted.",
        }.get(settings.stopped, "")
        return [*lines, f"{chains} of {settings.draws:,} draws, seed {settings.seed}.{more}"]
    advice = "" if fit.in_separate_modes else "; raise it with --max-sweeps"
    reason = {
        "converged": "Stopped on converging." if fit.diagnostics.converged else "",
        "interrupted": "Interrupted.",
        "budget": f"Stopped at the budget of {settings.max_sweeps or 0:,} sweeps a chain{advice}.",
        "modes": "Stopped early, as the chains stayed in separate modes.",
    }.get(settings.stopped, "")
    lines.append(
        f"{chains} of {settings.sweeps:,} sweeps ({settings.warmup:,} warm-up, "
        f"{settings.draws:,} draws kept), seed {settings.seed}. {reason}"
    )
    if truncation is not None and truncation.last_stick is not None:
        shares = [f"{site} {share:.1%}" for site, share in truncation.last_stick.items()]
        lines += [f"Draws that use the last stick: {', '.join(shares)}."] if shares else []
    elif truncation is not None:
        systems, categories = truncation.slots
        room = f"{count(systems, 'system')} of {count(categories, 'category', 'categories')}"
        grown = ", grown as needed" if truncation.grown else ""
        lines.append(
            f"Truncation error {truncation.error:g}: the chains had room for {room}{grown}."
        )
    return lines

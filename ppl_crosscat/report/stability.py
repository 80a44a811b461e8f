"""What to report of chains that disagree, in words that the text and the page share."""

from ppl_crosscat.data.table import Table
from ppl_crosscat.display import listing
from ppl_crosscat.report.wording import count, shortened_apart
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.tables.questions.spread import error_between_chains
from ppl_crosscat.tables.questions.stability import SURE, StableFindings, stable_findings
from ppl_crosscat.tables.result import TableFit

_SYSTEMS = 3  # whose objects are reported
_FEATURE_GROUPS, _OBJECT_GROUPS = 10, 5
_MAX_OBJECTS = 10_000


def lacks_convergence(fit: TableFit) -> bool:
    """Whether its probabilities are shown with the error that the spread of its chains gives."""
    return not fit.diagnostics.converged and fit.settings.chains > 1


def n_systems_shares(fit: TableFit) -> dict[int, str]:
    shares = {n: f"{p:.0%}" for n, p in fit.n_systems().items() if p >= 0.005}
    if not lacks_convergence(fit):
        return shares
    errors = error_between_chains(fit, TableFit.n_systems)
    return {n: f"{share} ± {errors[n]:.0%}" for n, share in shares.items()}


def findings_to_report(fit: Fit) -> list[StableFindings]:
    """Of the features, then of the objects under the largest groups; none if the chains agree."""
    if not isinstance(fit, TableFit) or fit.diagnostics.modes_agree or fit.run.draws.other_origin:
        return []
    features = stable_findings(fit)
    if len(fit.table.objects) > _MAX_OBJECTS:
        return [features]
    return [features, *(stable_findings(fit, group[0]) for group in features.groups[:_SYSTEMS])]


def about_findings(fit: Fit) -> list[list[str]]:
    """Paragraphs, in each of which the lines after the first are details of it."""
    if not (findings := findings_to_report(fit)):
        return []
    features, n_chains = findings[0], len(findings[0].counts)
    caution = (
        f"A finding is stable if it holds in {SURE:.0%} of the draws of each chain. One that holds "
        f"in {n_chains} of {n_chains} independent chains is expected to fail in about "
        f"{features.risk:.0%} of further chains, and could in {features.risk_bound:.0%} (a 95% "
        "bound). That is for one pair: a whole group fails more often."
    )
    return [*(_about(found, fit.table) for found in findings), [caution]]


def _about(found: StableFindings, table: Table) -> list[str]:
    low, high = min(found.counts), max(found.counts)
    if found.feature is None:
        what, kind, most, named = "Stable groups of features", "feature", _FEATURE_GROUPS, 8
        unit = count(high, "system")
    else:
        what = f"Stable groups of objects in the system of {found.feature!r}"
        kind, most, named, unit = "object", _OBJECT_GROUPS, 4, count(high, "category", "categories")
    span = unit if low == high else f"{low} to {unit}"
    lines = [f"{what}, together in all {len(found.counts)} chains. The chains have {span}."]
    shown = found.groups
    if len(shown) > most:  # a few of many single items would be an arbitrary choice
        shown = tuple(group for group in shown[:most] if len(group) > 1)
    for number, group in enumerate(shown, 1):
        names = listing([*shortened_apart(group[:named]), *group[named:]], named)
        lines.append(f"  {number}. {names}{_relations(found, number, len(shown))}")
    if rest := len(table.objects if kind == "object" else table.features) - sum(map(len, shown)):
        lines.append(f"  In smaller groups, or in none: {count(rest, kind)}")
    return lines


def _relations(found: StableFindings, number: int, n_shown: int) -> str:
    apart, by_mode = [], []
    for (one, other), finding, *_, chains in found.pairs.itertuples():
        if number in (one, other) and other <= n_shown:
            partner = one + other - number
            if finding == "apart":
                apart.append(str(partner))
            elif finding == "depends on the mode":
                by_mode.append(f"{partner} in {count(chains, 'chain')}")
    headed = (("Apart in every chain from", apart), ("Depends on the mode: with", by_mode))
    return "".join(f". {words} {', '.join(each)}" for words, each in headed if each)

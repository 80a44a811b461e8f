"""The verdict on draws of solutions, from quantities that no relabelling can change."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.runner.diagnostics import (
    PAIR_LIMITS,
    Diagnostics,
    Quantity,
    judge_sites,
    too_short,
)
from ppl_crosscat.runner.pairs import screen_pairs
from ppl_crosscat.runner.traces import labelled
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.tables.summaries import (
    laid_out_by_item,
    same_category_traces,
    same_system_traces,
    scalar_traces,
)

_roughly_same_category = partial(same_category_traces, dtype=np.float32)
# A fit asks again for the verdict that ended its run.
_JUDGED: WeakKeyDictionary[Draws, tuple[tuple, Diagnostics]] = WeakKeyDictionary()


def diagnose(
    draws: Draws, table: Table, sites: Sites, groupings: Mapping[str, np.ndarray] | None = None
) -> Diagnostics:
    """Judges a few numbers about each solution, the learned values, and the worst mixed pairs.

    `groupings` are the labels of any further partitions.
    """
    names = table.objects, table.features, sites.axes
    if draws not in _JUDGED or _JUDGED[draws][0] != names:
        _JUDGED[draws] = names, _diagnose(draws, table, sites, groupings or {})
    return _JUDGED[draws][1]


def _diagnose(
    draws: Draws, table: Table, sites: Sites, groupings: Mapping[str, np.ndarray]
) -> Diagnostics:
    if (short := too_short(*draws.log_joint.shape)) is not None:
        return short
    # Equally probable solutions differ by rounding, which ranks would magnify.
    scores = draws.log_joint.round(8)
    scores = scores if np.ptp(scores) > 1e-7 else np.zeros_like(scores)
    scalars = [labelled(*each) for each in (scalar_traces(draws) | {"log_joint": scores}).items()]
    values = [sites.traces(*each, table) for each in draws.values.items()]
    pairs, still, checked, total = [], [], 0, 0
    n_chains, n_draws = draws.log_joint.shape
    kinds: list[tuple] = [
        ("system", table.features, draws, same_system_traces, same_system_traces),
        ("category", table.objects, draws, same_category_traces, _roughly_same_category),
    ]
    for site, labels in groupings.items():
        own = replace(draws, systems=labels.reshape(n_chains, n_draws, -1))
        numbers = range(own.systems.shape[-1])
        kinds.append((f"{site}_label", numbers, own, same_system_traces, same_system_traces))
    for group, names, own, traces, screened in kinds:
        # One chain at a time, as a large table's draws may not fit in memory twice.
        chains = (partial(screened, laid_out_by_item(own[i])) for i in range(n_chains))
        screen = screen_pairs(len(names), chains, n_draws)
        checked, total = checked + screen.n_checked, total + screen.n_pairs
        still += [f"same_{group}[{names[a]}, {names[b]}]" for a, b in screen.still.tolist()]
        worst = np.moveaxis(traces(own, screen.worst), -1, 0)
        for (a, b), trace in zip(screen.worst, worst, strict=True):
            phrase = f"how often {names[a]!r} and {names[b]!r} share a {group}"
            name = f"same_{group}[{names[a]}, {names[b]}]"
            pairs.append(Quantity(name, phrase, trace, PAIR_LIMITS))
    found = judge_sites([*scalars, *values], pairs, divergent_share(draws))
    still = [*found.never_moved, *still]
    return replace(found, never_moved=tuple(still), pairs_checked=checked, pairs_total=total)


def divergent_share(draws: Draws) -> float:
    count, _, divergences = np.zeros(3) if draws.nuts is None else draws.nuts.sum((0, 1))
    return float(divergences / max(count, 1))


def check_draws(model: Model, draws: Draws) -> None:
    """Refuse draws that the program rules out, or that its own sites could not see whole."""
    if not np.isfinite(draws.log_joint).all() or _is_ruled_out(model, draws.flat()):
        own = "" if model.own is None else ", ".join(map(repr, model.own.observed))
        raise InputError(
            "A chain found no solution that the program allows. Check the cell families and "
            f"{f'the sites {own}' if own else 'the table'} for terms that are NaN or -inf."
        )
    on_sticks = model.own is not None and model.own.reading_labels
    used = (draws.n_systems.max(), draws.n_categories.max()) if on_sticks else (0, 0)
    for level, count in zip((model.systems, model.categories), used, strict=True):
        if count > level.n_sticks:
            raise ProgramError(
                f"Site {level.site!r} needs more than its {level.n_sticks} sticks for the sites "
                "that depend on it. Raise them with sticks=."
            )


def _is_ruled_out(model: Model, draws: Draws) -> bool:
    """A large table's cells alone can score lower than a site that rules a solution out."""
    lowest = draws[draws.log_joint.argmin()]
    if model.own is None or not model.weighed or lowest.log_joint > RULED_OUT / 2:
        return False
    with computing():
        labels = lowest.systems, np.maximum(lowest.categories, 0)
        terms = model.own.evaluate(lowest.free, labels).terms
        return not all(terms[site] > RULED_OUT for site in model.own.reading_labels)

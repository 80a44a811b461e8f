"""Find the sites whose values travel with a system."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from ppl_crosscat.errors import NeedsGeneralSampler
from ppl_crosscat.language.group_sites import SystemSites
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.stick_trials import Run, StickTrials, Trial, sources

_MOST_VALUES = 8  # for each system, as they are moved one at a time


def with_system_sites(
    own: OwnSites,
    drawn: np.ndarray,
    partitions: tuple[Partition, Partition],
    columns: Sequence[tuple[int, ...]],
    reason: str,
) -> tuple[OwnSites, np.ndarray]:
    """`own` with such sites set apart, and what is left of the draws of `free` from its prior.

    `columns` are those of each family. If the program has another form, `reason` is raised.
    """

    def first_system(run: Run) -> list[np.ndarray]:
        return [x.ravel()[0] for x in run.priors] + run.parameters

    probe, n_sticks = StickTrials(own, drawn, *partitions), partitions[0].n_sticks
    if not all(probe.looked_up.priors + probe.looked_up.parameters):
        raise NeedsGeneralSampler(f"{reason}, by more than looking a value up by label")
    found = probe.find(first_system, [(n_sticks,)], _MOST_VALUES, list(own.shapes))
    tangled = NeedsGeneralSampler(
        f"{reason}, and not by up to {_MOST_VALUES} values drawn independently for each system"
    )
    if weighed := set(own.shapes) & set(own.weighing):
        raise NeedsGeneralSampler(
            f"{reason}, and the prior of site {min(weighed)!r} on assignments"
        )
    if found is None:
        raise tangled
    sites = SystemSites(**vars(found), parameters={}, reach_cells=np.zeros(0))
    reduced, left = probe.without(found)
    reduced = replace(reduced, by_system=sites)
    parts, terms, values = sources(reduced, left[0], "system", sites)
    trials = probe.trials(found, (None, None, -4.0, 4.0))  # for the rare values of a discrete site
    if readers := [name for name, source in terms.items() if source and name not in found.rows]:
        raise NeedsGeneralSampler(f"site {readers[0]!r} reads a value of each system")
    apart = all(x.is_independent(found) and _sets_own_prior(x, n_sticks) for x in trials)
    if any(jax.tree.leaves(parts.systems)) or not apart:
        raise tangled
    each = zip(parts.families, columns, strict=True)
    leaves = [(family, list(own), x) for family, own in each for x in jax.tree.leaves(family)]
    parameters = {}
    for place, (family, features, source) in enumerate(leaves):
        each_follows = (
            x.follows("parameters", place, x.systems[features] if source else None) for x in trials
        )
        if not all(each_follows):
            raise tangled
        if source:
            varies = any(np.ptp(run.parameters[place]) for x in trials for run in x.alike)
            parameters[place] = varies or not family.is_built_in
    read = frozenset().union(*(source for *_, source in leaves))
    reach = np.concatenate([np.full(x, name in read).ravel() for name, x in found.rows.items()])
    shown, plates = probe.reported(values, trials, [x.systems for x in trials], "features", found)
    sites = replace(sites, sites=shown, parameters=parameters, reach_cells=reach)
    return replace(reduced, by_system=sites, plates=plates), left


def _sets_own_prior(trial: Trial, n_sticks: int) -> bool:
    return all(
        trial.by_stick("priors", place, 1)
        if leaf.shape == (n_sticks,)
        else trial.follows("priors", place, None)
        for place, leaf in enumerate(trial.true.priors)
    )

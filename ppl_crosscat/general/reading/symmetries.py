"""Which discrete sites are labels, and which axes of the other sites they look up."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist

from ppl_crosscat.general.labels import renumbered
from ppl_crosscat.general.model import GeneralModel, Symmetry
from ppl_crosscat.general.reading.probes import Outcome, Probes

_STATES = 6
_MOST_TRIED = 500  # sets of axes


def with_symmetries(model: GeneralModel, probes: Probes) -> GeneralModel:
    listed = [name for name in model.discrete if model.sites[name].listed]
    found, numbered, truncated = list[Symmetry](), set[str](), list(model.truncated)
    for name in listed:
        n_labels = model.sites[name].n_options
        if n_labels < 2 or any(name in x.sites for x in found):
            continue
        # Several sites may take their labels from one set.
        alike = tuple(x for x in listed if model.sites[x].n_options == n_labels)
        best = _best(model, probes, (name,))
        if best is None and len(alike) > 1:
            best = _best(model, probes, alike)
        if best is None:
            continue
        symmetry, changed = best
        found.append(symmetry)
        if not symmetry.complete:
            continue
        numbered |= changed - set(symmetry.sites)
        # Such as sticks, whose order the labels' own prior cares about.
        feeding = {x for site in changed & set(symmetry.sites) for x in model.sites[site].reads}
        sticks = {x for x in feeding if {n_labels - 1, n_labels} & set(model.sites[x].shape[-1:])}
        numbered |= sticks
        if (
            n_labels > 2
            and not model.sites[name].owned
            and any(model.sites[x].share for x in sticks)
        ):
            truncated += symmetry.sites
    following = {x for x, about in model.sites.items() if not about.role and about.reads & numbered}
    return replace(
        model,
        symmetries=tuple(found),
        numbered=frozenset(numbered | following),
        truncated=tuple(truncated),
    )


def _best(
    model: GeneralModel, probes: Probes, sites: tuple[str, ...]
) -> tuple[Symmetry, set[str]] | None:
    """The axes under which the fewest sites change, with those sites. The likelihood must not."""
    n_labels, trials = model.sites[sites[0]].n_options, []
    for _ in range(_STATES):
        state, order = probes.state(), probes.rng.permutation(n_labels)
        if (order == np.arange(n_labels)).all():
            order = np.roll(order, 1)
        trials.append((state, order, probes(state)))
    likelihood = {name for name, about in model.sites.items() if about.role in ("data", "factor")}
    best, least = None, (np.inf, np.inf)
    for axes in itertools.islice(_sets_of_axes(model, trials[0][0], sites, n_labels), _MOST_TRIED):
        symmetry, changed = Symmetry(sites, axes, False), set[str]()
        for state, order, before in trials:
            changed |= _changed(before, probes(renumbered(model, symmetry, state, order)))
            if changed & likelihood:
                break
        else:
            priors = {name for name in changed if model.sites[name].role}
            if (cost := (len(priors - set(sites)), len(priors))) < least:
                best, least = (symmetry._replace(complete=not cost[0]), changed), cost
    return best


def _sets_of_axes(
    model: GeneralModel, state: dict, sites: tuple[str, ...], n_labels: int
) -> Iterator[tuple[tuple[str, int], ...]]:
    """The fewest first; but early on, the first axis of each site that has one."""
    each = []
    for name in model.with_role("latent"):
        # A simplex that is not a Dirichlet has fewer free values than it has entries.
        shape = state[name].shape
        axes = [(name, axis) for axis, n in enumerate(shape) if n == n_labels]
        if axes and (
            shape == model.sites[name].shape or model.sites[name].family is dist.Dirichlet
        ):
            each += [axes] * (name not in sites)
    every = [axis for axes in each for axis in axes]
    for count in range(len(every) + 1):
        if count == 3:
            yield tuple(axes[0] for axes in each)
        yield from itertools.combinations(every, count)


def _changed(before: Outcome, after: Outcome) -> set[str]:
    """A site's terms may change places, so they are summed."""
    totals = {x: (before.terms[x].sum(), after.terms[x].sum()) for x in before.terms}
    values = {x: (before.deterministic[x], after.deterministic[x]) for x in before.deterministic}
    return {
        name
        for name, both in (totals | values).items()
        if not np.allclose(both[0], both[1], 1e-10, 1e-9, True)
    }

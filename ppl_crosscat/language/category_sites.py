"""Find the sites that give each category a value which explains other data."""

import math
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpyro.ops.provenance import eval_provenance
from scipy.special import logsumexp, softmax

from ppl_crosscat.errors import NeedsGeneralSampler
from ppl_crosscat.language.group_sites import CategorySites
from ppl_crosscat.language.own_sites import OwnSites, unravelled
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.stick_trials import StickTrials, Trial, sources

_MOST_VALUES = 2  # for each category, as the nodes multiply
_FIRST_NODES, _MOST_NODES, _MOST_TERMS = 24, 10_000, 2_000_000
_TOLERANCE = 2e-3  # nats, for a category
_ON_EDGE = 1e-4  # the most of a category's posterior that may lie on the outermost nodes
# A likelihood may be flat at most draws from the prior. NaN reaches every point that reads it, and
# the extremes reach the rare values of a discrete site.
_ODD = (None, np.nan, -6.0, 6.0)
_FLOOR = -1e6  # a lower log likelihood would wipe out the digits of a total


class AtValues(NamedTuple):
    """What follows from one category's values."""

    log_prior: Float[Array, "..."]
    points: dict[str, Array]  # the log likelihood of each, were its object in that category
    objects: Float[Array, "... objects"]  # the sum of each one's points that count
    values: dict[str, Array]


def at_values(own: OwnSites, free: Any, values: Any) -> AtValues:
    sites = own.by_category
    assert sites is not None
    run = own.execute(free, category=values)
    points = {name: _floored(run.pointwise[name]) for name in sites.objects}
    totals = jnp.zeros(len(own.table.objects))
    for name, objects in sites.objects.items():
        totals = totals.at[objects].add(jnp.where(own.omitted.get(name, False), 0, points[name]))
    shown = {name: run.values[name] for name in sites.sites}
    return AtValues(_floored(sites.log_prior(run.terms)), points, totals, shown)


def _floored(logs: Array) -> Array:
    return jnp.where(logs > _FLOOR, logs, _FLOOR)


def with_category_sites(
    own: OwnSites, drawn: np.ndarray, partitions: tuple[Partition, Partition]
) -> tuple[OwnSites, np.ndarray]:
    """`own` with any such sites set apart, and what is left of the draws of `free`."""
    probe, sticks = StickTrials(own, drawn, *partitions), tuple(x.n_sticks for x in partitions)
    found, unread = None, _unread_by_parts(own, drawn[0])
    if sticks[1] > 1:
        found = probe.find(lambda run: run.pointwise, [sticks, sticks[1:]], _MOST_VALUES, unread)
    if found is None or set(own.shapes) & set(own.weighing):
        return own, drawn
    sites = CategorySites(**vars(found), feature=0, objects={}, nodes=())
    reduced, left = probe.without(found)
    _, terms, values = sources(replace(reduced, by_category=sites), left[0], "category", sites)
    explained = [name for name, source in terms.items() if source and name not in found.rows]
    if not explained or set(explained) - set(own.weighing):
        return own, drawn
    if not all(probe.looked_up.pointwise[name] for name in explained):
        return own, drawn  # and `vet_sites` sees whether the labels' numbers matter
    sites, answering = _placed(probe, sites, explained)
    _require_placed(replace(reduced, by_category=sites), left[0], answering)
    trials = probe.trials(found, _ODD)
    sticks_of = [_sticks(trial, sites) for trial in trials]
    for trial, own_sticks in zip(trials, sticks_of, strict=True):
        each = (trial.follows("pointwise", x, own_sticks[y]) for x, y in sites.objects.items())
        if not (trial.is_independent(found) and all(each)):
            raise NeedsGeneralSampler(
                f"the points of site {explained[0]!r} do not each read one category's independent "
                "values, all in one system"
            )
    shown, plates = probe.reported(values, trials, sticks_of, "objects", found)
    reduced = replace(reduced, by_category=replace(sites, sites=shown), plates=plates)
    return _with_nodes(reduced, left), left


def _unread_by_parts(own: OwnSites, free: np.ndarray) -> list[str]:
    """The latent sites that set no prior of a partition or of the cells."""

    def parts(**pieces: Array) -> Any:
        return own.execute(pieces).outcome.parts

    read = frozenset().union(
        *jax.tree.leaves(eval_provenance(parts, **unravelled(free, own.shapes)))
    )
    return [name for name in own.shapes if name not in read]


def _sticks(trial: Trial, sites: CategorySites) -> np.ndarray:
    """Each object's, counted through all of them."""
    system = trial.systems[sites.feature]
    return trial.sorts[system] + (system * sites.sticks[1] if len(sites.sticks) > 1 else 0)


def _placed(
    probe: StickTrials, sites: CategorySites, explained: list[str]
) -> tuple[CategorySites, dict[str, np.ndarray]]:
    """Find whose category each data point reads, and in whose system, a bit at a time.

    Also marks the points that were seen to read one.
    """
    systems, sorts = probe.lumped
    versions = np.broadcast_to(np.arange(sites.sticks[-1]) == 1, sites.sticks).ravel().astype(int)

    def on_second_stick(*labels: np.ndarray) -> dict[str, np.ndarray]:
        trials = [probe.trial(sites, versions, *labels, odd=x) for x in _ODD[1:] + (None,) * 4]

        def moved(name: str) -> np.ndarray:
            results = (trial.results("pointwise", name) for trial in trials)
            return np.any([true != each[0] for true, each in results], axis=0)

        return {name: moved(name) for name in explained}

    objects, feature = dict.fromkeys(explained, np.int64(0)), 0
    for bit in range(sorts.shape[1].bit_length()):
        found = on_second_stick(systems, sorts + (np.arange(sorts.shape[1]) >> bit & 1))
        objects = {name: x + (found[name] << bit) for name, x in objects.items()}
    for bit in range(len(systems).bit_length() if len(sorts) > 1 else 0):
        second = sorts + (np.arange(len(sorts)) == 1)[:, None]
        found = on_second_stick(np.arange(len(systems)) >> bit & 1, second)
        feature += int(any(x.any() for x in found.values())) << bit
    places = {name: np.minimum(x, sorts.shape[1] - 1) for name, x in objects.items()}
    placed = replace(sites, feature=min(feature, len(systems) - 1), objects=places)
    return placed, on_second_stick(systems, sorts + 1)


def _require_placed(own: OwnSites, free: np.ndarray, answering: dict[str, np.ndarray]) -> None:
    """A point that was not seen to read a category's values must be the same at any of them."""
    sites = own.by_category
    assert sites is not None
    if all(x.all() for x in answering.values()):
        return
    count = min(4 * _MOST_NODES, 4 * _MOST_TERMS // sum(x.size for x in answering.values()))
    nodes = replace(sites, nodes=(max(int(count ** (1 / len(sites.usual))), 2),) * len(sites.usual))
    points = jax.jit(jax.vmap(lambda x: at_values(own, free, x).points))(nodes.grid()[0])
    for name, scores in points.items():
        if (np.ptp(np.asarray(scores), axis=0) > 0)[~answering[name]].any():
            raise NeedsGeneralSampler(f"site {name!r} seldom depends on the values that it reads")


def _with_nodes(own: OwnSites, drawn: np.ndarray) -> OwnSites:
    """Double each value's nodes until the trial categories score as on a far finer grid."""
    sites = own.by_category
    assert sites is not None
    frees = np.quantile(drawn, [0.25, 0.5, 0.75], axis=0).reshape(3, -1)
    one = jax.jit(jax.vmap(lambda free, x: at_values(own, free, x)[::2], (None, 0)))

    @cache
    def attempt(nodes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """At each of `frees`: the nodes' log weights, and each object's log likelihood there."""
        places, volumes = replace(sites, nodes=nodes).grid()
        priors, objects = map(np.array, zip(*(one(free, places) for free in frees), strict=True))
        return priors + volumes, objects

    def terms(nodes: tuple[int, ...], members: np.ndarray) -> np.ndarray:
        weights, objects = attempt(nodes)
        return weights[..., None] + objects @ members.T

    nodes, most = (_FIRST_NODES,) * len(sites.usual), _MOST_TERMS // len(own.table.objects)
    finest = (int((4 * min(4 * _MOST_NODES, most)) ** (1 / len(nodes))),) * len(nodes)
    while math.prod(nodes) <= min(_MOST_NODES, most):
        members = _trial_categories(attempt(nodes)[1][1].argmax(0))
        now = terms(nodes, members)
        finer = [(*nodes[:i], 2 * n, *nodes[i + 1 :]) for i, n in enumerate(nodes)]
        moved = [abs(logsumexp(terms(x, members), 1) - logsumexp(now, 1)).max() for x in finer]
        if max(moved) > _TOLERANCE:
            nodes = finer[int(np.argmax(moved))]
            continue
        # A narrow peak can fall between the nodes of both grids.
        if abs(logsumexp(terms(finest, members), 1) - logsumexp(now, 1)).max() > 2 * _TOLERANCE:
            nodes = finer[int(np.argmin(nodes))]
            continue
        places = np.indices(nodes).reshape(len(nodes), -1).T
        edge = ((places == 0) | (places == np.subtract(nodes, 1))).any(1)
        if softmax(now, 1)[:, edge].sum(1).max() < _ON_EDGE:
            return replace(own, by_category=replace(sites, nodes=nodes))
        break
    raise NeedsGeneralSampler(
        f"no grid is fine and wide enough for site {next(iter(sites.rows))!r}"
    )


def _trial_categories(peaks: np.ndarray) -> np.ndarray:
    """(trials, objects): none, and runs of similar objects, whose likelihoods are sharpest."""
    ranks = np.argsort(np.argsort(peaks, kind="stable"))
    parts = [n for n in (1, 2, 4, 8, 32) if n < len(peaks)] + [min(len(peaks), 128)]
    runs = [ranks * n // len(ranks) == np.arange(n)[:, None] for n in parts]
    return np.vstack([0 * ranks, *runs]).astype(float)

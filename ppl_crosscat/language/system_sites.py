"""Find the sites whose values travel with a system (Neal 2000, algorithm 8).

The fast sampler takes a system's prior and families from a run in which every stick has that
system's values. Here that is tried against true runs, in which the sticks differ.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.ops.provenance import eval_provenance

from ppl_crosscat.errors import NeedsGeneralSampler
from ppl_crosscat.language.own_sites import OwnSites, SystemSites, unravelled
from ppl_crosscat.language.partitioning import Partition

MOST_VALUES = 8  # for each system, as they are moved one at a time
_TRIALS, _VERSIONS = 100, 4


class _Run(NamedTuple):
    priors: list[np.ndarray]  # the parameters of the categories' prior, for every stick
    parameters: list[np.ndarray]  # of the families
    terms: dict[str, np.ndarray]
    values: dict[str, np.ndarray]


class _Trial(NamedTuple):
    """A solution whose sticks each have one of a few versions of the values."""

    versions: np.ndarray  # of each stick
    systems: np.ndarray
    true: _Run
    alike: list[_Run]  # with one version at every stick, and no labels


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
    probe = _Probe(own, drawn, *partitions)
    rows = {name: at for name, at in probe.places.items() if probe.has_rows(at)}
    size = sum(at[0].size for at in rows.values())
    if not 0 < size <= MOST_VALUES or set(own.shapes) & set(own.weighing):
        raise NeedsGeneralSampler(reason)
    first = np.concatenate([at[0].ravel() for at in rows.values()])
    shapes = {name: own.shapes[name] for name in rows}
    quartiles = np.quantile(drawn[:, first], [0.25, 0.5, 0.75], axis=0)
    sites = SystemSites(shapes, quartiles, {}, {}, np.ones(size, bool))
    kept = {name: shape for name, shape in own.shapes.items() if name not in rows}
    reduced = replace(own, shapes=kept, by_system=sites)
    left = np.delete(drawn, np.concatenate([at.ravel() for at in rows.values()]), axis=1)
    parts, terms, values = _sources(reduced, left[0])
    trials = [probe.trial(list(rows.values())) for _ in range(_TRIALS)]
    if (
        any(jax.tree.leaves(parts.systems))
        or any(source for name, source in terms.items() if name not in rows)
        or not all(_priors_hold(trial, shapes, partitions[0].n_sticks) for trial in trials)
    ):
        raise NeedsGeneralSampler(reason)
    parameters, place = {}, 0
    for family, features in zip(parts.families, columns, strict=True):
        for source in jax.tree.leaves(family):
            if not all(_follows(x, "parameters", place, x.systems[list(features)] if source else None) for x in trials):
                raise NeedsGeneralSampler(reason)
            if source:
                varies = any(np.ptp(run.parameters[place]) for x in trials for run in x.alike)
                parameters[place] = varies or not family.is_built_in
            place += 1
    varying = {name: _by_feature(name, trials) for name, source in values.items() if source}
    by_feature = (("features", len(own.table.features)),)
    plates = {**own.plates, **{name: by_feature + own.plates[name][1:] for name in varying}}
    read = frozenset().union(*jax.tree.leaves(parts.families))
    reach = np.concatenate([np.full(at[0].size, name in read) for name, at in rows.items()])
    sites = sites._replace(parameters=parameters, sites=varying, reach_cells=reach)
    return replace(reduced, by_system=sites, plates=plates), left


def _sources(own: OwnSites, free: np.ndarray) -> Any:
    """An evaluation with, in place of each array, the systems' sites that it is computed from."""
    assert own.by_system is not None
    given = unravelled(own.by_system.usual, own.by_system.rows)
    return eval_provenance(lambda **system: own.execute(free, system=system).outcome, **given)


class _Probe:
    def __init__(
        self, own: OwnSites, drawn: np.ndarray, systems: Partition, categories: Partition
    ) -> None:
        self.drawn, self.rng = drawn, np.random.default_rng(0)
        self.sticks, self.shape = (systems.n_sticks, categories.n_sticks), own.table.shape
        self.places = unravelled(np.arange(own.size), own.shapes)
        self.lumped = np.zeros(self.shape[1], int), np.zeros((systems.n_sticks, self.shape[0]), int)

        def run(free: Any, labels: Any) -> _Run:
            execution = own.execute(free, labels)
            parts, terms, values = execution.outcome
            priors = execution.observations[0].categories.prior
            return _Run(jax.tree.leaves(priors), jax.tree.leaves(parts.families), terms, values)

        self._run = jax.jit(run)

    def run(self, free: np.ndarray, labels: Any = None) -> _Run:
        return jax.tree.map(np.asarray, self._run(free, labels or self.lumped))

    def has_rows(self, at: np.ndarray) -> bool:
        """Whether a site has an entry for each stick, of which the first stick reads only its own."""

        def first_stick(free: np.ndarray) -> list[np.ndarray]:
            run = self.run(free)
            return [x.ravel()[0] for x in run.priors] + run.parameters

        if at.ndim == 0 or len(at) < self.sticks[0]:
            return False
        for one, other in zip(self.drawn[:20], self.drawn[20:], strict=False):
            mixed = one.copy()
            mixed[at[1:]] = other[at[1:]]
            if not all(map(_close, first_stick(one), first_stick(mixed))):
                return False
        return True

    def trial(self, rows: list[np.ndarray]) -> _Trial:
        rng, (n_objects, n_features) = self.rng, self.shape
        sources = self.drawn[rng.choice(len(self.drawn), _VERSIONS + 1, replace=False)]
        versions = rng.integers(_VERSIONS, size=max(map(len, rows)))

        def with_versions(versions: np.ndarray) -> np.ndarray:
            free = sources[-1].copy()
            for at in rows:
                free[at] = sources[:, at[0]][versions[: len(at)]]
            return free

        used = (rng.integers(n, size=rng.integers(8) + 1) for n in self.sticks)
        systems, sorts = map(rng.choice, used, (n_features, (self.sticks[0], n_objects)))
        alike = [self.run(with_versions(0 * versions + x)) for x in range(_VERSIONS)]
        return _Trial(versions, systems, self.run(with_versions(versions), (systems, sorts)), alike)


def _priors_hold(trial: _Trial, shapes: dict[str, tuple[int, ...]], n_sticks: int) -> bool:
    """The sticks' values are independent, and each sets the prior of its own system's sort."""
    for name, (length, *_) in shapes.items():
        each = np.array([run.terms[name] for run in trial.alike])
        if not _close(trial.true.terms[name], each[trial.versions[:length]].mean()):
            return False
    return all(
        _by_stick(trial, "priors", place)
        if leaf.shape == (n_sticks,)
        else _follows(trial, "priors", place, None)
        for place, leaf in enumerate(trial.true.priors)
    )


def _by_feature(name: str, trials: list[_Trial]) -> bool:
    """Whether a site has an entry for each feature, and not for each stick."""
    if all(_by_stick(trial, "values", name) for trial in trials):
        return False
    if all(_follows(trial, "values", name, trial.systems) for trial in trials):
        return True
    raise NeedsGeneralSampler(f"site {name!r} depends on the values of several systems")


def _by_stick(trial: _Trial, field: str, key: Any) -> bool:
    true, each = _results(trial, field, key)
    if true.ndim == 0 or len(true) > len(trial.versions):
        return False
    return _close(true, each[trial.versions[: len(true)], 0])


def _follows(trial: _Trial, field: str, key: Any, sticks: np.ndarray | None) -> bool:
    """Whether each entry is as the values of one of the `sticks` make it; or, of none, constant."""
    true, each = _results(trial, field, key)
    if sticks is None:
        return _close(true, each)
    if true.shape[:1] != sticks.shape:
        return False
    return _close(true, each[trial.versions[sticks], np.arange(len(sticks))])


def _results(trial: _Trial, field: str, key: Any) -> tuple[np.ndarray, np.ndarray]:
    true, *each = (getattr(run, field)[key] for run in (trial.true, *trial.alike))
    return true, np.stack(each)


def _close(first: Any, second: Any) -> bool:
    return np.allclose(first, second, 1e-6, 1e-9, equal_nan=True)

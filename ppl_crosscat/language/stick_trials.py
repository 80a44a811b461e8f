"""Trying whether sites are `GroupSites`.

The fast sampler takes what follows for a group from a run in which every stick has that group's
values. Here that is set against true runs, in which the sticks differ.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.ops.provenance import eval_provenance

from ppl_crosscat.errors import NeedsGeneralSampler
from ppl_crosscat.language.execution import Evaluation
from ppl_crosscat.language.group_sites import GroupSites
from ppl_crosscat.language.look_ups import only_looks_up
from ppl_crosscat.language.own_sites import OwnSites, unravelled
from ppl_crosscat.language.partitioning import Partition

_TRIALS, _VERSIONS = 100, 4
_PAIRS = 20  # of draws, to see whether the first stick reads the others


class Run(NamedTuple):
    priors: list[np.ndarray]  # the parameters of the categories' prior, for every stick
    parameters: list[np.ndarray]  # of the families
    terms: dict[str, Any]
    values: dict[str, Any]
    pointwise: dict[str, Any]  # of the sites that depend on the assignments


class Trial(NamedTuple):
    """A solution whose sticks each have one of a few versions of the values."""

    versions: np.ndarray  # of each stick, in one row
    systems: np.ndarray
    sorts: np.ndarray
    true: Run
    alike: list[Run]  # with one version at every stick, and every item on the first

    def is_independent(self, sites: GroupSites) -> bool:
        """Whether the sticks' log densities add up."""
        each = np.array([sites.log_prior(run.terms) for run in self.alike])
        return close(sites.log_prior(self.true.terms), each[self.versions].mean())

    def follows(self, field: str, key: Any, sticks: np.ndarray | None) -> bool:
        """Whether a result's entries are as the values at these sticks make them; or constant."""
        true, each = self.results(field, key)
        if sticks is None:
            return close(true, each)
        if true.shape[: sticks.ndim] != sticks.shape:
            return False
        return close(true, each[self.versions[sticks], *np.indices(sticks.shape)])

    def by_stick(self, field: str, key: Any, n_axes: int) -> bool:
        """Whether a result's first axes run over the sticks, or over the first of them."""
        true, each = self.results(field, key)
        if true.ndim < n_axes or (count := math.prod(true.shape[:n_axes])) > len(self.versions):
            return False
        rows = true.reshape(count, *true.shape[n_axes:])
        return close(rows, each[self.versions[:count], *(0,) * n_axes])

    def results(self, field: str, key: Any) -> tuple[np.ndarray, np.ndarray]:
        true, *each = (getattr(run, field)[key] for run in (self.true, *self.alike))
        return true, np.stack(each)


class StickTrials:
    def __init__(
        self, own: OwnSites, drawn: np.ndarray, systems: Partition, categories: Partition
    ) -> None:
        """`drawn` are draws of `free` from its prior."""
        self.own, self.drawn, self.rng = own, drawn, np.random.default_rng(0)
        self.n_sticks, (n_objects, n_features) = (
            (systems.n_sticks, categories.n_sticks),
            own.table.shape,
        )
        self.places = unravelled(np.arange(own.size), own.shapes)
        self.lumped = np.zeros(n_features, int), np.zeros((systems.n_sticks, n_objects), int)

        def run(free: Any, labels: Any) -> Run:
            execution = own.execute(free, labels)
            parts, terms, values = execution.outcome
            priors = jax.tree.leaves(execution.observations[0].categories.prior)
            points = {x: y for x, y in execution.pointwise.items() if x in own.weighing}
            return Run(priors, jax.tree.leaves(parts.families), terms, values, points)

        self._run = jax.jit(run)
        self.looked_up: Run = only_looks_up(partial(run, drawn[0]), self.lumped)

    def find(
        self,
        seen: Callable[[Run], Any],
        shapes: Sequence[tuple[int, ...]],
        most: int,
        among: Sequence[str],
    ) -> GroupSites | None:
        """Those sites of which only the first stick is `seen` when every item is on it.

        Their first axes are at least as long as one of `shapes`, and alike. None if they have more
        than `most` values for each stick.
        """
        found = {}
        for name in among:
            at = self.places[name]
            fitting = (
                len(x)
                for x in shapes
                if at.ndim >= len(x) and all(np.greater_equal(at.shape[: len(x)], x))
            )
            if n_axes := next((n for n in fitting if self._reads_first(seen, at, n)), 0):
                found[name] = at.shape[:n_axes]
        if len(set(found.values())) != 1:
            return None
        sticks = found[next(iter(found))]
        first = {name: self.places[name][(0,) * len(sticks)] for name in found}
        places = np.concatenate([np.ravel(at) for at in first.values()])
        quartiles = np.quantile(self.drawn[:, places], [0.25, 0.5, 0.75], axis=0)
        sites = GroupSites({name: at.shape for name, at in first.items()}, sticks, quartiles, {})
        return sites if len(places) <= most else None

    def _reads_first(self, seen: Callable[[Run], Any], at: np.ndarray, n_axes: int) -> bool:
        later = at.reshape(math.prod(at.shape[:n_axes]), -1)[1:]
        for one, other in zip(self.drawn[:_PAIRS], self.drawn[_PAIRS:], strict=False):
            mixed = one.copy()
            mixed[later] = other[later]
            if not all(map(close, *(jax.tree.leaves(seen(self.run(x))) for x in (one, mixed)))):
                return False
        return True

    def without(self, sites: GroupSites) -> tuple[OwnSites, np.ndarray]:
        """The program, and the draws, with those sites taken out of `free`."""
        kept = {name: shape for name, shape in self.own.shapes.items() if name not in sites.rows}
        gone = np.concatenate([self.places[name].ravel() for name in sites.rows])
        return replace(self.own, shapes=kept), np.delete(self.drawn, gone, axis=1)

    def run(self, free: np.ndarray, labels: Any = None) -> Run:
        return jax.tree.map(np.asarray, self._run(free, labels or self.lumped))

    def trials(self, sites: GroupSites, odd: Sequence[float | None] = (None,)) -> list[Trial]:
        """They take the `odd` values of `trial` in turn."""
        rng, (systems, sorts) = self.rng, self.lumped

        def labels(n_sticks: int, shape: tuple[int, ...]) -> np.ndarray:
            """Few groups or many, of even sizes or mostly with one member or two."""
            n_groups = min(int(n_sticks ** rng.random() + 0.5), n_sticks)
            weights = np.append(1, np.full(n_groups - 1, shape[-1] ** -rng.random()))
            return rng.choice(
                rng.permutation(n_sticks)[:n_groups], shape, p=weights / weights.sum()
            )

        def trial(number: int) -> Trial:
            solution = map(labels, self.n_sticks, (systems.shape, sorts.shape))
            versions = rng.integers(_VERSIONS, size=math.prod(sites.sticks))
            return self.trial(sites, versions, *solution, odd=odd[number % len(odd)])

        return list(map(trial, range(_TRIALS)))

    def trial(
        self, sites: GroupSites, versions: np.ndarray, *labels: np.ndarray, odd: float | None = None
    ) -> Trial:
        """The versions are draws from the prior, except that version 1 is any `odd` value."""
        sources = self.drawn[self.rng.choice(len(self.drawn), _VERSIONS + 1, replace=False)]
        sources[1] = sources[1] if odd is None else odd

        def with_versions(versions: np.ndarray) -> np.ndarray:
            free = sources[-1].copy()
            for name in sites.rows:
                at = self.places[name].reshape(len(versions), -1)
                free[at] = sources[:, at[0]][versions]
            return free

        alike = [self.run(with_versions(0 * versions + x)) for x in range(_VERSIONS)]
        return Trial(
            versions, labels[0], labels[1], self.run(with_versions(versions), labels), alike
        )

    def reported(
        self,
        sources: dict[str, Any],
        trials: list[Trial],
        sticks: list[np.ndarray],
        plate: str,
        sites: GroupSites,
    ) -> tuple[dict[str, bool], dict]:
        """`GroupSites.sites`, and all the plates once those are by item.

        `sticks` are those of the items in each trial.
        """
        shown, plates = {}, dict(self.own.plates)
        for name in (name for name, source in sources.items() if source):
            if not self.looked_up.values[name]:
                raise NeedsGeneralSampler(f"site {name!r} does more than look a value up by label")
            if all(x.by_stick("values", name, len(sites.sticks)) for x in trials):
                shown[name] = False
            elif all(x.follows("values", name, own) for x, own in zip(trials, sticks, strict=True)):
                shown[name] = True
            else:
                raise NeedsGeneralSampler(f"site {name!r} depends on the values of several groups")
            n_axes = 1 if shown[name] else len(sites.sticks)
            plates[name] = ((plate, len(sticks[0])), *plates[name][n_axes:])
        return shown, plates


def sources(own: OwnSites, free: np.ndarray, level: str, sites: GroupSites) -> Evaluation:
    """An evaluation with, in place of each array, those of the sites that it is computed from."""

    def evaluate(**values: Any) -> Evaluation:
        return own.execute(free, **{level: values}).outcome  # type: ignore[arg-type]

    return eval_provenance(evaluate, **unravelled(sites.usual, sites.rows))


def close(first: Any, second: Any) -> bool:
    return np.allclose(first, second, 1e-6, 1e-9, equal_nan=True)

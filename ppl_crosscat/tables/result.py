"""The result of a fit to a table."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import position
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.crossing import in_separate_modes
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.memory import check_pointwise, require_memory
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.sampler import Run
from ppl_crosscat.runner.traces import summarise_traces
from ppl_crosscat.tables import summaries
from ppl_crosscat.tables.diagnostics import diagnose
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.for_arviz import for_arviz
from ppl_crosscat.tables.posterior.draws import Draws, together
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities, site_log_probabilities
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.sampler import TableSampler
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.tables.solution import (
    Solution,
    Sort,
    named_groups,
    named_solution,
    telling_features,
)
from ppl_crosscat.tables.storage import DrawsAndMoves, StoredTableFit, Truncation

Pairs = Iterable[tuple[str, str]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableFit(StoredTableFit):
    """A posterior over systems of categories, sampled or exact. Made by `fit` or `load`."""

    @cached_property
    def best(self) -> Solution:
        """The most probable solution if the fit is exact, and otherwise the best one found."""
        return named_solution(self.best_draw, self.table)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        if self.exact is not None:
            return Diagnostics(True, "Exact: every solution was enumerated.")
        counts = {"accepted": self.run.accepted.sum(0), "proposed": self.run.proposed.sum(0)}
        totals = pd.DataFrame(counts, self.settings.moves).groupby(level=0, sort=False).sum()
        acceptance = {str(name): a / p for name, a, p in totals.itertuples() if p}
        found = diagnose(self.run.draws, self.table, self.sites, self._groupings())
        found = replace(found, acceptance=acceptance)
        apart = in_separate_modes(found, self.settings)
        return found.failing(self.advice_on_modes) if apart else found

    @property
    def advice_on_modes(self) -> str:
        if self.run.draws.other_origin:
            return super().advice_on_modes
        return (
            "The chains stay in separate modes, so report what holds in all of them: the stable "
            "groups that `fit` prints, or stable_findings(fit)."
        )

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood of an exact fit; None for a sampled one or a procedure."""
        return None if self.exact is None else self.exact.log_evidence

    def n_systems(self) -> pd.Series:
        """The probability of each number of systems."""
        probability = summaries.n_systems(self._source)
        index = pd.RangeIndex(1, len(probability) + 1, name="n_systems")
        return pd.Series(probability, index, name="probability", copy=True)

    def same_system(self) -> pd.DataFrame:
        """The probability that two features share a system (at least one, under `overlap`)."""
        names = list(self.table.features)
        return pd.DataFrame(summaries.same_system(self._source), names, names, copy=True)

    def same_category(self, feature: str | None = None) -> pd.DataFrame:
        """The probability that two objects share a category, in the system of `feature`.

        With no feature, the system is taken at random from those of each solution.
        """
        names = list(self.table.objects)
        what = f"A matrix of {len(names):,} by {len(names):,} objects"
        require_memory(24 * len(names) ** 2, what, "Use best or sorts(), which have no pairs.")
        return pd.DataFrame(together(*self.sorts(feature)), names, names)

    def top_sorts(self, n: int = 5, feature: str | None = None) -> list[Sort]:
        """The `n` most probable sorts of the objects; `feature` is as in `same_category`."""
        sorts, probability = self.sorts(feature)
        order = np.argsort(-probability, kind="stable")[: whole_number("n", n, 1)]
        return [
            Sort(named_groups(sorts[i], self.table.objects), float(probability[i])) for i in order
        ]

    def sorts(self, feature: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Every sort as a row of labels, and its probability; `feature` is as above."""
        index = None if feature is None else position(feature, self.table.features, "feature")
        sorts, probability = summaries.sorts(self._source, index)
        if not probability.any():
            raise InputError(f"No outcome of {self.settings.model} attends to {feature!r}.")
        return sorts, probability

    def learned(self) -> pd.DataFrame:
        """The posterior mean, spread and 90% interval of each value at the program's own sites."""
        values = self.run.draws.values.items()
        return summarise_traces(self.sites.traces(*site, self.table) for site in values)

    def to_arviz(
        self, feature_pairs: Pairs = (), object_pairs: Pairs = (), log_likelihood: bool = False
    ) -> Any:
        """The draws in the installed ArviZ's own type, with a trace for each pair named.

        `log_likelihood` adds that group for `az.loo` and `az.compare`, with a variable for the
        cells and one for each observed site. `observed_data` then lists the cells as it does.
        """
        sites, scores = self._log_likelihoods() if log_likelihood else (self.sites, None)
        pairs = list(feature_pairs), list(object_pairs)
        return from_tree(for_arviz(self.table, self.run.draws, sites, *pairs, scores))

    def _log_likelihoods(self) -> tuple[Sites, Any]:
        posterior, cells = self.verified().posterior_of_model(), self.table.observed
        now, draws = Sites.of(posterior.model), self.run.draws
        sites = Sites(now.axes | self.sites.axes, now.observed)  # format 1 kept only the cells
        n_points = sum(int(data.points.sum()) for data in sites.observed.values())
        check_pointwise(draws.log_joint.size, int(cells.sum()) + n_points)
        of_cells = cell_log_probabilities(posterior, draws, self.table, cells)
        return sites, (of_cells, site_log_probabilities(posterior, draws))

    def _groupings(self) -> dict[str, np.ndarray]:
        """The labels of any partitions besides the systems and categories."""
        return {}

    @property
    def read_model(self) -> Model:
        """What the engine read from the program."""
        return self.posterior_of_model().model

    def posterior_of_model(self) -> Posterior:
        """What scores the draws."""
        return (self.code or self.with_code().code).posterior

    @classmethod
    def _fields_of(cls, sampler: TableSampler, run: Run) -> dict[str, Any]:
        model, states = sampler.model, run.states
        climbs = Chains(sampler, states).each(lambda x: (x, sampler.climb(x, run.draws[x.number])))
        slots = np.max([state.slots for state in states], axis=0).tolist()
        return {
            "table": model.table,
            "settings": replace(run.settings, path=sampler.path),
            "truncation": Truncation.of(model, slots, tuple(slots) != sampler.first_slots),
            "run": DrawsAndMoves(run.draws, *np.stack([x.move_counts for x in states], axis=1)),
            "best_draw": _highest(itertools.chain(*climbs)),
            "libraries": tuple(filter(None, map(sampler.library_of, states))),
            "tuning": states[0].tuning if model.learns else None,
            "sites": Sites.of(model),
            "signature": sampler.signature_of(run.draws),
        }

    def _resumed(self, sampler: TableSampler) -> Run:
        settings, run, states = self.settings, self.run, []
        if tuple(map(program_name, sampler.moves)) != settings.moves:
            raise InputError(f"The fit used the moves {', '.join(settings.moves)}; pass the same.")
        for chain, library in itertools.zip_longest(range(settings.chains), self.libraries):
            state = sampler.start(settings.seed, chain)
            state.sweeps, state.tuning = settings.sweeps, self.tuning or state.tuning
            state.move_counts = np.stack([run.proposed[chain], run.accepted[chain]])
            states.append(sampler.placed(state, run.draws[chain, -1], library))
        return Run(settings, run.draws, tuple(states))

    def _was_made_by(self, sampler: TableSampler) -> bool:
        return sampler.made(self.run.draws, self.signature)

    def _extended(self, sampler: Any, run: Run, options: RunOptions) -> Self:
        longer, before = super()._extended(sampler, run, options), self.truncation
        slots = tuple(np.maximum(longer.truncation.slots, before.slots).tolist())
        return replace(
            longer,
            truncation=replace(before, slots=slots, grown=before.grown or slots != before.slots),
            best_draw=_highest([self.best_draw, longer.best_draw]),
        )

    @property
    def _source(self) -> Draws | Exact:
        return self.run.draws if self.exact is None else self.exact

    def _repr_html_(self) -> str:
        rows = [
            (
                len(system.features),
                len(system.categories),
                ", ".join(telling_features(system, self.table).index[:8]),
            )
            for system in self.best.systems
        ]
        index = pd.RangeIndex(1, len(rows) + 1, name="system")
        return as_html(
            repr(self)[1:-1], pd.DataFrame(rows, index, ["features", "categories", "most telling"])
        )

    def __repr__(self) -> str:
        return (
            f"<Fit of {self.settings.model} to {self.table!r}: best log joint "
            f"{self.best.log_joint:.2f}. {self.diagnostics.verdict}>"
        )


def _highest(solutions: Iterable[Draws]) -> Draws:
    return max(solutions, key=lambda solution: float(solution.log_joint))

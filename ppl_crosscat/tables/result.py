"""The result of a fit to a table."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_crosscat.data.table import Table, position
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError, Interrupted, whole_number
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import ModelLike, find_program, recorded_model
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.diagnostics import Diagnostics, diagnose, with_small_runs
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.progress import check_same_model, resume, stages
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.runner.rounds import Rounds
from ppl_crosscat.runner.settings import Settings, Truncation
from ppl_crosscat.tables import storage as layout
from ppl_crosscat.tables.collapsed.best import best_solution
from ppl_crosscat.tables.collapsed.library import Pool, Sets
from ppl_crosscat.tables.effort import check_pointwise, check_storage, require_memory
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.paths import choose_moves
from ppl_crosscat.tables.posterior import summaries as posterior
from ppl_crosscat.tables.posterior.cell_scores import cell_log_probabilities, site_log_probabilities
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.sampler import Run
from ppl_crosscat.tables.sites import Sites, site_traces, summarise
from ppl_crosscat.tables.solution import (
    Solution,
    Sort,
    named_groups,
    named_solution,
    telling_features,
)

Pairs = Iterable[tuple[str, str]]


@dataclass(frozen=True, eq=False, repr=False)
class TableFit(Fit):
    """A posterior over systems of categories, sampled or exact. Made by `fit` or `load`."""

    table: Table
    settings: Settings
    truncation: Truncation
    seconds: dict[str, float]
    run: Run  # for an exact fit, independent draws
    best_draw: Draws
    exact: Exact | None = None
    libraries: tuple[tuple[Pool, Sets], ...] = ()  # what each chain's jumps propose from
    tuning: Tuning | None = None  # of NUTS, if values are learned
    sites: Sites = field(default_factory=Sites)
    # Code is never saved, so a loaded fit has none.
    code: tuple[Model, tuple[Callable, ...]] | None = field(default=None)

    @cached_property
    def best(self) -> Solution:
        """The most probable solution if the fit is exact, and otherwise the best one found."""
        return named_solution(self.best_draw, self.table)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        if self.exact is not None:
            return Diagnostics(True, "Exact: every solution was enumerated.")
        found = diagnose(self.run, self.settings.moves, self.table, self.sites)
        return with_small_runs(found, self.settings.unmixed)

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood of an exact fit; None for a sampled one or a procedure."""
        return None if self.exact is None or self.settings.procedure else self.exact.log_evidence

    def n_systems(self) -> pd.Series:
        """The probability of each number of systems."""
        probability = posterior.n_systems(self._source)
        index = pd.RangeIndex(1, len(probability) + 1, name="n_systems")
        return pd.Series(probability, index, name="probability", copy=True)

    def same_system(self) -> pd.DataFrame:
        """The probability that two features share a system (at least one, under `overlap`)."""
        names = list(self.table.features)
        return pd.DataFrame(posterior.same_system(self._source), names, names, copy=True)

    def same_category(self, feature: str | None = None) -> pd.DataFrame:
        """The probability that two objects share a category, in the system of `feature`.

        With no feature, the system is taken at random from those of each solution.
        """
        names = list(self.table.objects)
        what = f"A matrix of {len(names):,} by {len(names):,} objects"
        require_memory(24 * len(names) ** 2, what, "Use best or sorts(), which have no pairs.")
        return pd.DataFrame(posterior.together(*self.sorts(feature)), names, names)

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
        sorts, probability = posterior.sorts(self._source, index)
        if not probability.any():
            raise InputError(f"No outcome of {self.settings.model} attends to {feature!r}.")
        return sorts, probability

    def learned(self) -> pd.DataFrame:
        """The posterior mean, spread and 90% interval of each value at the program's own sites."""
        values = self.run.draws.values.items()
        return summarise(site_traces(*site, self.table, self.sites) for site in values)

    def to_arviz(
        self, feature_pairs: Pairs = (), object_pairs: Pairs = (), log_likelihood: bool = False
    ) -> Any:
        """The draws in the installed ArviZ's own type, with a trace for each pair named.

        `log_likelihood` adds that group for `az.loo` and `az.compare`, with a variable for the
        cells and one for each observed site. `observed_data` then lists the cells as it does.
        """
        draws, sites, scores = self.run.draws, self.sites, None
        if log_likelihood:
            model, cells = self.verified().read_model, self.table.observed
            now = Sites.of(model)  # a fit of format 1 kept no data but the cells
            sites = Sites(now.axes | sites.axes, now.observed)
            n_points = sum(int(data.points.sum()) for data in sites.observed.values())
            check_pointwise(draws.log_joint.size, int(cells.sum()) + n_points)
            of_cells = cell_log_probabilities(model, draws, self.table, cells)
            scores = of_cells, site_log_probabilities(model, draws)
        pairs = list(feature_pairs), list(object_pairs)
        return from_tree(layout.for_arviz(self.table, draws, sites, *pairs, scores))

    def with_code(
        self,
        model: ModelLike | None = None,
        arguments: Mapping[str, Any] | None = None,
        moves: Sequence[Callable | str] | None = None,
    ) -> "TableFit":
        """Give a loaded fit its program and moves again, where they are not built in.

        `arguments` are needed only for values that JSON cannot hold.
        """
        settings = self.settings
        if settings.procedure:
            raise InputError(
                f"{settings.model} is a procedure, so its fit has no likelihood and no chains to "
                "extend. For more draws, fit it again."
            )
        program = find_program(model or recorded_model(settings.model, settings.built_in))
        read = read_program(program, self.table, {**settings.arguments, **(arguments or {})})
        read = replace(read, refinement=settings.refinement)
        check_same_model(read, settings, self.run.draws)
        chosen = choose_moves(moves or settings.moves, read) if settings.moves else ()
        return replace(self, code=(read, chosen))

    def resume_chains(self, executor: Executor | None = None) -> Chains:
        """The chains, as they stood after their last draws."""
        if self.exact is not None:
            raise InputError("An exact fit has no chains to extend.")
        return resume(
            *self._code(), self.settings, self.run.draws, self.libraries, self.tuning, executor
        )

    def extend(
        self,
        draws: int | None = None,
        *,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> "TableFit":
        """A new fit with the draws that a longer run would have made; by default as many again."""
        began, settings = time.perf_counter(), self.settings
        draws = settings.draws if draws is None else whole_number("draws", draws, 1)
        chains = self.verified().resume_chains(executor)
        n_systems = self.run.draws.categories.shape[-2]
        check_storage(
            chains.model, settings.chains, settings.draws + draws, chains.blocked, n_systems
        )
        rounds = Rounds(
            replace(settings, draws=settings.draws + draws, max_sweeps=None, stopped="requested"),
            parts=[self.run],
        )
        try:
            with stages(chains, progress) as stage:
                list(rounds.advance(chains, stage))
        except KeyboardInterrupt:
            rounds.settings = replace(rounds.settings, stopped="interrupted")
            raise Interrupted(self._extended(chains, rounds, began)) from None
        return self._extended(chains, rounds, began)

    def _extended(self, chains: Chains, rounds: Rounds, began: float) -> "TableFit":
        settings, run = rounds.so_far()  # type: ignore[misc]
        found = best_solution(chains, run.draws)
        spent = chains.call.split(time.perf_counter() - began)
        slots = np.maximum(chains.slots, self.truncation.slots).tolist()
        grown = self.truncation.grown or tuple(slots) != self.truncation.slots
        return replace(
            self,
            settings=replace(settings, max_sweeps=self.settings.max_sweeps),
            truncation=replace(self.truncation, slots=tuple(slots), grown=grown),
            seconds={name: seconds + spent[name] for name, seconds in self.seconds.items()},
            run=run,
            best_draw=max(self.best_draw, found, key=lambda draw: float(draw.log_joint)),
        )

    def to_tree(self) -> xr.DataTree:
        return layout.for_saving(self)

    @property
    def read_model(self) -> Model:
        """What the engine read from the program."""
        return self._code()[0]

    def verified(self) -> "TableFit":
        """This fit with its code, unless something that the code reads has changed since."""
        if self.code is None:
            return self.with_code()
        model, moves = self.code
        if not model.runs_users_code:
            return self
        model = model.retraced()
        check_same_model(model, self.settings, self.run.draws)
        return replace(self, code=(model, moves))

    def _code(self) -> tuple[Model, tuple[Callable, ...]]:
        return self.code or self.with_code()._code()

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

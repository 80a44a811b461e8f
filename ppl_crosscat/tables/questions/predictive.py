"""Putting a question to a fit's draws, and averaging their answers."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl_crosscat.data.newcomers import Rows, read_newcomers
from ppl_crosscat.errors import (
    ConvergenceWarning,
    InputError,
    ProgramError,
    checked_seed,
    whole_number,
)
from ppl_crosscat.language.vetting import vet_cells
from ppl_crosscat.runner.memory import require_memory
from ppl_crosscat.tables.exact.forecasting import ExactForecast
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.forecasting import Forecast, Forecaster
from ppl_crosscat.tables.questions.average import Average
from ppl_crosscat.tables.result import TableFit

_WORK = 2e9  # numbers handled, over all the draws asked
_LEAST_DRAWS, _MOST_DRAWS = 16, 1000
_AT_ONCE = 2**21


def check_fit(fit: object, warn: bool = True, depth: int = 3) -> None:
    """Refuse what has no posterior over plain systems, and warn of chains that disagree."""
    if not isinstance(fit, TableFit):
        raise InputError(f"This needs a fit to a table, and not a {type(fit).__name__}.")
    if what := fit.run.draws.other_origin:
        raise InputError(f"This cannot be asked of {fit.settings.model}, which is {what}.")
    if warn and not fit.diagnostics.converged:
        warnings.warn(fit.diagnostics.verdict, ConvergenceWarning, stacklevel=depth)


class Predictive:
    """Evenly spaced draws of every chain. Each half of a chain is a batch, for the errors.

    An exact fit instead has one forecast, `exact`, which is a batch by itself.
    """

    def __init__(self, fit: TableFit, draws: int | None, seed: int = 0, warn: bool = True) -> None:
        check_fit(fit, warn, depth=4)
        self.fit, self.table = fit, fit.table
        self.model = fit.verified().posterior_of_model().model
        self.wanted = None if draws is None else whole_number("draws", draws, 1)
        self.rng = np.random.default_rng(checked_seed(seed))
        most = max(fit.run.draws.categories.max(), fit.best_draw.categories.max())
        self.forecaster = Forecaster(self.model, int(most) + 2)
        self.exact = None
        if fit.exact is not None:
            self.exact = ExactForecast(self.model, fit.exact, fit.settings.max_systems)

    @property
    def n_batches(self) -> int:
        return 1 if self.exact else 2 * self.fit.settings.chains

    @property
    def n_slots(self) -> int:
        return (self.exact.shared if self.exact else self.forecaster).n_slots

    def average(self, size: int, factors: np.ndarray | None = None) -> Average:
        """For answers of that size. Only a prediction may weigh the batches by `factors`."""
        return Average(self.n_batches, size, mixed=self.fit.diagnostics.converged, factors=factors)

    def exact_within(self, work: float) -> ExactForecast | None:
        """Past a minute or so of work, an exact fit answers from its draws, with an error."""
        if work > _WORK:
            self.exact = None
        return self.exact

    def draws(self, work: float = 0) -> Iterator[tuple[int, Draws]]:
        """Each with its batch. `work` is what the question adds to the cost of a draw."""
        n_chains, n_draws = self.fit.run.draws.log_joint.shape
        steps = self._steps(work)
        for chain in range(n_chains):
            for step in steps:
                yield 2 * chain + int(2 * step >= n_draws), self.fit.run.draws[chain, step]

    def forecasts(self, work: float = 0) -> Iterator[tuple[int, Forecast]]:
        if self.exact:
            return iter([(0, self.exact)])
        return ((batch, self.forecaster(draw)) for batch, draw in self.draws(work))

    def _steps(self, work: float) -> np.ndarray:
        n_chains, n_draws = self.fit.run.draws.log_joint.shape
        columns = sum(block.depth * len(block.columns) for block in self.forecaster.blocks)
        usual = np.clip(
            _WORK / (work + 4 * columns * len(self.table.objects)), _LEAST_DRAWS, _MOST_DRAWS
        )
        count = min(n_draws, -(-int(self.wanted or usual) // n_chains))
        return ((np.arange(count) + 0.5) * n_draws / count).astype(int)

    @cached_property
    def best(self) -> Forecast:
        """That of the best solution, with any learned values at their usual place."""
        draw, draws = self.fit.best_draw, self.fit.run.draws
        free = np.median(draws.free, (0, 1)) if self.model.learns else np.zeros(0)
        return self.forecaster(replace(draw, free=free))

    def require_open(self, what: str) -> None:
        """The program must say how one more object or feature would be placed."""
        own, level = self.model.own, self.model.systems
        if self.model.weighed or self.model.parts.systems.exchangeable() is None:
            site = own.weighing[0] if own is not None and own.weighing else level.site
            raise ProgramError(f"Site {site!r} is written for this table, and cannot place {what}.")


class Newcomers:
    """New objects, and what each solution makes of them."""

    def __init__(self, predictive: Predictive, rows: Rows) -> None:
        predictive.require_open("a new object")
        model, shared = predictive.model, predictive.forecaster
        self.table = table = read_newcomers(rows, predictive.table)
        places = shared.places(table.values)
        for row, j in np.argwhere((places < 0) & table.observed & shared.listed)[:1]:
            allowed = ", ".join(f"{x:g}" for x in shared.levels[:20, j] if not np.isnan(x))
            allowed += ", ..." if len(shared.levels) > 20 else ""
            raise InputError(
                f"Row {table.objects[row]!r}, column {table.features[j]!r}: the fit allows "
                f"{allowed}, and not {table.values[row, j]:g}."
            )
        for block, family in zip(model.blocks, model.parts.families, strict=True):
            vet_cells(block, family, table)
        self._level, self._feature = np.nonzero(~np.isnan(shared.levels))
        self.work = len(table.objects) * shared.n_slots * (20 + 20 * (~shared.listed).sum())
        n_systems = predictive.fit.run.draws.categories.shape[-2]
        if predictive.exact and predictive.exact_within(
            len(table.objects) * predictive.exact.seating_work()
        ):
            n_systems = predictive.exact.systems.max() + 1
        require_memory(
            8 * len(table.objects) * (3 * len(self._level) + 4 * n_systems * predictive.n_slots),
            f"A question about {len(table.objects):,} objects",
            "Ask about fewer at a time.",
        )
        self._hits = places[:, self._feature] == self._level
        self._measured = bool(table.observed[:, ~shared.listed].any())

    def place(self, forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        """Each one's log probability, and its chances of (objects, systems, slots)."""
        return forecast.seat(self.fits(forecast))

    def fits(self, forecast: Forecast) -> np.ndarray:
        """(objects, systems, slots): the log probability of each one's cells there."""
        rows, members = self.table.values, np.eye(forecast.systems.max() + 1)[forecast.systems]
        scores = np.zeros((len(rows), members.shape[1], forecast.shared.n_slots))
        logs = forecast.log_chances[self._level, :, self._feature]
        for system in range(members.shape[1]):
            own = forecast.systems[self._feature] == system
            scores[:, system] += self._hits[:, own].astype(float) @ logs[own]
        for some in in_parts(len(rows) * self._measured, scores.shape[2] * rows.shape[1]):
            scores[some] += (forecast.log_density(rows[some]) @ members).swapaxes(1, 2)
        return scores


def in_parts(n_rows: int, cost: int) -> Iterator[slice]:
    size = max(1, _AT_ONCE // cost)
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))

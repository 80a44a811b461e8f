"""Run a procedure, and give its outcome the form of a fit."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError, blaming
from ppl_crosscat.language.attention import Attention
from ppl_crosscat.language.execution import Program, program_name
from ppl_crosscat.language.known import Known
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.procedures import IGNORED, Learners, Outcome, Sorter
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner.chains import score_draws
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.progress import progress_bar
from ppl_crosscat.runner.settings import Settings, Truncation
from ppl_crosscat.tables.checking.parts import require_consistent_parts
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.procedures.listed import ListedSolver
from ppl_crosscat.tables.procedures.outcomes import (
    Drawn,
    Stages,
    list_sorts,
    sample_sorts,
    thin_out,
)
from ppl_crosscat.tables.procedures.sampled import SampledSolver, SubsetEffort
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sampler import Run

DEFAULT_EFFORT = SubsetEffort(warmup=40, thin=1, max_sweeps=2500)
MAX_SIDE, MAX_CELLS = 1000, 100_000
_MAX_HELD = 100_000_000  # learners times features
_GROWTH = 3
_FEW_FEATURES, _DRAWS_EACH = 8, 4


def fit_procedure(
    table: Table,
    procedure: Program,
    arguments: Mapping[str, Any],
    settings: Settings,
    progress: bool | None,
    began: float,
) -> TableFit:
    """Given a budget, try again with more learners and longer runs until the fit converges."""
    if max(table.shape) > MAX_SIDE or table.values.size > MAX_CELLS:
        raise InputError(
            f"A procedure takes at most {MAX_SIDE:,} objects, {MAX_SIDE:,} features and "
            f"{MAX_CELLS:,} cells, and this table is {table.shape[0]:,} by {table.shape[1]:,}."
        )
    if settings.chains * settings.draws * sum(table.shape) > _MAX_HELD:
        most = _MAX_HELD // sum(table.shape)
        raise InputError(f"For this table, chains times draws can be at most {most:,}.")
    call, scale = Compiler(), 1
    with progress_bar(progress, " sweeps") as bar:
        while True:
            attempt = _Attempt(table, settings, scale, call, bar.update)
            found = attempt.fit(attempt.follow(procedure, arguments), began)
            if settings.method == "exact" or settings.max_sweeps is None or settings.chains == 1:
                return found
            scale *= _GROWTH
            converged = found.diagnostics.converged
            # Runs that did not mix have had the whole budget already.
            if converged or found.diagnostics.unmixed or not attempt.effort.allows(_GROWTH):
                stopped: Any = "converged" if converged else "budget"
                return replace(found, settings=replace(found.settings, stopped=stopped))


class _Attempt:
    def __init__(
        self,
        table: Table,
        settings: Settings,
        scale: int,
        call: Compiler,
        tick: Callable[[int], object],
    ) -> None:
        self.table, self.settings, self.call = table, settings, call
        self.rng = np.random.default_rng([settings.seed, scale])
        budget = settings.max_sweeps or DEFAULT_EFFORT.max_sweeps
        self.effort = SubsetEffort(scale * settings.warmup, scale * settings.thin, budget)
        self.model = cache(lambda sorter, transposed: _read(sorter, table, transposed))

        @cache
        def solver(sorter: Sorter, transposed: bool) -> Any:
            model, seed = self.model(sorter, transposed), self.rng.integers(2**63, size=1).tolist()
            if settings.method == "exact":
                return ListedSolver(model, call)
            return SampledSolver(model, seed, settings.chains, self.effort, call, tick)

        self.solver = solver
        if settings.method == "exact":
            self.learners = Learners(table, solver)
        else:
            room = _MAX_HELD // (settings.chains * sum(table.shape))
            # On a wide table each learner needs its own run, which then serves a few draws.
            each = _DRAWS_EACH if len(table.features) > _FEW_FEATURES else 1
            count = settings.chains * min(-(-scale * settings.draws // each), room)
            self.learners = Learners(table, solver, self.rng, count)

    def follow(self, procedure: Program, arguments: Mapping[str, Any]) -> Outcome:
        name = program_name(procedure)
        with blaming(name), computing():
            outcome = procedure(self.learners, **arguments)
        shape = len(self.learners), len(self.table.features)
        if not isinstance(outcome, Outcome) or np.shape(outcome.systems) != shape:
            raise ProgramError(f"{name} must return an Outcome with a row of systems a learner.")
        return outcome._replace(systems=np.asarray(outcome.systems).astype(int))

    def fit(self, outcome: Outcome, began: float) -> TableFit:
        settings, solver = self.settings, self.solver(outcome.sorter, False)
        exact, (draws, best, unmixed) = self._draw(outcome, solver)
        model, shape = self.model(outcome.sorter, False), draws.log_joint.shape
        whole = Draws.concatenate([_completed(best), _completed(draws.flat())], axis=0)
        scores = score_draws(model, whole, self.call)
        no_moves = np.zeros((settings.chains, 0), int)
        ran = {"warmup": self.effort.warmup, "thin": self.effort.thin, "unmixed": unmixed.mean()}
        return TableFit(
            self.table,
            replace(settings, **({"stopped": "exact"} if exact else ran)),
            Truncation((0, 0), 0.0, (int(draws.n_systems.max()), solver.n_slots), False),
            self.call.split(time.perf_counter() - began),
            Run(replace(draws, log_joint=scores[1:].reshape(shape)), no_moves, no_moves),
            replace(whole[0], log_joint=scores[0]),
            exact,
        )

    def _draw(self, outcome: Outcome, solver: Any) -> tuple[Exact | None, Drawn]:
        learners, shape = self.learners, (self.settings.chains, self.settings.draws)
        if self.settings.method == "exact":
            return list_sorts(solver, Stages.of(outcome, learners.weights)[0], shape, self.rng)
        weights = learners.weights.reshape(shape[0], -1) + np.finfo(float).tiny
        kept = thin_out(self.rng, weights, shape[1])
        kept += weights.shape[1] * np.arange(shape[0])[:, None]
        outcome = outcome._replace(systems=outcome.systems[kept.ravel()])
        stages, which = Stages.of(outcome, np.full(kept.size, 1 / kept.size))
        drawn = sample_sorts(solver, stages, which.reshape(shape), outcome.power, self.rng)
        return None, drawn._replace(unmixed=np.maximum(drawn.unmixed, learners["doubtful"][kept]))


def _read(sorter: Sorter, table: Table, transposed: bool) -> Model:
    """The sorter as CrossCat, whose scores then also rank whole solutions."""

    def sorting(table: Table) -> None:
        systems = partition("system", table.features, sorter.prior, sticks=2)
        categories = partition("category", table.objects, sorter.prior, systems, sticks=2)
        observe("cells", table, sorter.family, systems, categories)

    if isinstance(sorter.prior, Known | Attention) or sorter.prior.max_groups is not None:
        raise ProgramError("A Sorter needs a prior such as DirichletProcess or PitmanYor.")
    model = read_program(sorting, table, {})
    if not sorter.family.is_conjugate or any(map(np.ndim, jax.tree.leaves(sorter.family))):
        raise ProgramError("A Sorter needs a conjugate family that treats all features alike.")
    require_consistent_parts(model)
    flipped = Table(table.values.T, table.features, table.objects)
    return read_program(sorting, flipped, {}) if transposed else model


def _completed(draws: Draws) -> Draws:
    """The ignored features become a last system, with a single category."""
    ignored, counts = draws.systems == IGNORED, draws.n_systems
    systems = np.where(ignored, counts[:, None], draws.systems)
    categories = np.pad(np.maximum(draws.categories, 0), ((0, 0), (0, 1), (0, 0)))
    return Draws.from_slots(systems, categories, draws.log_joint)

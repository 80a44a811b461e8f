"""A procedure as a sampler. Its draws are the outcomes of simulated learners."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError, blaming
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import Program, program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.procedures import IGNORED, Learners, Outcome, Sorter
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.sampler import Effort, NextRound, Run, Sampler, Step
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.checking.parts import require_consistent_parts
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.diagnostics import diagnose
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import Draws, stored
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.procedures.fixed import FixedSolver, SeenEnough
from ppl_crosscat.tables.procedures.listed import ListedSolver
from ppl_crosscat.tables.procedures.outcomes import (
    Drawn,
    Stages,
    list_sorts,
    sample_sorts,
    thin_out,
)
from ppl_crosscat.tables.procedures.sampled import SampledSolver, SubsetEffort
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.tables.summaries import scalar_traces

BATCH_DRAWS = 1000  # from each chain. All the learners of a batch share their searches.
MAX_SIDE, MAX_CELLS = 1000, 100_000
_MAX_UNMIXED = 0.02
_MAX_HELD = 100_000_000  # learners times features
_GROWTH = 3
_FEW_FEATURES, _DRAWS_EACH = 8, 4
_TRIAL_LEARNERS = 16


@dataclass(frozen=True, eq=False)
class ProcedureDraws(Draws):
    """Systems are numbered in the procedure's own order, and an ignored feature has `ABSENT`."""

    other_origin = "a procedure"

    # The share of a draw's sorts that rest on small runs which failed.
    unmixed: Float[Any, " *draws"] = stored(default=None)


@dataclass(frozen=True)
class ProcedureState:
    """The same for every chain, as a batch is drawn for all of them together."""

    seed: int
    warmup: int = 0  # of each small run
    max_sweeps: int = 2500
    batches: int = 0
    best: Draws | None = None  # the first batch's likeliest outcome
    n_slots: int = 0


class ProcedureSampler(Sampler[ProcedureState, Any]):
    """Sweeps are those of each small run, at its first attempt."""

    def __init__(self, table: Table, procedure: Program, arguments: Mapping[str, Any]) -> None:
        if max(table.shape) > MAX_SIDE or table.values.size > MAX_CELLS:
            raise InputError(
                f"A procedure takes at most {MAX_SIDE:,} objects, {MAX_SIDE:,} features and "
                f"{MAX_CELLS:,} cells, and this table is {table.shape[0]:,} by {table.shape[1]:,}."
            )
        self.table, self.procedure, self.arguments = table, procedure, dict(arguments)

    @property
    def effort(self) -> Effort:
        return Effort(warmup=40, draws=BATCH_DRAWS, thin=1, max_sweeps=ProcedureState.max_sweeps)

    def start(self, seed: int, chain: int) -> ProcedureState:
        return ProcedureState(seed)

    def warm_up_steps(self, settings: Settings, earlier: Run | None) -> list[Step]:
        def begin(chains: Chains) -> None:
            budget = settings.max_sweeps or self.effort.max_sweeps
            state = ProcedureState(settings.seed, settings.warmup, budget)
            chains.states = (state,) * settings.chains

        return [begin]

    def draws_at_once(self, thin: int) -> int:
        return BATCH_DRAWS

    def run(self, state: ProcedureState, draws: int, thin: int) -> tuple[ProcedureState, Draws]:
        """One batch, for a chain by itself."""
        found = self.sample(chains := Chains(self, [state]), draws, thin)
        return chains.states[0], found[0]

    def sample(self, chains: Chains, draws: int, thin: int) -> Draws:
        state, n_chains = chains.states[0], len(chains.states)
        rng = np.random.default_rng([state.seed, thin, state.batches])
        effort = SubsetEffort(state.warmup, thin, state.max_sweeps)
        solvers = self._solvers(
            lambda model: SampledSolver(model, int(rng.integers(2**63)), effort, self, chains)
        )
        # On a wide table each learner needs its own run, which then serves a few draws.
        each = _DRAWS_EACH if len(self.table.features) > _FEW_FEATURES else 1
        count = min(-(-thin * draws // each), _MAX_HELD // (n_chains * sum(self.table.shape)))
        outcome = self._follow(learners := Learners(self.table, solvers, rng, n_chains * count))
        solver = solvers(outcome.sorter, False)
        weights = learners.weights.reshape(n_chains, count) + np.finfo(float).tiny
        kept = thin_out(rng, weights, draws) + count * np.arange(n_chains)[:, None]
        outcome = outcome._replace(systems=outcome.systems[kept.ravel()])
        stages, which = Stages.of(outcome, np.full(kept.size, 1 / kept.size))
        drawn = sample_sorts(solver, stages, which.reshape(kept.shape), outcome.power, rng)
        found, best = self._scored(drawn, solver.model)
        state = replace(
            state,
            batches=state.batches + 1,
            best=state.best or best,
            n_slots=max(state.n_slots, solver.n_slots),
        )
        chains.states = (state,) * n_chains
        return replace(found, unmixed=np.maximum(drawn.unmixed, learners["doubtful"][kept]))

    def enumerate(self, settings: Settings) -> tuple[Exact, Run]:
        """Follow every outcome, and take independent draws."""
        solvers = self._solvers(lambda model: ListedSolver(model, self.call))
        outcome = self._follow(learners := Learners(self.table, solvers))
        solver, stages = solvers(outcome.sorter, False), Stages.of(outcome, learners.weights)[0]
        rng = np.random.default_rng([settings.seed, 1])
        exact, drawn = list_sorts(solver, stages, (settings.chains, settings.draws), rng)
        draws, best = self._scored(drawn, solver.model)
        state = ProcedureState(settings.seed, best=best, n_slots=solver.n_slots)
        return exact, Run(replace(settings, stopped="exact"), draws, (state,))

    def _solvers(self, make: Callable[[Model], Any]) -> Callable[[Sorter, bool], Any]:
        return cache(lambda sorter, transposed: make(_read(sorter, self.table, transposed)))

    def _follow(self, learners: Learners) -> Outcome:
        name = program_name(self.procedure)
        with blaming(name), computing():
            outcome = self.procedure(learners, **self.arguments)
        shape = len(learners), len(self.table.features)
        if not isinstance(outcome, Outcome) or np.shape(outcome.systems) != shape:
            raise ProgramError(f"{name} must return an Outcome with a row of systems a learner.")
        return outcome._replace(systems=np.asarray(outcome.systems).astype(int))

    def _scored(self, drawn: Drawn, model: Model) -> tuple[ProcedureDraws, Draws]:
        """The draws and the best outcome, with their log joints as solutions of CrossCat."""
        draws, scorer = drawn.draws, CollapsedSampler(Posterior(model), ())
        whole = Draws.concatenate([_completed(drawn.best), _completed(draws.flat())], axis=0)
        scorer.call = self.call
        scores = scorer.log_joints(whole)
        log_joint = scores[1:].reshape(draws.log_joint.shape)
        best = replace(whole[0], log_joint=scores[0])
        return ProcedureDraws(draws.systems, draws.categories, log_joint), best

    def join(self, parts: Sequence[Draws], axis: int) -> Draws:
        return Draws.concatenate(parts, axis)

    def take(self, draws: Draws, index: Any) -> Draws:
        return draws[index]

    def label_free(self, draws: Draws) -> dict[str, np.ndarray]:
        return scalar_traces(draws)

    def diagnose(self, run: Run) -> Diagnostics:
        return with_small_runs(diagnose(run.draws, self.table, Sites()), run.draws.unmixed.mean())

    def next_round(self, settings: Settings, found: Diagnostics) -> NextRound | None:
        """More learners and longer small runs, unless some have had the whole budget already."""
        effort = SubsetEffort(settings.warmup, settings.thin, settings.max_sweeps or 0)
        if found.unmixed or not effort.allows(_GROWTH):
            return None
        longer = replace(settings, warmup=_GROWTH * settings.warmup, thin=_GROWTH * settings.thin)
        return NextRound(longer, keeps_draws=False)

    def least_budget(self, settings: Settings) -> int:
        return 1

    def require_room(self, settings: Settings, first: object = None) -> None:
        if settings.chains * settings.draws > (most := _MAX_HELD // sum(self.table.shape)):
            raise InputError(f"For this table, chains times draws can be at most {most:,}.")

    @property
    def runs_users_code(self) -> bool:
        return not is_built_in(self.procedure)

    def data_digest(self) -> str:
        return self.table.digest()

    def fingerprint(self, state: object) -> np.ndarray:
        return self.signature

    @cached_property
    def signature(self) -> np.ndarray:
        """What a few learners ask and conclude, if the only sorts are some fixed ones."""
        seen: list[np.ndarray] = []
        solvers = self._solvers(lambda model: FixedSolver(model, self.call, seen))
        learners = Learners(self.table, solvers, np.random.default_rng(0), _TRIAL_LEARNERS)
        with suppress(SeenEnough):
            outcome = self._follow(learners)
            solvers(outcome.sorter, False)
            seen += [outcome.systems, learners.weights, np.array([outcome.nested, outcome.power])]
        return np.array([np.sin(np.arange(1, x.size + 1)) @ x.ravel() for x in seen])


def with_small_runs(diagnostics: Diagnostics, unmixed: float) -> Diagnostics:
    """A procedure's draws can agree on the whole while each rests on a run that was stuck."""
    if unmixed <= _MAX_UNMIXED:
        return diagnostics
    runs = "runs of the single system model whose chains disagreed"
    failed = diagnostics.failing(f"{unmixed:.0%} of the sorts rest on {runs}.")
    return replace(failed, unmixed=float(unmixed))


def _read(sorter: Sorter, table: Table, transposed: bool) -> Model:
    """The sorter as CrossCat, whose scores then also rank whole solutions."""

    def sorting(table: Table) -> None:
        systems = partition("system", table.features, sorter.prior, sticks=2)
        categories = partition("category", table.objects, sorter.prior, systems, sticks=2)
        observe("cells", table, sorter.family, systems, categories)

    if sorter.prior.departure or sorter.prior.max_groups is not None:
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

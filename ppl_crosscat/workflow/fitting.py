"""The entry point: fit a hypothesis to a table."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np

from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, checked_seed, whole_number
from ppl_crosscat.generalization.fitting import WARMUP, fit_trials
from ppl_crosscat.generalization.fitting import default_budget as trials_budget
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.generalization.setup import Setup
from ppl_crosscat.language.arguments import bind_arguments
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.procedures import is_procedure
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import BUILT_IN_MODELS, ModelLike, find_model, model_name
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.settings import Settings, Truncation, plain
from ppl_crosscat.tables.attention.enumeration import enumeration_of
from ppl_crosscat.tables.checking.parts import require_consistent_parts
from ppl_crosscat.tables.collapsed.moves.catalogue import find_moves, is_blocked
from ppl_crosscat.tables.effort import DRAWS, check_storage, default_draws, default_effort
from ppl_crosscat.tables.paths import choose_moves, describe_path, require_collapsible
from ppl_crosscat.tables.posterior.state import most_slots
from ppl_crosscat.tables.procedures.sampler import DEFAULT_EFFORT, fit_procedure
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sampler import Run
from ppl_crosscat.workflow.sampling import Venue, sample

_PRIOR_WARMUP = 1500


@overload
def fit(
    table: Trials,
    model: ModelLike | None = ...,
    arguments: Mapping[str, Any] | None = ...,
    **options: Any,
) -> TrialsFit: ...
@overload
def fit(
    table: TableLike,
    model: ModelLike | None = ...,
    arguments: Mapping[str, Any] | None = ...,
    **options: Any,
) -> TableFit: ...
def fit(
    table: "TableLike | Trials",
    model: ModelLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    method: Literal["mcmc", "exact", "map"] = "mcmc",
    seed: int = 0,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int | None = None,
    max_sweeps: int | None = None,
    moves: Sequence[Callable | str] | None = None,
    max_systems: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    **unknown: Any,
) -> TableFit | TrialsFit:
    """Infer a table's systems of categories, or the traits of the people who made some trials.

    Args:
        table: Anything that `read_table` takes, or the result of `read_trials`.
        model: A program or procedure, a built-in name, "FILE.py" or "FILE.py:function".
            By default "crosscat" or, for trials, "mixed_sampling".
        arguments: The program's arguments, such as `{"alpha": 1.0}`.
        method: "exact" enumerates a small table, and "map" finds each participant's mode.
        seed: The same seed and settings give the same result.
        chains: How many chains to run, from dispersed starts.
        warmup: Sweeps spent first on scouting for modes; 5,000 by default, fewer on larger tables.
        draws: Draws a chain. By default the chains keep 1,000 draws from ever longer rounds,
            until one converges or `max_sweeps` is reached.
        thin: Sweeps between draws (in the first round); 2 by default, 1 on large tables.
        max_sweeps: The budget for each chain when `draws` is not given.
        moves: The moves of one sweep, in order; by default `DEFAULT_MOVES` or, on a
            large table, `BLOCKED_MOVES`.
        max_systems: With method "exact", allow no more systems than this.
        progress: Whether to show a bar on stderr; by default, only on a terminal.
        checkpoint: A file in which to keep the run. The same call goes on from it.
        executor: A `concurrent.futures.Executor` or a Dask client, to run the chains.

    Raises:
        Interrupted: On Ctrl-C, with the draws so far.
    """
    began = time.perf_counter()
    of_trials = isinstance(table, Trials)
    if unknown:
        raise InputError(f"fit has no option {next(iter(unknown))!r}. A model's go in arguments.")
    if method not in (methods := ("mcmc", "map" if of_trials else "exact")):
        raise InputError(f"method must be {' or '.join(map(repr, methods))} here, not {method!r}.")
    if of_trials and (moves, max_systems) != (None, None):
        raise InputError("moves and max_systems do not apply to trials.")
    for_chains = {"warmup": warmup, "thin": thin, "max_sweeps": max_sweeps, "moves": moves}
    for name, value in ({"max_systems": max_systems} if method == "mcmc" else for_chains).items():
        if value is not None:
            raise InputError(f"{name} does not apply to method {method!r}.")
    if draws is not None and max_sweeps is not None:
        raise InputError(
            "Give draws for a run of fixed length or max_sweeps for a budget, not both."
        )
    if model is None:
        model = "mixed_sampling" if of_trials else "crosscat"
    program, arguments = find_model(model), arguments or {}
    name = program_name(program)
    if (checkpoint, executor) != (None, None) and (
        of_trials or is_procedure(program) or method != "mcmc"
    ):
        raise InputError("checkpoint and executor apply only to sampling a program on a table.")
    settings = Settings(
        model=model_name(model),
        built_in=BUILT_IN_MODELS.get(name) is program,
        arguments=plain(arguments if of_trials else bind_arguments(program, arguments)),
        method=method,
        seed=checked_seed(seed),
        chains=whole_number("chains", chains, 1, 1000),
        draws=DRAWS if draws is None else whole_number("draws", draws, 1),
        stopped="requested",
    )
    given = warmup, thin, max_sweeps
    if isinstance(table, Trials):
        setup = Setup.of(table, program, arguments)
        settings = _with_effort(settings, given, (WARMUP, 1, trials_budget(setup)), draws)
        if max_sweeps is not None:
            whole_number("max_sweeps", max_sweeps, settings.sweeps)
        if method == "map":
            settings = replace(settings, chains=1, draws=1)
        return fit_trials(setup, settings, progress, began)
    if is_procedure(program):
        if moves is not None or max_systems is not None:
            raise InputError(f"{name} is a procedure, which takes neither moves nor max_systems.")
        settings = _with_effort(replace(settings, procedure=True), given, DEFAULT_EFFORT, draws)
        return fit_procedure(read_table(table), program, arguments, settings, progress, began)
    read = read_program(program, read_table(table), arguments)
    require_consistent_parts(read)
    if method == "exact":
        return _enumerate(read, settings, max_systems, began)
    settings, chosen = plan_sampling(read, settings, moves, draws, given)
    return sample(read, chosen, settings, Venue(began, progress, checkpoint, executor))


def plan_sampling(
    model: Model,
    settings: Settings,
    moves: Sequence[Callable | str] | None,
    draws: int | None,
    given: tuple,
) -> tuple[Settings, tuple[Callable, ...]]:
    """Choose the moves, and whatever is None of the draws, warm-up, thinning and budget."""
    chosen = choose_moves(moves, model)
    settings = replace(
        settings,
        draws=default_draws(model) if draws is None else whole_number("draws", draws, 1),
        moves=tuple(map(program_name, chosen)),
    )
    settings = _with_effort(settings, given, default_effort(model, is_blocked(chosen)), draws)
    if draws is None:
        budget = max(settings.max_sweeps or 0, settings.sweeps) if given[2] is None else given[2]
        settings = replace(settings, max_sweeps=whole_number("max_sweeps", budget, settings.sweeps))
    check_storage(model, settings.chains, settings.draws, is_blocked(chosen))
    return settings, chosen


def _with_effort(settings: Settings, given: tuple, usual: tuple, draws: int | None) -> Settings:
    """Each tuple has the warm-up, the thinning and the budget."""
    if settings.method != "mcmc":
        return settings
    names = zip(("warmup", "thin", "max_sweeps"), given, usual, (0, 1, 1), strict=True)
    warmup, thin, budget = (
        default if value is None else whole_number(name, value, least)
        for name, value, default, least in names
    )
    return replace(settings, warmup=warmup, thin=thin, max_sweeps=budget if draws is None else None)


def fit_reduced(
    model: Model, name: str, seed: int, chains: int = 4, progress: bool | None = None
) -> TableFit:
    """Sample a model from which some data has been taken."""
    require_collapsible(model.table, "A fit with some of the data left out")
    moves = find_moves(None, model)
    effort = default_effort(model, False)
    warmup = effort.warmup if model.table.observed.any() else _PRIOR_WARMUP
    settings = Settings(name, False, {}, "mcmc", seed, chains, DRAWS, "requested", warmup, 2)
    budget = max(effort.budget, settings.sweeps)
    settings = replace(settings, moves=tuple(map(program_name, moves)), max_sweeps=budget)
    return sample(model, moves, settings, Venue(time.perf_counter(), progress))


def _enumerate(model: Model, settings: Settings, max_systems: int | None, began: float) -> TableFit:
    if max_systems is not None:
        max_systems = whole_number("max_systems", max_systems, 1)
    require_collapsible(model.table, "Enumeration")
    check_storage(model, settings.chains, settings.draws, blocked=False)
    enumeration = enumeration_of(model, max_systems)
    draws = enumeration.sample(
        np.random.default_rng(settings.seed), settings.chains, settings.draws
    )
    no_moves = np.zeros((settings.chains, 0), int)
    best, exact = enumeration.best(), enumeration.posterior()
    return TableFit(
        model.table,
        replace(settings, stopped="exact", max_systems=max_systems, path=describe_path(model)),
        Truncation.of(model, most_slots(model), grown=False),
        enumeration.call.split(time.perf_counter() - began),
        Run(draws, no_moves, no_moves),
        best,
        exact,
        code=(model, ()),
    )

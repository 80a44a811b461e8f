"""The entry point: fit a hypothesis to a table or to trials."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

import numpy as np

from ppl_crosscat.data.read import TableLike
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, checked_seed, whole_number
from ppl_crosscat.general.enumeration import Listing
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.sampling.moves import GENERAL_MOVES
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.generalization.sampling.maximum import find_maxima
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.models.lookup import ModelLike
from ppl_crosscat.runner.checkpoints import Progress
from ppl_crosscat.runner.contract import vet_chains, vet_starts
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.rounds import RunOptions, run_chains, with_effort
from ppl_crosscat.runner.sampler import Run, Sampler
from ppl_crosscat.runner.sampler_fit import SamplerFit
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.checking.parts import require_consistent_parts
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler, require_collapsible
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sampler import DRAWS, TableSampler
from ppl_crosscat.tables.storage import DrawsAndMoves, Truncation
from ppl_crosscat.workflow.hypotheses import Hypothesis, read_data
from ppl_crosscat.workflow.samplers import (
    asks_for_general,
    choose_sampler,
    collapsed_sampler,
    enumeration_of,
    find_code,
    posterior_of,
    result_of,
)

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
) -> Any:
    """Infer a table's systems of categories, or the traits of the people who made some trials.

    Args:
        table: Anything that `read_table` takes, or the result of `read_trials`.
        model: A program or procedure, a built-in name, "FILE.py" or "FILE.py:function".
            By default "crosscat" or, for trials, "mixed_sampling".
        arguments: The program's arguments, such as `{"alpha": 1.0}`.
        method: "exact" enumerates a small table, and "map" finds each participant's mode.
        seed: The same seed and settings give the same result.
        chains: How many chains to run, from dispersed starts.
        warmup: Sweeps spent first on scouting for modes; by default up to 5,000.
        draws: Draws a chain. By default the chains keep 1,000 draws from ever longer rounds,
            until one converges or `max_sweeps` is reached.
        thin: Sweeps between draws (in the first round); 2 by default, 1 on large tables.
        max_sweeps: The budget for each chain when `draws` is not given.
        moves: The moves of one sweep, in order; by default `DEFAULT_MOVES` or, on a
            large table, `BLOCKED_MOVES`. The general sampler has `GENERAL_MOVES`.
        max_systems: With method "exact", allow no more systems than this.
        progress: Whether to show a bar on stderr; by default, only on a terminal.
        checkpoint: A file in which to keep the run. The same call goes on from it.
        executor: A `concurrent.futures.Executor` or a Dask client, to run the chains.

    Raises:
        Interrupted: On Ctrl-C, with the draws so far.
    """
    options = RunOptions(progress, checkpoint, executor)
    if unknown:
        raise InputError(f"fit has no option {next(iter(unknown))!r}. A model's go in arguments.")
    data = read_data(table)
    if method not in (methods := ("mcmc", "map" if isinstance(data, Trials) else "exact")):
        raise InputError(f"method must be {' or '.join(map(repr, methods))} here, not {method!r}.")
    effort: dict[str, Any] = {"warmup": warmup, "thin": thin, "max_sweeps": max_sweeps}
    unused: dict[str, Any] = {} if method == "exact" else {"max_systems": max_systems}
    if method != "mcmc":
        unused |= {**effort, "moves": moves, "checkpoint": checkpoint, "executor": executor}
    for name, value in unused.items():
        if value is not None:
            raise InputError(f"{name} does not apply to method {method!r}.")
    hypothesis = Hypothesis.of(data, model, arguments, general=asks_for_general(moves))
    settings = hypothesis.settings(method, seed, chains)
    if method == "exact":
        return fit_exactly(hypothesis, settings, options, draws, max_systems)
    sampler = choose_sampler(hypothesis, moves)
    if method == "map":
        return _fit_by_maximum(sampler, settings, options)
    return fit_by_sampling(sampler, settings, options, draws=draws, **effort)


def run_sampler(
    sampler: Sampler,
    *,
    seed: int = 0,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int | None = None,
    max_sweeps: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
) -> SamplerFit:
    """Run a `Sampler` of your own until it converges. The settings are as in `fit`."""
    if not isinstance(sampler, Sampler):
        raise InputError(f"run_sampler takes an instance of a Sampler, not {sampler!r}.")
    counts = checked_seed(seed), whole_number("chains", chains, 1, 1000)
    settings = Settings(type(sampler).__name__, False, {}, "mcmc", *counts, 1, "requested")
    settings = with_effort(sampler, settings, warmup, draws, thin, max_sweeps)
    options = RunOptions(progress, checkpoint, executor)
    sampler = sampler.retraced()
    vet = partial(vet_chains, sampler, seed=settings.seed, digest=sampler.data_digest())
    vet_starts(sampler, settings.seed)
    return run_chains(sampler, settings, options, result_of, vet=vet)


def fit_by_sampling(
    sampler: Sampler,
    settings: Settings,
    options: RunOptions,
    *,
    starts: Sequence[Draws] = (),
    **effort: int | None,
) -> Any:
    """`effort` is as in `with_effort`. The chains of a table warm up from any `starts`."""
    start, settings = None, with_effort(sampler, settings, **effort)
    if isinstance(sampler, TableSampler | GeneralSampler):
        settings = replace(settings, moves=tuple(map(program_name, sampler.moves)))
    if isinstance(sampler, TableSampler):
        require_consistent_parts(sampler.model)
        settings = replace(settings, refinement=sampler.model.refinement)
        if starts:
            first = (sampler.start(settings.seed, chain) for chain in range(settings.chains))
            start = Progress(settings, tuple(map(sampler.placed, first, starts)))
    return run_chains(sampler, settings, options, result_of, start)


def fit_reduced(model: Model, name: str, seed: int, chains: int, options: RunOptions) -> TableFit:
    """Sample a model from which some data has been taken."""
    require_collapsible(model.table, "A fit with some of the data left out")
    settings = Settings(name, False, {}, "mcmc", seed, chains, 1, "requested")
    warmup = None if model.table.observed.any() else _PRIOR_WARMUP
    return fit_by_sampling(collapsed_sampler(model), settings, options, warmup=warmup, thin=2)


def fit_exactly(
    hypothesis: Hypothesis,
    settings: Settings,
    options: RunOptions,
    draws: int | None = None,
    max_systems: int | None = None,
) -> TableFit:
    """Its draws are independent."""
    settings = replace(settings, draws=DRAWS if draws is None else whole_number("draws", draws, 1))
    if isinstance(model := hypothesis.read, GeneralModel):
        if max_systems is not None:
            raise InputError(
                f"{hypothesis.name} needs the general sampler, which takes no max_systems."
            )
        return _fit_by_listing(Listing(GeneralSampler(model, GENERAL_MOVES)), settings, options)
    if not isinstance(model, Model):
        if max_systems is not None:
            raise InputError(f"{hypothesis.name} is a procedure, which takes no max_systems.")
        procedure: Any = choose_sampler(hypothesis)
        procedure.require_room(settings)
        exact, run = procedure.enumerate(settings)
        return replace(result_of(procedure, run, options), exact=exact)
    if max_systems is not None:
        max_systems = whole_number("max_systems", max_systems, 1)
    require_collapsible(model.table, "Enumeration")
    require_consistent_parts(model)
    scorer = CollapsedSampler(posterior_of(model), ())
    scorer.require_room(settings)
    whole = enumeration_of(model, max_systems)
    drawn = whole.sample(np.random.default_rng(settings.seed), settings.chains, settings.draws)
    return TableFit(
        table=model.table,
        settings=replace(settings, stopped="exact", max_systems=max_systems, path=scorer.path),
        truncation=Truncation.of(model, scorer.posterior.most_slots, grown=False),
        run=DrawsAndMoves.without_moves(drawn),
        best_draw=whole.best(),
        exact=whole.probabilities(),
        seconds=whole.call.split(time.perf_counter() - options.began),
        code=scorer,
        find_code=find_code,
    )


def _fit_by_listing(listing: Listing, settings: Settings, options: RunOptions) -> TableFit:
    draws = listing.sample(settings.seed, settings.chains, settings.draws)
    found = result_of(listing.sampler, Run(replace(settings, stopped="exact"), draws, ()), options)
    exact, best, shares = listing.summary()
    last_stick = dict(zip(found.truncation.last_stick, shares, strict=True))
    truncation = replace(found.truncation, last_stick=last_stick)
    return replace(found, exact=exact, best_draw=best, truncation=truncation)


def _fit_by_maximum(sampler: Any, settings: Settings, options: RunOptions) -> TrialsFit:
    """The quadrature is chosen before the traits are known, so it is tried again on them."""
    while True:
        run = find_maxima(sampler, settings, options)
        if (finer := sampler.refinement_for(run)) == settings.refinement:
            return result_of(sampler, run, options)
        sampler, settings = sampler.refined(finer), replace(settings, refinement=finer)

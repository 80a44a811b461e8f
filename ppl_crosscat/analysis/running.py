"""Drive chains for a fit: plan the rounds, show progress, and pick up where a fit stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from ppl_crosscat.analysis.diagnostics import diagnose
from ppl_crosscat.analysis.paths import check_draws
from ppl_crosscat.analysis.record import Settings
from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.chain import Run, sweep_work
from ppl_crosscat.inference.chains import Chains, score_draws
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.library import Pool, Sets
from ppl_crosscat.inference.moves.base import Move
from ppl_crosscat.inference.moves.values import Tuning
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.model import Model

Stage = Callable[[str, int], None]

_MAX_STORED = 200_000_000
_GROWTH = 3


def default_warmup(model: Model) -> int:
    return int(np.clip(round(5e7 / sweep_work(model), -2), 500, 5000))


def default_budget(model: Model) -> int:
    """Counted in sweeps and not in seconds, so that a seed gives one result on any machine."""
    return int(np.clip(round(8e8 / sweep_work(model), -3), 7000, 125_000))


def default_thin(model: Model) -> int:
    return 2 if default_warmup(model) > 2000 else 1


def check_storage(model: Model, chains: int, draws: int) -> None:
    """Refuse more draws than memory is likely to hold."""
    learned = 0 if model.own is None else 16 * model.own.size
    per_draw = sum(model.table.shape) + 100 + learned + model.overlaps * model.table.values.size
    if chains * draws * per_draw > _MAX_STORED:
        raise InputError(
            f"{chains:,} chains of {draws:,} draws are too many to store; for this table, chains "
            f"times draws can be at most {_MAX_STORED // per_draw:,}. Raise thin instead."
        )


def check_pointwise(n_draws: int, n_cells: int) -> None:
    if not 0 < n_draws * n_cells <= _MAX_STORED:
        raise InputError(
            f"A pointwise log likelihood needs between 1 and {_MAX_STORED:,} values, and this one "
            f"has {n_draws:,} draws of {n_cells:,} cells. Use cross_validate instead."
        )


def progress_bar(show: bool | None, unit: str = "it") -> tqdm:
    """On stderr; by default, only if that is a terminal."""
    return tqdm(disable=None if show is None else not show, unit=unit, leave=False)


@contextmanager
def stages(chains: Chains, show: bool | None) -> Iterator[Stage]:
    """Gives a function that announces a stage and its sweeps a chain, on a bar on stderr."""
    with progress_bar(show, " sweeps") as bar:

        def stage(name: str, sweeps: int) -> None:
            bar.reset(total=sweeps * len(chains.members))
            bar.set_description(name)

        chains.tick = bar.update
        yield stage


def run_rounds(chains: Chains, settings: Settings, stage: Stage) -> tuple[Settings, Run]:
    """Warm up and sample; given a budget, go on in longer rounds until one converges."""

    def sample(thin: int) -> Run:
        stage("sampling", settings.draws * thin)
        run = chains.run(settings.draws, thin)
        check_draws(chains.model, run.draws)
        return run

    stage("warming up", settings.warmup)
    chains.warm_up(settings.warmup)
    run, budget = sample(settings.thin), settings.max_sweeps
    # One chain can never be shown to converge, so more rounds would not help it.
    while budget is not None and settings.chains > 1:
        diagnostics = diagnose(run, settings.moves, chains.model.table)
        if diagnostics.converged:
            return replace(settings, stopped="converged"), run
        thin = _GROWTH * settings.thin
        afresh = replace(settings, warmup=settings.sweeps + settings.draws * thin // 2, thin=thin)
        onward = replace(settings, thin=2 * settings.thin)
        # Chains that share their modes only lack draws. Others lack knowledge of the modes.
        if (diagnostics.diverging or not diagnostics.modes_agree) and afresh.sweeps <= budget:
            if diagnostics.diverging and (tuning := chains.tuning) is not None:
                chains.retune(tuning._replace(step=tuning.step / 3))
            stage("warming up", afresh.warmup - settings.sweeps)
            chains.warm_up(afresh.warmup - settings.sweeps, run)
            settings, run = afresh, sample(afresh.thin)
        elif onward.sweeps <= budget:
            run = Run.concatenate([run, sample(settings.thin)], axis=1)
            settings, run = onward, replace(run, draws=run.draws[:, 1::2])
        else:
            return replace(settings, stopped="budget"), run
    return settings, run


def resume(
    model: Model,
    moves: tuple[Move, ...],
    settings: Settings,
    draws: Draws,
    libraries: tuple[tuple[Pool, Sets], ...],
    tuning: Tuning | None,
) -> Chains:
    """The chains that made `draws`, after checking that the moves are still the same."""
    if tuple(map(program_name, moves)) != settings.moves:
        raise InputError(f"The fit used the moves {', '.join(settings.moves)}; pass the same.")
    chains = Chains(model, moves, settings.seed, settings.chains)
    if tuning is not None:
        chains.retune(tuning)
    for chain in chains.members:
        if libraries:
            chain.stock(*libraries[chain.number])
        chain.place(draws[chain.number, -1])
        chain.sweeps = settings.sweeps
    return chains


def check_same_model(model: Model, settings: Settings, draws: Draws) -> None:
    last, size = draws[:, -1], 0 if model.own is None else model.own.size
    alike = (
        model.overlaps == last.overlaps and size == last.hidden.get("free", np.zeros(0)).shape[-1]
    )
    if not (alike and np.allclose(score_draws(model, last), last.log_joint, rtol=0, atol=1e-6)):
        raise InputError(
            f"This is not the model that made the fit ({settings.model} with "
            f"{settings.arguments}): it scores the last draws differently."
        )

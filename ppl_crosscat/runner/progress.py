"""Drive chains for a fit: show progress, and pick up where a fit stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from tqdm import tqdm

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.chains import Chains, score_draws
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.rounds import Stage
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.collapsed.library import Pool, Sets
from ppl_crosscat.tables.collapsed.moves.catalogue import is_blocked
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.values import Tuning

_RESCORED = 64


def progress_bar(show: bool | None, unit: str = "it") -> tqdm:
    """On stderr; by default, only if that is a terminal."""
    return tqdm(disable=None if show is None else not show, unit=unit, leave=False)


@contextmanager
def stages(chains: Chains, show: bool | None) -> Iterator[Stage]:
    """Gives a function that announces a stage and its sweeps a chain, on a bar on stderr."""
    with progress_bar(show, " sweeps") as bar:

        def stage(name: str, sweeps: int, done: int) -> None:
            bar.initial = done * len(chains.members)  # so that the time left is for the rest
            bar.reset(total=sweeps * len(chains.members))
            bar.n = bar.last_print_n = bar.initial
            bar.set_description(name)

        chains.tick = bar.update
        yield stage


def resume(
    model: Model,
    moves: tuple[Callable, ...],
    settings: Settings,
    draws: Draws,
    libraries: tuple[tuple[Pool, Sets], ...],
    tuning: Tuning | None,
    executor: Executor | None,
) -> Chains:
    """The chains that made `draws`, after checking that the moves are still the same."""
    if tuple(map(program_name, moves)) != settings.moves:
        raise InputError(f"The fit used the moves {', '.join(settings.moves)}; pass the same.")
    chains = Chains(model, moves, settings.seed, settings.chains, executor=executor)
    if tuning is not None:
        chains.retune(tuning)
    for chain in chains.members:
        if libraries:
            chain.stock(*libraries[chain.number])
        chain.place(draws[chain.number, -1])
        chain.sweeps = settings.sweeps
    return chains


def check_same_model(model: Model, settings: Settings, draws: Draws) -> None:
    """An edit may bear on some solutions only, so draws from all along the chains are scored."""
    blocked, (n_chains, n_draws) = is_blocked(settings.moves), draws.log_joint.shape
    places = np.arange(n_chains if blocked else _RESCORED)
    some = draws[places % n_chains, -1 - places // n_chains * n_draws * n_chains // _RESCORED]
    size = 0 if model.own is None else model.own.size
    alike = (
        model.overlaps == some.overlaps and size == some.hidden.get("free", np.zeros(0)).shape[-1]
    )
    scores = score_draws(model, some, blocked=blocked) if alike else np.nan
    if not np.allclose(scores, some.log_joint, rtol=1e-12, atol=1e-6):
        raise InputError(
            f"This is not the model that made the fit ({settings.model} with "
            f"{settings.arguments}): it scores the draws differently. If the program or anything "
            "that it reads has been edited, fit again."
        )

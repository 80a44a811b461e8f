"""A sampled fit to a table, from its settings to its result."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ppl_crosscat.errors import Interrupted
from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.checkpoints import Checkpoint
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.progress import stages
from ppl_crosscat.runner.rounds import Rounds
from ppl_crosscat.runner.settings import Settings, Truncation
from ppl_crosscat.tables.collapsed.best import best_solution
from ppl_crosscat.tables.paths import describe_path, needs_finer_nodes
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sampler import Run
from ppl_crosscat.tables.sites import Sites


class Venue(NamedTuple):
    """Where and how a run takes place. None of it affects a draw."""

    began: float
    progress: bool | None = None
    checkpoint: str | os.PathLike[str] | None = None
    executor: Executor | None = None


def sample(
    model: Model,
    moves: tuple[Callable, ...],
    asked: Settings,
    venue: Venue,
    starts: Sequence[Draws] = (),
) -> TableFit:
    """The chains warm up from `starts`, if there are any."""
    file = None if venue.checkpoint is None else Checkpoint(venue.checkpoint, model.table, asked)
    if file is not None and file.saved is not None and file.saved.refinement:
        model = replace(model, refinement=file.saved.refinement)
    while True:
        chains = Chains(model, moves, asked.seed, asked.chains, executor=venue.executor)
        for chain, start in zip(chains.members, starts, strict=False):
            chain.place(start)
        rounds = (file and file.restore(chains)) or Rounds(asked)
        try:
            with stages(chains, venue.progress) as stage:
                for _ in rounds.advance(chains, stage):
                    if file is not None:
                        file.offer(rounds, chains)
            settings, run = rounds.so_far()  # type: ignore[misc]
            if not needs_finer_nodes(chains, run.draws):
                return _result(chains, settings, run, venue.began)
        except KeyboardInterrupt:
            if (kept := rounds.so_far()) is None:
                raise
            settings = replace(kept[0], stopped="interrupted")
            raise Interrupted(_result(chains, settings, kept[1], venue.began)) from None
        model = replace(model, refinement=model.refinement + 1)


def _result(chains: Chains, settings: Settings, run: Run, began: float) -> TableFit:
    model, best = chains.model, best_solution(chains, run.draws)
    return TableFit(
        model.table,
        replace(settings, path=describe_path(model, chains.blocked), refinement=model.refinement),
        Truncation.of(model, chains.slots, chains.slots != chains.first_slots),
        chains.call.split(time.perf_counter() - began),
        run,
        best,
        libraries=tuple((chain.pool, chain.sets) for chain in chains.members if chain.jumps),
        tuning=chains.tuning,
        sites=Sites.of(model),
        code=(model, chains.moves),
    )

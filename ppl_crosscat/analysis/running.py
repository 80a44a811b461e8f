"""Drive chains for a fit: show progress, bound memory, and pick up where a fit stopped."""

import numpy as np
from tqdm import tqdm

from ppl_crosscat.analysis.record import Settings
from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.chains import Chains, Run
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.moves.base import Move
from ppl_crosscat.language.reading import Model, program_name

_MAX_STORED = 200_000_000
_DISCARD_AT_ONCE = 1000


def check_storage(model: Model, chains: int, draws: int) -> None:
    """Refuse more draws than memory is likely to hold."""
    per_draw = sum(model.table.shape) + 100
    if chains * draws * per_draw > _MAX_STORED:
        raise InputError(
            f"{chains:,} chains of {draws:,} draws are too many to store; for this table, chains "
            f"times draws can be at most {_MAX_STORED // per_draw:,}. Raise thin instead."
        )


def progress_bar(show: bool | None) -> tqdm:
    """A bar on stderr; by default only if that is a terminal."""
    disable = None if show is None else not show
    return tqdm(disable=disable, desc="compiling", unit=" sweeps", leave=False)


def advance(chains: Chains, draws: int, thin: int, bar: tqdm) -> Run:
    bar.reset(total=draws * thin * len(chains.states))
    bar.set_description(f"sweeps {chains.sweeps + 1:,} to {chains.sweeps + draws * thin:,}")
    return chains.run(draws, thin, bar.update)


def warm_up(chains: Chains, sweeps: int, bar: tqdm) -> None:
    for done in range(0, sweeps, _DISCARD_AT_ONCE):
        advance(chains, min(_DISCARD_AT_ONCE, sweeps - done), 1, bar)


def resume(model: Model, moves: tuple[Move, ...], settings: Settings, draws: Draws) -> Chains:
    """The chains that made `draws`, after checking that the code is still the same."""
    if tuple(map(program_name, moves)) != settings.moves:
        raise InputError(f"The fit used the moves {', '.join(settings.moves)}; pass the same.")
    last = draws[:, -1]
    chains = Chains(model, moves, settings.seed, last, settings.sweeps)
    if not np.allclose(chains.log_joints(), last.log_joint, rtol=0, atol=1e-6):
        raise InputError(
            f"This is not the model that made the fit ({settings.model} with "
            f"{settings.arguments}): it scores the last draws differently."
        )
    return chains

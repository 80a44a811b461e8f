"""The sampler for features that can be in several systems."""

from collections.abc import Callable, Sequence

from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.sampler import Run, Step, on_each
from ppl_crosscat.tables.collapsed.chain import CollapsedState
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.overlap.masses import try_starts
from ppl_crosscat.tables.overlap.modes import best_mode
from ppl_crosscat.tables.overlap.moves import OVERLAP_MOVES
from ppl_crosscat.tables.posterior.draws import Draws


def overlap_moves(moves: Sequence[Callable | str] | None) -> tuple[Callable, ...]:
    names = [move.__name__ for move in OVERLAP_MOVES]
    if moves is not None and list(moves) not in ([*OVERLAP_MOVES], names):
        raise InputError("moves does not apply to a program with overlap(), which has its own.")
    return OVERLAP_MOVES


class OverlapSampler(CollapsedSampler):
    """It has no library of modes, so each chain tries several starts."""

    @property
    def path(self) -> tuple[str, ...]:
        return (f"{self.model.blocks[0].site}: conjugate given sampled gates",)

    def _explorations(self, sweeps: int, earlier: Run | None) -> tuple[list[Step], int]:
        return [on_each(self._try_starts, sweeps=sweeps * 3 // 4)], 0

    def _try_starts(self, state: CollapsedState, sweeps: int) -> CollapsedState:
        try_starts(self.chain(state), sweeps)
        return state

    def climb(self, state: CollapsedState, draws: Draws) -> list[Draws]:
        state.keys = 0  # as in a chain that was resumed
        return [best_mode(self.chain(state), draws).solution()]

    def _draw_bytes(self, n_systems: int) -> int:
        return super()._draw_bytes(n_systems) + 4 * self.model.table.values.size

"""One chain of the collapsed sampler at work. It takes more slots whenever it needs them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl_crosscat.runner.chains import count_sweeps
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.collapsed.compiled import (
    BLOCK,
    call_keyed,
    log_joints_of,
    run_block,
    scattered,
)
from ppl_crosscat.tables.collapsed.findings import Findings
from ppl_crosscat.tables.collapsed.moves.jump import tabulate
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Learning, Position
from ppl_crosscat.tables.posterior.library import Library, Pool, Sets
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import STARTS, Slots, with_room
from ppl_crosscat.tables.sampler import ChainState

Result = TypeVar("Result")

_BLOCK_WORK = 3e6  # about half a second, so that progress and Ctrl-C stay prompt


@dataclass
class CollapsedState(ChainState):
    solution: Any = None  # a `StateLike`
    starts: int = 0  # random ones, made so far
    keys: int = 0  # used by `Chain.with_key`
    library: tuple[Pool, Sets] | None = None  # of `jump_systems`
    findings: Findings | None = None  # of its scouts


class Chain:
    """Moves a state of the untruncated model.

    A block of sweeps that runs out of slots is repeated with more, so slots never affect a draw.
    """

    def __init__(
        self,
        state: CollapsedState,
        posterior: Posterior,
        moves: tuple[Move, ...],
        call: Compiler,
        libraries: dict[int, tuple[int, Library]],
    ) -> None:
        """`libraries` keeps each chain's tables from one step to the next."""
        self.state, self.posterior, self.model = state, posterior, posterior.model
        self.moves, self._libraries = moves, libraries
        self.call = call.for_chain(state.number, accelerate=False)

    @cached_property
    def target(self) -> Any:
        """With any learned values at their centre."""
        tuning = self.state.tuning
        return self.call(target_of, self.posterior.builder(), tuning and tuning.centre)

    @property
    def learning(self) -> Learning | None:
        tuning = self.state.tuning
        return None if tuning is None else Learning(self.posterior.builder(), tuning)

    @cached_property
    def library(self) -> Library | None:
        state = self.state
        if state.library is None:
            return None
        arrays = jax.tree.leaves((state.library, state.tuning and state.tuning.centre))
        content = hash(tuple(array.tobytes() for array in arrays))
        if self._libraries.get(state.number, [None])[0] != content:
            tables = self.call(
                tabulate, self.target, *state.library, n_slots=state.slots.categories
            )
            self._libraries[state.number] = content, tables
        return self._libraries[state.number][1]

    def stock(self, pool: Pool, sets: Sets) -> None:
        """Give `jump_systems` this library."""
        state, needed = self.state, Slots(1, int(pool.sorts.max()) + 1)
        state.library = pool, sets
        state.slots = state.slots.holding(needed, self.posterior.most_slots)
        vars(self).pop("library", None)

    def positions(self, draws: Draws) -> Position:
        """Solutions, with any leading axes, in this chain's slots."""
        state = self.state
        state.slots = self.posterior.slots_for(draws, state.slots)
        free = state.free if draws.free is None else draws.free
        return Position(self.posterior.state_of(draws, state.slots), free)

    def place(self, solution: Draws) -> None:
        self.state.solution, self.state.free = self.positions(solution)

    def here(self) -> Draws:
        """Unscored."""
        solution = self.posterior.draws_of(self.state.solution, np.zeros(()))
        return replace(solution, free=self.state.free)

    def scatter(self) -> None:
        """Start again at random. Successive starts, and those of successive chains, differ."""
        state = self.state
        groups = STARTS[(state.number + state.starts) % len(STARTS)]
        state.starts += 1
        given = state.seed, state.number, state.starts, groups
        start = self.call(scattered, *given, shape=self.model.table.shape, slots=state.slots)
        state.solution = self.posterior.start_from(start)

    @contextmanager
    def values_held(self) -> Iterator[None]:
        """Hold any learned values at their centre, so that solutions can be compared."""
        state = self.state
        free, tuning = state.free, state.tuning
        if tuning is not None:
            state.free, state.tuning = tuning.centre, tuning._replace(rate=np.float64(0))
        yield
        state.free, state.tuning = free, tuning

    def run(self, draws: int, thin: int = 1) -> Draws:
        size = int(np.clip(_BLOCK_WORK // (self.posterior.sweep_work * thin), 1, BLOCK))
        blocks = [self._block(min(size, draws - done), thin) for done in range(0, draws, size)]
        return Draws.concatenate(blocks, axis=0)

    def skip(self, sweeps: int) -> None:
        for done in range(0, sweeps, BLOCK):
            self.run(min(BLOCK, sweeps - done))

    def detour(self, start: Draws | None, sweeps: int) -> Draws:
        """Run from `start`, or from a random one, and then come back."""
        here = self.state.solution, self.state.free
        if start is None:
            self.scatter()
        else:
            self.place(start)
        draws = self.run(sweeps)
        self.state.solution, self.state.free = here
        return draws

    def count(self, sweeps: int) -> None:
        self.state.sweeps += sweeps
        count_sweeps(sweeps)

    def log_joints(self, draws: Draws) -> np.ndarray:
        where = self.target, self.learning, self.positions(draws)
        return np.asarray(self.call(log_joints_of, *where))

    def with_key(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Call a compiled function with a fresh key, apart from those of the chain's sweeps."""
        self.state.keys += 1
        stream = self.state.seed, self.state.number, self.state.keys
        return self.call(call_keyed, *stream, *arguments, inner=function, **static)

    def with_room(self, attempt: Callable[[], tuple[Result, ArrayLike]]) -> Result:
        def in_slots(slots: Slots) -> tuple[Result, ArrayLike]:
            self.state.slots = slots
            return attempt()

        return with_room(in_slots, self.state.slots, self.posterior.most_slots)[0]

    def _block(self, count: int, thin: int) -> Draws:
        state = self.state

        def attempt() -> tuple[tuple, np.ndarray]:
            start = state.solution
            if start.slots != state.slots:
                start = self.posterior.state_of(self.here(), state.slots)
            when = state.seed, state.number, state.sweeps, count, thin
            where = self.target, self.learning, self.library, Position(start, state.free)
            end, kept, tally = self.call(run_block, *when, *where, moves=self.moves)
            return (end, kept, np.asarray(tally).T[:2]), np.asarray(tally)[:, 2:]

        (state.solution, state.free), kept, counts = self.with_room(attempt)
        state.move_counts += counts
        self.count(count * thin)
        solutions, scores, values, free, nuts = jax.tree.map(lambda x: np.asarray(x)[:count], kept)
        draws = self.posterior.draws_of(solutions, scores)
        return replace(draws, values=values, free=free, nuts=nuts)

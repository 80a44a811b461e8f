"""One chain of the collapsed sampler at work. It takes more slots whenever it needs them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
)
from ppl_crosscat.tables.collapsed.findings import Findings
from ppl_crosscat.tables.collapsed.moves.jump import tabulate
from ppl_crosscat.tables.posterior.builder import parts_at, target_of
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Learning, Position
from ppl_crosscat.tables.posterior.library import Library, Pool, Sets, in_room, pool_capacity
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots, dispersed_starts, scattered, with_room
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
        tables: dict[Hashable, Any],
    ) -> None:
        """`tables` keeps the target, and each chain's library, from one step to the next."""
        self.state, self.posterior, self.model = state, posterior, posterior.model
        self.moves, self._tables = moves, tables
        self.call = call.for_chain(state.number, accelerate=False)

    @cached_property
    def target(self) -> Any:
        """With any learned values at their centre."""
        builder, tuning = self.posterior.builder(), self.state.tuning
        centre = tuning and tuning.centre
        make = partial(self.call, target_of, builder, centre, room=self.posterior.room)
        return self._kept(("target", self.call.device), centre, make)

    def _kept(self, name: Hashable, arrays: Any, make: Callable[[], Result]) -> Result:
        """What was last made under this name, if it was made from the same arrays."""
        content = [hash(array.tobytes()) for array in jax.tree.leaves(arrays)]
        if (found := self._tables.get(name)) is None or found[0] != content:
            self._tables[name] = found = content, make()
        return found[1]

    @property
    def pool_capacity(self) -> int:
        shape = self.model.table.shape
        return min(pool_capacity(*shape), pool_capacity(*self.posterior.room or shape))

    @property
    def learning(self) -> Learning | None:
        tuning = self.state.tuning
        return None if tuning is None else Learning(self.posterior.builder(), tuning)

    @cached_property
    def library(self) -> Library | None:
        state = self.state
        if state.library is None:
            return None
        library, room = state.library, self.posterior.room

        def tables() -> Library:
            own = library if room is None else in_room(*library, pool_capacity(*room), room.objects)
            return self.call(tabulate, self.target, *own, n_slots=state.slots.categories)

        return self._kept(state.number, (library, state.tuning and state.tuning.centre), tables)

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
        n_objects, n_features = self.model.table.shape
        starts = dispersed_starts(n_objects, n_features, self.posterior.likely_slots)
        groups = starts[(state.number + state.starts) % len(starts)]
        state.starts += 1
        rng = np.random.default_rng([int(state.seed), state.number, 3, state.starts])
        uniforms = rng.random(n_features + state.slots.systems * n_objects)
        # The slots of a padded state may exceed what the prior allows.
        groups = np.minimum(groups, self.posterior.most_groups)
        if (own := self.model.own) is not None and any(
            x.has_sampled_limit for x in self.model.parts[:2]
        ):
            priors = self.call(parts_at, state.free, own=own)[0][:2]
            groups = np.minimum(groups, [_allowed(*x) for x in zip(priors, groups, strict=True)])
        state.solution = self.posterior.start_from(
            scattered(uniforms, groups, n_features, state.slots)
        )

    @contextmanager
    def values_held(self) -> Iterator[None]:
        """Hold any learned values at their centre, so that solutions can be compared."""
        state = self.state
        free, tuning = state.free, state.tuning
        if tuning is not None:
            state.free, state.tuning = tuning.centre, tuning._replace(rate=np.float64(0))
        yield
        state.free, state.tuning = free, tuning

    @property
    def sweeps_at_once(self) -> int:
        return max(1, int(_BLOCK_WORK // self.posterior.sweep_work))

    def run(self, draws: int, thin: int = 1) -> Draws:
        size = int(np.clip(self.sweeps_at_once // thin, 1, BLOCK))
        blocks = [self._block(min(size, draws - done), thin) for done in range(0, draws, size)]
        return Draws.concatenate(blocks, axis=0)

    def skip(self, sweeps: int) -> None:
        for done in range(0, sweeps, self.sweeps_at_once):
            self.run(1, min(self.sweeps_at_once, sweeps - done))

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


def _allowed(prior: Any, wanted: int) -> int:
    """As many of the groups `wanted` as a prior allows, whose limit may be a learned value."""
    counts = np.arange(1.0, wanted)
    return 1 + int((jax.tree.map(np.asarray, prior).open(counts) + 0 * counts > 0).sum())

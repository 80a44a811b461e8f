"""One chain, which gives itself more slots whenever it needs them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.collapsed.library import Pool, Sets, empty_library, pool_capacity
from ppl_crosscat.tables.collapsed.moves.jump import jump_systems, tabulate
from ppl_crosscat.tables.collapsed.sweeps import (
    BLOCK,
    call_keyed,
    log_joints_of,
    run_block,
    scattered,
)
from ppl_crosscat.tables.posterior.builder import TargetBuilder, builder_of
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Learning, Position
from ppl_crosscat.tables.posterior.state import STARTS, Slots, at_least, in_slots
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.posterior.work import BLOCK_WORK, sweep_work
from ppl_crosscat.tables.sampler import Run, Walker

Result = TypeVar("Result")


class Chain(Walker):
    """A chain of the untruncated model.

    A sweep's randomness depends only on the seed, the chain's number and the sweep's. A block
    that runs out of slots is repeated with more, so slots never affect a draw.
    """

    derived = ("builder", "target")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._starts, (n_objects, n_features) = 0, self.model.table.shape
        self.jumps = jump_systems in self.moves and self.slots.categories > 1
        if self.jumps:
            self.pool, self.sets = empty_library(n_objects, pool_capacity(n_objects, n_features))
        self.scatter()

    @cached_property
    def builder(self) -> TargetBuilder:
        return builder_of(self.model)

    @property
    def learning(self) -> Learning | None:
        return None if self.tuning is None else Learning(self.builder, self.tuning)

    @cached_property
    def target(self) -> Any:
        return self._stocked(self._build())

    def _stocked(self, target: Any) -> Any:
        if not self.jumps:
            return target
        bare, n_slots = target._replace(library=None), self.slots.categories
        library = self.call(tabulate, bare, self.pool, self.sets, n_slots=n_slots)
        return bare._replace(library=library)

    def _build(self) -> Any:
        centre = None if self.tuning is None else self.tuning.centre
        return self.call(TargetBuilder.target, self.builder, centre)

    def state_of(self, draws: Draws) -> Any:
        """Solutions, with any leading axes, in this chain's slots."""
        return in_slots(draws.systems, draws.categories, self.slots)

    def draws_of(self, state: Any, log_joint: np.ndarray) -> Draws:
        return Draws.from_slots(np.asarray(state.systems), np.asarray(state.categories), log_joint)

    def positions(self, draws: Draws) -> Position:
        self._widen(Slots(int(draws.n_systems.max()), int(draws.n_categories.max())))
        return Position(self.state_of(draws), draws.hidden.get("free", self.free))

    def retune(self, tuning: Tuning) -> None:
        assert self.tuning is not None
        if not np.array_equal(tuning.centre, self.tuning.centre):
            vars(self).pop("target", None)
        self.tuning = tuning

    @contextmanager
    def values_held(self) -> Iterator[None]:
        """Hold any learned values at their centre, so that solutions can be compared."""
        free, tuning = self.free, self.tuning
        if tuning is not None:
            self.free, self.tuning = tuning.centre, tuning._replace(rate=np.float64(0))
        try:
            yield
        finally:
            self.free, self.tuning = free, tuning

    def scatter(self) -> None:
        """Start again at random. Successive starts, and those of successive chains, differ."""
        groups = STARTS[(self.number + self._starts) % len(STARTS)]
        self._starts += 1
        arguments = self.seed, self.number, self._starts, groups
        self.state: Any = self.call(
            scattered, *arguments, shape=self.model.table.shape, slots=self.slots
        )

    def place(self, solution: Draws) -> None:
        self.state, self.free = self.positions(solution)

    def here(self) -> Draws:
        draw = self.draws_of(self.state, np.zeros(()))
        draw = replace(
            draw, hidden=draw.hidden | ({} if self.free is None else {"free": self.free})
        )
        return replace(draw, log_joint=self.log_joints(draw[None])[0])

    def stock(self, pool: Pool, sets: Sets) -> None:
        """Give `jump_systems` this library."""
        self.pool, self.sets = pool, sets
        self._widen(Slots(1, int(pool.sorts.max()) + 1))
        if "target" in vars(self):
            self.target = self._stocked(self.target)

    def run(self, draws: int, thin: int = 1) -> Run:
        size = int(np.clip(BLOCK_WORK // (sweep_work(self.model) * thin), 1, BLOCK))
        blocks = [self._block(min(size, draws - done), thin) for done in range(0, draws, size)]
        return Run.concatenate(blocks, axis=1)

    def skip(self, sweeps: int) -> None:
        for done in range(0, sweeps, BLOCK):
            self.run(min(BLOCK, sweeps - done))

    def detour(self, start: Draws | None, sweeps: int) -> Run:
        """Run from `start`, or from a random one, and then come back."""
        here = self.state, self.free
        self.scatter() if start is None else self.place(start)
        run = self.run(sweeps)
        self.state, self.free = here
        return run

    def log_joints(self, draws: Draws) -> np.ndarray:
        return np.asarray(
            self.call(log_joints_of, self.target, self.learning, self.positions(draws))
        )

    def with_room(self, attempt: Callable[[], tuple[Result, ArrayLike]]) -> Result:
        """Repeat `attempt` with more slots until it is short of neither systems nor categories."""
        while True:
            before = self.slots
            result, short = attempt()
            if not np.asarray(short).any():
                return result
            self._widen(Slots(*map(int, np.add(before, np.asarray(short)))))
            if self.slots == before:
                raise InputError(
                    f"A move asked for more than {before.systems} systems or {before.categories} "
                    "categories, which is all that this model can have. Lower its concentration."
                )

    def _block(self, count: int, thin: int) -> Run:
        def attempt() -> tuple[tuple, np.ndarray]:
            state = self.state
            if state.slots != self.slots:
                state = self.state_of(self.draws_of(state, np.zeros(())))
            when = self.seed, self.number, self.sweeps, count, thin
            where = self.target, self.learning, Position(state, self.free)
            end, kept, tally = self.call(run_block, *when, *where, moves=self.moves)
            proposed, accepted, *short = np.asarray(tally).T
            return (end, kept, proposed, accepted), np.any(short, axis=1)

        (self.state, self.free), kept, proposed, accepted = self.with_room(attempt)
        self.count(count * thin)
        state, log_joint, values, hidden = jax.tree.map(lambda x: np.asarray(x)[None, :count], kept)
        draws = self.draws_of(state, log_joint)
        draws = replace(draws, values=values, hidden=draws.hidden | hidden)
        return Run(draws, proposed[None], accepted[None])

    def _widen(self, needed: Slots) -> None:
        wider = at_least(needed, self.model)
        self.slots = Slots(
            *(w if n > s else s for s, n, w in zip(self.slots, needed, wider, strict=True))
        )


class KeyedCalls:
    """Calls compiled functions with a fresh key each, apart from those of the chain's sweeps."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.count = chain, 0

    def __call__(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        self.count += 1
        stream = self.chain.seed, self.chain.number, self.count
        return self.chain.call(call_keyed, *stream, *arguments, inner=function, **static)

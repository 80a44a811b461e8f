"""One chain, which gives itself more slots whenever it needs them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.blocks import BLOCK, call_keyed, log_joints_of, run_block, scattered
from ppl_crosscat.inference.blueprint import Blueprint, blueprint_of
from ppl_crosscat.inference.compiling import Compiler
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.learning import Learning, Position
from ppl_crosscat.inference.library import Pool, Sets, empty_library, pool_capacity
from ppl_crosscat.inference.moves.base import Move
from ppl_crosscat.inference.moves.jump import jump_systems, tabulate
from ppl_crosscat.inference.moves.values import Tuning
from ppl_crosscat.inference.state import STARTS, Slots, at_least, in_slots
from ppl_crosscat.inference.tuning import first_tuning
from ppl_crosscat.language.model import Model

Result = TypeVar("Result")

_BLOCK_WORK = 3e6  # about half a second, so that progress and Ctrl-C stay prompt


def sweep_work(model: Model) -> float:
    """Roughly proportional to the time of a sweep."""
    n_objects, n_features = model.table.shape
    nodes = max(1 if p.radices else math.prod(p.nodes) for p in blueprint_of(model).plans)
    work = n_objects * (n_features * max(1, nodes / 4) + 50) + 10 * n_features
    return work * (1 + model.learns + 2 * model.tilted + model.attends + 4 * model.overlaps)


@dataclass(frozen=True, eq=False)
class Run:
    """A stretch of one or more chains."""

    draws: Draws  # (chain, draw)
    proposed: np.ndarray  # (chain, move)
    accepted: np.ndarray

    @classmethod
    def concatenate(cls, parts: list["Run"], axis: int) -> "Run":
        """Join runs as more chains (axis 0) or as more draws (axis 1)."""
        join: Callable = np.concatenate if axis == 0 else sum
        draws = Draws.concatenate([part.draws for part in parts], axis)
        return cls(draws, join([p.proposed for p in parts]), join([p.accepted for p in parts]))


class Chain:
    """A chain of the untruncated model.

    A sweep's randomness depends only on the seed, the chain's number and the sweep's. A block
    that runs out of slots is repeated with more, so slots never affect a draw.
    """

    def __init__(
        self,
        model: Model,
        moves: tuple[Move, ...],
        seed: int,
        number: int,
        slots: Slots,
        call: Compiler,
        tick: Callable[[int], object],
    ) -> None:
        """`tick` hears of the sweeps done, and may raise to stop the chain."""
        self.model, self.moves, self.seed, self.number = model, moves, np.uint32(seed), number
        self.slots, self.call, self.tick = slots, call, tick
        self.sweeps = self._starts = 0
        self.blueprint, self.free = blueprint_of(model), None
        self.learning: Learning | None = None
        if model.quartiles is not None:
            low, middle, high = model.quartiles
            spread = np.random.default_rng([seed, number, 2]).uniform(-1, 1, len(middle))
            self.free = middle + spread * np.minimum(high - low, 1)
            self.learning = Learning(self.blueprint, first_tuning(model.quartiles))
        self.target = self._build()
        self.jumps = jump_systems in moves and slots.categories > 1
        if self.jumps:
            n_objects, n_features = model.table.shape
            self.stock(*empty_library(n_objects, pool_capacity(n_objects, n_features)))
        self.scatter()

    def _build(self) -> Any:
        centre = None if self.learning is None else self.learning.tuning.centre
        return self.call(Blueprint.target, self.blueprint, centre)

    def state_of(self, draws: Draws) -> Any:
        """Solutions, with any leading axes, in this chain's slots."""
        return in_slots(draws.systems, draws.categories, self.slots)

    def draws_of(self, state: Any, log_joint: np.ndarray) -> Draws:
        return Draws.from_slots(np.asarray(state.systems), np.asarray(state.categories), log_joint)

    def positions(self, draws: Draws) -> Position:
        self._widen(Slots(int(draws.n_systems.max()), int(draws.n_categories.max())))
        return Position(self.state_of(draws), draws.hidden.get("free", self.free))

    def retune(self, tuning: Tuning) -> None:
        assert self.learning is not None
        moved = not np.array_equal(tuning.centre, self.learning.tuning.centre)
        self.learning = Learning(self.blueprint, tuning)
        if moved:
            self.target = self._build()
            if self.jumps:
                self.stock(self.pool, self.sets)

    @contextmanager
    def values_held(self) -> Iterator[None]:
        """Hold any learned values at their centre, so that solutions can be compared."""
        free, learning = self.free, self.learning
        if learning is not None:
            self.free = learning.tuning.centre
            self.retune(learning.tuning._replace(rate=np.float64(0)))
        yield
        self.free, self.learning = free, learning

    def scatter(self) -> None:
        """Start again at random. Successive starts, and those of successive chains, differ."""
        groups = STARTS[(self.number + self._starts) % len(STARTS)]
        self._starts += 1
        arguments = self.seed, self.number, self._starts, groups
        self.state: Any = self.call(
            scattered, *arguments, shape=self.model.table.shape, slots=self.slots
        )

    def place(self, solution: Draws) -> None:
        """Move to one solution."""
        self.state, self.free = self.positions(solution)

    def stock(self, pool: Pool, sets: Sets) -> None:
        """Give `jump_systems` this library."""
        self.pool, self.sets = pool, sets
        self._widen(Slots(1, int(pool.sorts.max()) + 1))
        bare, n_slots = self.target._replace(library=None), self.slots.categories
        self.target = bare._replace(library=self.call(tabulate, bare, pool, sets, n_slots=n_slots))

    def run(self, draws: int, thin: int = 1) -> Run:
        """Take `draws` more draws, `thin` sweeps apart."""
        size = int(np.clip(_BLOCK_WORK // (sweep_work(self.model) * thin), 1, BLOCK))
        blocks = [self._block(min(size, draws - done), thin) for done in range(0, draws, size)]
        return Run.concatenate(blocks, axis=1)

    def skip(self, sweeps: int) -> None:
        """Make sweeps and keep nothing."""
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
        """Score a row of draws afresh."""
        return np.asarray(
            self.call(log_joints_of, self.target, self.learning, self.positions(draws))
        )

    def count(self, sweeps: int) -> None:
        self.sweeps += sweeps
        self.tick(sweeps)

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

"""One chain, which gives itself more slots whenever it needs them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.compiling import Compiler
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.library import Pool, Sets, empty_library, pool_capacity
from ppl_crosscat.inference.moves.base import Move, sweep
from ppl_crosscat.inference.moves.jump import jump_systems, tabulate
from ppl_crosscat.inference.state import STARTS, Slots, State, at_least, in_slots, initial_state
from ppl_crosscat.inference.target import Target, build_target, target_arguments
from ppl_crosscat.language.reading import Model

Result = TypeVar("Result")

_BLOCK = 100  # most draws in one call of compiled code
_BLOCK_WORK = 3e6  # about half a second, so that progress and Ctrl-C stay prompt


def sweep_work(model: Model) -> int:
    """Roughly proportional to the time of a sweep."""
    n_objects, n_features = model.table.shape
    return n_objects * (n_features + 50) + 10 * n_features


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
        self.target: Target = call(build_target, *target_arguments(model))
        self.jumps = jump_systems in moves and slots.categories > 1
        if self.jumps:
            n_objects, n_features = model.table.shape
            self.stock(*empty_library(n_objects, pool_capacity(n_objects, n_features)))
        self.scatter()

    def scatter(self) -> None:
        """Start again at random. Successive starts, and those of successive chains, differ."""
        groups = STARTS[(self.number + self._starts) % len(STARTS)]
        self._starts += 1
        arguments = self.seed, self.number, self._starts, groups
        self.state = self.call(_start, *arguments, shape=self.model.table.shape, slots=self.slots)

    def place(self, solution: Draws) -> None:
        """Move to one solution."""
        self._widen(Slots(int(solution.n_systems), int(solution.n_categories.max())))
        self.state = in_slots(solution.systems, solution.categories, self.slots)

    def stock(self, pool: Pool, sets: Sets) -> None:
        """Give `jump_systems` this library."""
        self.pool, self.sets = pool, sets
        self._widen(Slots(1, int(pool.sorts.max()) + 1))
        bare, n_slots = self.target._replace(library=None), self.slots.categories
        self.target = bare._replace(library=self.call(tabulate, bare, pool, sets, n_slots=n_slots))

    def run(self, draws: int, thin: int = 1) -> Run:
        """Take `draws` more draws, `thin` sweeps apart."""
        size = int(np.clip(_BLOCK_WORK // (sweep_work(self.model) * thin), 1, _BLOCK))
        blocks = [self._block(min(size, draws - done), thin) for done in range(0, draws, size)]
        return Run.concatenate(blocks, axis=1)

    def skip(self, sweeps: int) -> None:
        """Make sweeps and keep nothing."""
        for done in range(0, sweeps, _BLOCK):
            self.run(min(_BLOCK, sweeps - done))

    def detour(self, start: Draws | None, sweeps: int) -> Run:
        """Run from `start`, or from a random one, and then come back."""
        here = self.state
        self.scatter() if start is None else self.place(start)
        run = self.run(sweeps)
        self.state = here
        return run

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
                raise InputError("A move asked for more groups than the model allows.")

    def _block(self, count: int, thin: int) -> Run:
        def attempt() -> tuple[tuple, np.ndarray]:
            state = self.state
            if state.slots != self.slots:
                state = in_slots(
                    np.asarray(state.systems), np.asarray(state.categories), self.slots
                )
            arguments = self.seed, self.number, self.sweeps, count, thin, self.target, state
            end, kept, tally = self.call(_run_block, *arguments, moves=self.moves)
            proposed, accepted, *short = np.asarray(tally).T
            return (end, kept, proposed, accepted), np.any(short, axis=1)

        self.state, kept, proposed, accepted = self.with_room(attempt)
        self.count(count * thin)
        draws = Draws.from_slots(*(np.asarray(array)[None, :count] for array in kept))
        return Run(draws, proposed[None], accepted[None])

    def _widen(self, needed: Slots) -> None:
        wider = at_least(needed, self.model)
        self.slots = Slots(
            *(w if n > s else s for s, n, w in zip(self.slots, needed, wider, strict=True))
        )


def chain_key(seed: Array, chain: Array, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), chain), purpose)


def _start(
    seed: Array, chain: Array, number: Array, groups: Array, shape: tuple[int, int], slots: Slots
) -> State:
    return initial_state(
        jax.random.fold_in(chain_key(seed, chain, 0), number), groups, shape, slots
    )


def _run_block(
    seed: Array,
    chain: Array,
    first: Array,
    count: Array,
    thin: Array,
    target: Target,
    state: State,
    moves: tuple[Move, ...],
) -> tuple[State, tuple[Array, ...], Array]:
    key = chain_key(seed, chain, 1)

    def one_sweep(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, tally = sweep(moves, jax.random.fold_in(key, number), target, carry[0])
        return state, carry[1] + tally

    def one_draw(draw: Array, carry: tuple) -> tuple:
        state, kept, tally = carry
        start = first + draw * thin
        state, tally = lax.fori_loop(start, start + thin, one_sweep, (state, tally))
        state = state.canonical()
        values = state.systems, state.categories, target.log_joint(state)
        return state, tuple(a.at[draw].set(v) for a, v in zip(kept, values, strict=True)), tally

    like = state.systems, state.categories, jnp.zeros(())
    kept = tuple(jnp.zeros((_BLOCK, *array.shape), array.dtype) for array in like)
    return lax.fori_loop(0, count, one_draw, (state, kept, jnp.zeros((len(moves), 4), int)))

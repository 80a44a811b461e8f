"""Run chains side by side, giving each more slots whenever it needs them."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.compiling import Compiler
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.moves.base import Move, sweep
from ppl_crosscat.inference.state import (
    STARTS,
    Slots,
    State,
    at_least,
    in_slots,
    initial_state,
    likely_slots,
)
from ppl_crosscat.inference.target import Target, build_target, target_arguments
from ppl_crosscat.language.reading import Model

_BLOCK = 100  # most draws in one call of compiled code
_BLOCK_WORK = 3e6  # about a third of a second, so that progress and Ctrl-C stay prompt


def sweep_work(model: Model) -> int:
    """Roughly proportional to the time of a sweep."""
    n_objects, n_features = model.table.shape
    return n_objects * (n_features + 50) + 10 * n_features


@dataclass(frozen=True, eq=False)
class Run:
    """A stretch of every chain."""

    draws: Draws  # (chain, draw)
    proposed: np.ndarray  # (chain, move)
    accepted: np.ndarray

    @classmethod
    def concatenate(cls, parts: list["Run"], axis: int) -> "Run":
        """Join runs as more chains (axis 0) or as more draws (axis 1)."""
        join: Callable = np.concatenate if axis == 0 else sum
        draws = Draws.concatenate([part.draws for part in parts], axis)
        return cls(draws, join([p.proposed for p in parts]), join([p.accepted for p in parts]))


class Chains:
    """Chains of the untruncated model.

    A sweep's randomness depends only on the seed, the chain and the sweep's number. A block
    that runs out of slots is repeated with more, so slots never affect a draw.
    """

    def __init__(
        self,
        model: Model,
        moves: tuple[Move, ...],
        seed: int,
        start: int | Draws,
        sweeps: int = 0,
        slots: Slots | None = None,
    ) -> None:
        """`start` is a number of dispersed chains, or one solution per chain to go on from."""
        self.model, self.moves, self.seed, self.sweeps = model, moves, np.uint32(seed), sweeps
        self.call = Compiler()
        self.target: Target = self.call(build_target, *target_arguments(model))
        slots = slots or likely_slots(model)
        if isinstance(start, Draws):
            used = Slots(int(start.n_systems.max()), int(start.n_categories.max()))
            slots = Slots(*map(max, slots, at_least(used, model)))
            solutions = zip(start.systems, start.categories, strict=True)
            self.states = [in_slots(*solution, slots) for solution in solutions]
        else:
            self.states = [
                self.call(_start, self.seed, chain, shape=model.table.shape, slots=slots)
                for chain in range(start)
            ]
        self.first_slots = slots

    @property
    def slots(self) -> Slots:
        return Slots(*map(int, np.max([state.slots for state in self.states], axis=0)))

    def log_joints(self) -> np.ndarray:
        return np.array([self.call(Target.log_joint, self.target, state) for state in self.states])

    def run(self, draws: int, thin: int = 1, tick: Callable[[int], object] = int) -> Run:
        """Take `draws` more draws a chain, `thin` sweeps apart. `tick` hears of sweeps done."""
        size = int(np.clip(_BLOCK_WORK // (sweep_work(self.model) * thin), 1, _BLOCK))
        stop = threading.Event()

        def run_chain(chain: int) -> list[Run]:
            blocks = []
            for done in range(0, draws, size):
                if stop.is_set():
                    break
                count = min(size, draws - done)
                blocks.append(self._block(chain, self.sweeps + done * thin, count, thin))
                tick(count * thin)
            return blocks

        with ThreadPoolExecutor(min(len(self.states), os.cpu_count() or 1)) as pool:
            try:
                chains = list(pool.map(run_chain, range(len(self.states))))
            finally:
                stop.set()
        self.sweeps += draws * thin
        return Run.concatenate([Run.concatenate(blocks, axis=1) for blocks in chains], axis=0)

    def _block(self, chain: int, first: int, count: int, thin: int) -> Run:
        while True:
            state = self.states[chain]
            arguments = self.seed, chain, first, count, thin, self.target, state
            end, kept, tally = self.call(_run_block, *arguments, moves=self.moves)
            proposed, accepted, *short = np.asarray(tally).T
            if not np.any(short):
                self.states[chain] = end
                draws = Draws.from_slots(*(np.asarray(array)[None, :count] for array in kept))
                return Run(draws, proposed[None], accepted[None])
            self.states[chain] = self._grown(state, np.any(short, axis=1))

    def _grown(self, state: State, short: np.ndarray) -> State:
        slots = at_least(Slots(*map(int, np.array(state.slots) * (1 + short))), self.model)
        if slots == state.slots:
            raise InputError("A move asked for more groups than the model allows.")
        return in_slots(np.asarray(state.systems), np.asarray(state.categories), slots)


def _chain_key(seed: Array, chain: Array) -> Array:
    return jax.random.fold_in(jax.random.key(seed), chain)


def _start(seed: Array, chain: Array, shape: tuple[int, int], slots: Slots) -> State:
    key = jax.random.fold_in(_chain_key(seed, chain), 0)
    return initial_state(key, jnp.asarray(STARTS)[chain % len(STARTS)], shape, slots)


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
    key = _chain_key(seed, chain)

    def one_sweep(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, tally = sweep(moves, jax.random.fold_in(key, number + 1), target, carry[0])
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

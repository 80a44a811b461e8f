"""Independent chains, run side by side: on this machine's cores and devices, or by an executor."""

import threading
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ppl_crosscat.language.model import Model, per_model
from ppl_crosscat.runner.compiling import Compiler, one_to_a_core
from ppl_crosscat.runner.executors import Executor, workers_of
from ppl_crosscat.tables.blocked.chain import BlockedChain
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.moves.catalogue import is_blocked
from ppl_crosscat.tables.overlap.sampler import OverlapChain
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import Slots, likely_slots
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.posterior.work import worth_accelerating
from ppl_crosscat.tables.sampler import Run, Tick, Walker

Result = TypeVar("Result")


class _Stopped(Exception):
    """Another chain failed, or the user interrupted."""


class Chains:
    """Chains that share compiled code. `tick` hears of sweeps done."""

    def __init__(
        self,
        model: Model,
        moves: tuple[Callable, ...],
        seed: int,
        count: int,
        slots: Slots | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.model, self.moves, self.call = model, moves, Compiler()
        # No worker may take this for an earlier run's code: what it reads may have changed.
        self._code = model, moves, uuid.uuid4()
        self._workers = None if executor is None else workers_of(executor, common=self._code)
        self.blocked = is_blocked(moves)
        self.first_slots = slots or (Slots(1, 16) if self.blocked else likely_slots(model))
        self.tick: Tick = int
        self._stop = threading.Event()
        kind = _kind(model, self.blocked)
        self.members: list[Any] = [
            kind(model, moves, seed, number, self.first_slots, self._call(number), self._heard)
            for number in range(count)
        ]

    @property
    def slots(self) -> Slots:
        return Slots(*map(int, np.max([chain.slots for chain in self.members], axis=0)))

    @property
    def tuning(self) -> Tuning | None:
        return self.members[0].tuning if self.model.learns else None

    def retune(self, tuning: Tuning) -> None:
        for chain in self.members:
            chain.retune(tuning)

    def adopt(self, members: Sequence[Walker]) -> None:
        """Go on with chains that were pickled."""
        self.members = list(members)
        for chain in members:
            chain.attach(self.model, self.moves, self._call(chain.number), self._heard)

    def run(self, draws: int, thin: int = 1) -> Run:
        """Take `draws` more draws a chain, `thin` sweeps apart, with no adaptation."""
        return Run.concatenate(self.each(lambda chain: chain.run(draws, thin)), axis=0)

    def each(self, work: Callable[[Any], Result]) -> list[Result]:
        """Do something with every chain. It must change nothing but the chain."""
        if self._workers is None:
            return self.each_here(work)
        before = sum(chain.sweeps for chain in self.members)
        jobs = (partial(_visit, self._code, chain, work) for chain in self.members)
        results, members = zip(*self._workers.run(jobs), strict=True)
        self.adopt(members)
        self.tick(sum(chain.sweeps for chain in members) - before)
        return list(results)

    def each_here(self, work: Callable[[Any], Result]) -> list[Result]:
        """The same in this process, one chain to a core."""

        def guarded(chain: Walker) -> Result | None:
            try:
                return work(chain)
            except _Stopped:
                return None
            except BaseException:
                self._stop.set()
                raise

        with one_to_a_core(len(self.members)) as pool:
            try:
                return list(pool.map(guarded, self.members))  # type: ignore[arg-type]
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                self._stop.clear()

    def _call(self, number: int) -> Compiler:
        return self.call.for_chain(number, worth_accelerating(self.model, self.blocked))

    def _heard(self, sweeps: int) -> None:
        if self._stop.is_set():
            raise _Stopped
        self.tick(sweeps)


def _kind(model: Model, blocked: bool) -> type[Chain | BlockedChain]:
    return BlockedChain if blocked else OverlapChain if model.overlaps else Chain


@per_model
def _compiler_of(_: Model) -> Compiler:
    """A worker's, which lasts for all the steps of one run."""
    return Compiler()


def _visit(
    code: tuple[Model, tuple[Callable, ...], uuid.UUID],
    chain: Walker,
    work: Callable[[Any], Result],
) -> tuple[Result, Walker]:
    model, moves, _ = code
    call = _compiler_of(model).for_chain(chain.number, worth_accelerating(model, is_blocked(moves)))
    chain.attach(model, moves, call, int)
    return work(chain), chain


def score_draws(
    model: Model, draws: Draws, call: Compiler | None = None, blocked: bool = False
) -> np.ndarray:
    """The log joints of a row of solutions under `model`."""
    kind = _kind(model, blocked)
    return kind(model, (), 0, 0, likely_slots(model), call or Compiler(), int).log_joints(draws)

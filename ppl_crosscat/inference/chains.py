"""Independent chains, run side by side."""

import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ppl_crosscat.inference.chain import Chain, Run
from ppl_crosscat.inference.compiling import Compiler, one_to_a_core
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.moves.base import Move
from ppl_crosscat.inference.moves.values import Tuning
from ppl_crosscat.inference.scouting import Scouting, shared_library
from ppl_crosscat.inference.sharing.chain import SharingChain
from ppl_crosscat.inference.sharing.masses import try_starts
from ppl_crosscat.inference.state import Slots, likely_slots
from ppl_crosscat.inference.tuning import TUNING_SWEEPS, tune
from ppl_crosscat.language.model import Model

Result = TypeVar("Result")


class _Stopped(Exception):
    """Another chain failed, or the user interrupted."""


class Chains:
    """Chains that share compiled code and what warm-up finds. `tick` hears of sweeps done."""

    def __init__(
        self,
        model: Model,
        moves: tuple[Move, ...],
        seed: int,
        count: int,
        slots: Slots | None = None,
    ) -> None:
        self.model, self.call = model, Compiler()
        self.first_slots = slots or likely_slots(model)
        self.tick: Callable[[int], object] = int
        self._stop = threading.Event()
        kind = SharingChain if model.overlaps else Chain
        self.members = [
            kind(model, moves, seed, number, self.first_slots, self.call, self._heard)
            for number in range(count)
        ]
        self._scouting = [Scouting(chain) for chain in self.members]

    @property
    def slots(self) -> Slots:
        return Slots(*map(int, np.max([chain.slots for chain in self.members], axis=0)))

    @property
    def tuning(self) -> Tuning | None:
        learning = self.members[0].learning
        return learning.tuning if learning is not None and self.model.learns else None

    def retune(self, tuning: Tuning) -> None:
        for chain in self.members:
            chain.retune(tuning)

    def each(self, work: Callable[[Chain], Result]) -> list[Result]:
        """Do something with every chain, one to a core."""

        def guarded(chain: Chain) -> Result | None:
            try:
                return work(chain)
            except _Stopped:
                return None
            except BaseException:
                self._stop.set()
                raise

        self._stop.clear()
        with one_to_a_core(len(self.members)) as pool:
            try:
                return list(pool.map(guarded, self.members))  # type: ignore[arg-type]
            finally:
                self._stop.set()
                pool.shutdown()
                self._stop.clear()

    def warm_up(self, sweeps: int, discarded: Run | None = None) -> None:
        """Spend sweeps on tuning and scouting. Discarded draws are learned from."""
        end = self.members[0].sweeps + sweeps
        if self.tuning is not None and discarded is None:
            self.retune(tune(self.tuning, self._trial, min(sweeps // 2, TUNING_SWEEPS)))
        # Learned values wait while the scouts are out, and then catch up with their solution.
        settling = sweeps // 10 if self.model.learns else 0

        def warm(chain: Chain) -> None:
            if self.model.overlaps:
                try_starts(chain, (end - chain.sweeps) * 3 // 4)
            elif chain.jumps:
                if discarded is not None:
                    self._scouting[chain.number].remember(discarded.draws[chain.number])
                with chain.values_held():
                    self._scouting[chain.number].warm_up(end - settling - chain.sweeps)
            chain.skip(end - chain.sweeps)

        self.each(warm)
        # The first round always runs on each chain's own findings.
        if discarded is not None and (library := shared_library(self._scouting)):
            self.each(lambda chain: chain.stock(*library))

    def run(self, draws: int, thin: int = 1) -> Run:
        """Take `draws` more draws a chain, `thin` sweeps apart, with no adaptation."""
        return Run.concatenate(self.each(lambda chain: chain.run(draws, thin)), axis=0)

    def _trial(self, tuning: Tuning, draws: int) -> Draws:
        self.retune(tuning)
        return self.run(draws).draws

    def _heard(self, sweeps: int) -> None:
        if self._stop.is_set():
            raise _Stopped
        self.tick(sweeps)


def score_draws(model: Model, draws: Draws, call: Compiler | None = None) -> np.ndarray:
    """The log joints of a row of solutions under `model`."""
    kind = SharingChain if model.overlaps else Chain
    return kind(model, (), 0, 0, likely_slots(model), call or Compiler(), int).log_joints(draws)

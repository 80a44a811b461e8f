"""Independent chains, run side by side."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ppl_crosscat.inference.chain import Chain, Run
from ppl_crosscat.inference.compiling import Compiler
from ppl_crosscat.inference.moves.base import Move
from ppl_crosscat.inference.scouting import Scouting, shared_library
from ppl_crosscat.inference.state import Slots, likely_slots
from ppl_crosscat.language.reading import Model

Result = TypeVar("Result")


class _Stopped(Exception):
    """Another chain failed, or the user interrupted."""


class Chains:
    """Chains that share compiled code and nothing else. `tick` hears of sweeps done."""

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
        self.members = [
            Chain(model, moves, seed, number, self.first_slots, self.call, self._heard)
            for number in range(count)
        ]
        self._scouting = [Scouting(chain) for chain in self.members]

    @property
    def slots(self) -> Slots:
        return Slots(*map(int, np.max([chain.slots for chain in self.members], axis=0)))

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
        with ThreadPoolExecutor(min(len(self.members), os.cpu_count() or 1)) as pool:
            try:
                return list(pool.map(guarded, self.members))  # type: ignore[arg-type]
            finally:
                self._stop.set()

    def warm_up(self, sweeps: int, discarded: Run | None = None) -> None:
        """Spend sweeps on scouting, if the moves can use it. Discarded draws are learned from."""

        def warm(chain: Chain) -> None:
            if not chain.jumps:
                return chain.skip(sweeps)
            if discarded is not None:
                self._scouting[chain.number].remember(discarded.draws[chain.number])
            return self._scouting[chain.number].warm_up(sweeps)

        self.each(warm)
        # The first round always runs on each chain's own findings.
        if discarded is not None and (library := shared_library(self._scouting)):
            self.each(lambda chain: chain.stock(*library))

    def run(self, draws: int, thin: int = 1) -> Run:
        """Take `draws` more draws a chain, `thin` sweeps apart, with no adaptation."""
        return Run.concatenate(self.each(lambda chain: chain.run(draws, thin)), axis=0)

    def _heard(self, sweeps: int) -> None:
        if self._stop.is_set():
            raise _Stopped
        self.tick(sweeps)

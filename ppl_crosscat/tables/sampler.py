"""What every chain over a table has, whichever sampler moves it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.tuning import first_tuning

Tick = Callable[[int], object]


@dataclass(frozen=True, eq=False)
class Run:
    """A stretch of one or more chains."""

    draws: Draws  # (chain, draw)
    proposed: np.ndarray  # (chain, move)
    accepted: np.ndarray

    @classmethod
    def concatenate(cls, parts: list["Run"], axis: int, share: bool = False) -> "Run":
        """Join runs as more chains (axis 0) or as more draws (axis 1)."""
        join: Callable = np.concatenate if axis == 0 else sum
        draws = Draws.concatenate([part.draws for part in parts], axis, share)
        return cls(draws, join([p.proposed for p in parts]), join([p.accepted for p in parts]))


class Walker(ABC):
    """A chain pickles as plain data, so that it can be saved or sent. `attach` revives it."""

    derived: ClassVar[tuple[str, ...]] = ()  # cached properties, which are built again on demand
    jumps = False

    def __init__(
        self,
        model: Model,
        moves: tuple[Callable, ...],
        seed: int,
        number: int,
        slots: Slots,
        call: Compiler,
        tick: Tick,
    ) -> None:
        self.attach(model, moves, call, tick)
        self.seed, self.number, self.slots, self.sweeps = np.uint32(seed), number, slots, 0
        self.free: Any = None
        self.tuning: Tuning | None = None
        self.aides: dict[str, Any] = {}  # what works on the chain, and so travels with it
        if model.quartiles is not None:
            low, middle, high = model.quartiles
            spread = np.random.default_rng([seed, number, 2]).uniform(-1, 1, len(middle))
            self.free = middle + spread * np.minimum(high - low, 1)
            self.tuning = first_tuning(model.quartiles)

    def attach(self, model: Model, moves: tuple[Callable, ...], call: Compiler, tick: Tick) -> None:
        """`tick` hears of the sweeps done, and may raise to stop the chain."""
        self.model, self.moves, self.call, self.tick = model, moves, call, tick

    def __getstate__(self) -> dict[str, Any]:
        left_out = "model", "moves", "call", "tick", *self.derived
        kept = {name: value for name, value in vars(self).items() if name not in left_out}
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, kept)

    def count(self, sweeps: int) -> None:
        self.sweeps += sweeps
        self.tick(sweeps)

    def retune(self, tuning: Tuning) -> None:
        self.tuning = tuning

    @abstractmethod
    def run(self, draws: int, thin: int = 1) -> Run:
        """Take `draws` more draws, `thin` sweeps apart."""

    @abstractmethod
    def skip(self, sweeps: int) -> None:
        """Make sweeps and keep nothing."""

    @abstractmethod
    def place(self, solution: Draws) -> None:
        """Move to one solution."""

    @abstractmethod
    def here(self) -> Draws:
        """The present solution."""

    @abstractmethod
    def log_joints(self, draws: Draws) -> np.ndarray:
        """Score a row of draws afresh."""

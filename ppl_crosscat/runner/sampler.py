"""What the runner needs of a sampler. It knows nothing else about any of them."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax
import numpy as np

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.diagnostics import Diagnostics, judge_traces
from ppl_crosscat.runner.settings import Settings

State = TypeVar("State")
Kept = TypeVar("Kept")

# A few seconds of warm-up, after which a run can be saved.
Step = Callable[[Chains], object]

_SWEEPS_AT_ONCE = 100
_GROWTH = 3
_PROBED = 25  # draws


def on_each(work: Callable, **arguments: Any) -> Step:
    """A step that takes every chain's state to its next."""
    return partial(Chains.update, work=partial(work, **arguments))


class Effort(NamedTuple):
    """Counted in sweeps and not in seconds, so that a seed gives one result on any machine."""

    warmup: int = 1000
    draws: int = 1000
    thin: int = 1
    max_sweeps: int = 20_000


@dataclass(frozen=True, eq=False)
class Run(Generic[State, Kept]):
    """The draws of all the chains, with the axes (chain, draw), and the states after them."""

    settings: Settings
    draws: Kept
    states: tuple[State, ...]


class NextRound(NamedTuple):
    settings: Settings
    keeps_draws: bool  # every second one; otherwise they all count as warm-up


class Sampler(ABC, Generic[State, Kept]):
    """A way to move chains. Write `start`, `run` and `label_free`; the rest has defaults.

    A chain's state is plain data: numbers, text, arrays, random keys or generators, and tuples,
    lists, dicts, NamedTuples or dataclasses of those. All that a chain needs to go on is in it, so
    a checkpoint or a job for a cluster is only that state. A method may change the state that it
    is given, which is a copy, and must change nothing else.
    """

    @abstractmethod
    def start(self, seed: int, chain: int) -> State:
        """A chain's first state. Chains should start far apart."""

    @abstractmethod
    def run(self, state: State, draws: int, thin: int) -> tuple[State, Kept]:
        """Take draws `thin` sweeps apart, as arrays whose first axis is the draw.

        Two calls must give the same draws as one that is as long as both.
        """

    @abstractmethod
    def label_free(self, draws: Kept) -> Mapping[str, np.ndarray]:
        """What the verdict judges: (chain, draw, ...) arrays that no relabelling can change."""

    def warm_up(self, state: State, sweeps: int) -> State:
        """Make sweeps that are not kept, and may adapt. It is called on short stretches."""
        return self.run(state, 1, sweeps)[0]

    @property
    def effort(self) -> Effort:
        """What a run takes by default."""
        return Effort()

    def draws_at_once(self, thin: int) -> int:
        """As many as take a few seconds, after which a run can be saved or interrupted."""
        return math.ceil(_SWEEPS_AT_ONCE / thin)

    # Work that concerns all the chains together

    def warm_up_steps(self, settings: Settings, earlier: Run[State, Kept] | None) -> list[Step]:
        """Up to `settings.warmup` sweeps in all, of which an `earlier` round has made its own."""
        start, size = 0 if earlier is None else earlier.settings.sweeps, self.draws_at_once(1)
        lengths = np.diff([*range(start, settings.warmup, size), settings.warmup]).tolist()
        return [
            partial(Chains.update, work=partial(self.warm_up, sweeps=n), sweeps=n) for n in lengths
        ]

    def sample(self, chains: Chains[State], draws: int, thin: int) -> Kept:
        """One step of sampling, with the axes (chain, draw)."""
        each = chains.each(partial(self.run, draws=draws, thin=thin), draws * thin)
        return self.join([self.take(own, None) for own in each], axis=0)

    def diagnose(self, run: Run[State, Kept]) -> Diagnostics:
        return judge_traces(self.label_free(run.draws))

    def next_round(self, settings: Settings, found: Diagnostics) -> NextRound | None:
        """What follows a round that did not converge; None once the budget is spent."""
        thin, budget = settings.thin, settings.max_sweeps or 0
        warmup = settings.sweeps + settings.draws * _GROWTH * thin // 2
        afresh = replace(settings, warmup=warmup, thin=_GROWTH * thin)
        # Chains that share their modes only lack draws. Others lack knowledge of the modes.
        if (found.diverging or not found.modes_agree) and afresh.sweeps <= budget:
            return NextRound(afresh, keeps_draws=False)
        onward = replace(settings, thin=2 * thin)
        return NextRound(onward, keeps_draws=True) if onward.sweeps <= budget else None

    def least_budget(self, settings: Settings) -> int:
        return settings.sweeps

    def require_room(self, settings: Settings, first: Kept | None = None) -> None:
        """Refuse a run that is too large: before it starts, and again given its `first` draws."""

    def refinement_for(self, run: Run[State, Kept]) -> int:
        """How fine the quadrature must be for these draws. If finer, the run starts again."""
        return run.settings.refinement

    def refined(self, refinement: int) -> Self:
        return self

    # Draws

    def join(self, parts: Sequence[Kept], axis: int) -> Kept:
        return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *parts)

    def take(self, draws: Kept, index: Any) -> Kept:
        return jax.tree.map(lambda array: np.asarray(array)[index], draws)

    # Noticing that a run is not the one that was saved

    @property
    def runs_users_code(self) -> bool:
        """If so, it may have been edited since a fit was made."""
        return True

    def data_digest(self) -> str:
        return ""

    def fingerprint(self, state: State) -> np.ndarray:
        """Numbers that an edit to the model would change. By default, the next few draws."""
        traces = self.label_free(self.take(self.run(copy.deepcopy(state), _PROBED, 1)[1], None))
        return np.concatenate([np.ravel(trace) for trace in traces.values()])

    def retraced(self) -> Self:
        """A copy that remembers nothing of running the user's code."""
        return copy.copy(self)

    @cached_property
    def call(self) -> Compiler:
        """Compiles functions, and adds up the time that takes."""
        return Compiler()

    def __getstate__(self) -> dict[str, Any]:
        """Caches stay behind, so a copy holds no compiled code."""
        kind = type(self)
        cached = {x for x in vars(self) if isinstance(getattr(kind, x, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

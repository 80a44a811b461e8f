"""What the runner needs of a sampler. It knows nothing else about any of them."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.contract import checked_run, checked_traces, judge_strictly
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.nested import digest_of, map_arrays, numbers_in
from ppl_crosscat.runner.settings import Settings

State = TypeVar("State")
Kept = TypeVar("Kept")

# A few seconds of warm-up, after which a run can be saved.
Step = Callable[[Chains], object]

_SWEEPS_AT_ONCE = 100
_FURTHER_WARMUP = 5000  # the most sweeps, besides the draws that are discarded
_PROBED = 200  # draws of a chain, unless they would take more than two steps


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
        return checked_run(self, state, 1, sweeps)[0]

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
        return [partial(Chains.update, work=partial(self._warm, n), sweeps=n) for n in lengths]

    def _warm(self, sweeps: int, state: State) -> State:
        return self.warm_up(state, sweeps)  # whatever it calls its parameters

    def sample(self, chains: Chains[State], draws: int, thin: int) -> Kept:
        """One step of sampling, with the axes (chain, draw)."""
        each = chains.each(partial(checked_run, self, draws=draws, thin=thin), draws * thin)
        return self.join([self.take(own, None) for own in each], axis=0)

    def diagnose(self, run: Run[State, Kept]) -> Diagnostics:
        shape = run.settings.chains, run.settings.draws
        return judge_strictly(checked_traces(self, run.draws, shape))

    def next_round(self, settings: Settings, found: Diagnostics) -> NextRound | None:
        """What follows a round that did not converge; None once the budget is spent."""
        thin, budget = settings.thin, settings.max_sweeps or 0
        longer = thin * (3 if thin < 4 else 2)
        warmup = settings.sweeps + min(settings.draws * longer // 2, _FURTHER_WARMUP)
        afresh = replace(settings, warmup=warmup, thin=longer)
        # Chains that share their modes only lack draws. Others lack knowledge of the modes.
        if (found.diverging or not self.shares_modes(found)) and afresh.sweeps <= budget:
            return NextRound(afresh, keeps_draws=False)
        onward = replace(settings, thin=2 * thin)
        return NextRound(onward, keeps_draws=True) if onward.sweeps <= budget else None

    def shares_modes(self, found: Diagnostics) -> bool:
        return found.modes_agree

    def first_look(self, settings: Settings) -> int | None:
        """After how many draws of a round to ask `instead`, if at all."""
        return None

    def instead(self, settings: Settings, found: Diagnostics) -> Settings | None:
        """Where chains cannot converge: those of a run to make in this one's place.

        If they have no more chains, the run ends with the draws that it has.
        """
        return None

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
        return map_arrays(lambda *arrays: np.concatenate(arrays, axis), *parts)

    def take(self, draws: Kept, index: Any) -> Kept:
        return map_arrays(lambda array: np.asarray(array)[index], draws)

    # Noticing that a run is not the one that was saved

    @property
    def runs_users_code(self) -> bool:
        """If so, it may have been edited since a fit was made."""
        return True

    def data_digest(self) -> str:
        """Text that other data or settings would change. By default, a hash of the attributes."""
        own = (kind for kind in reversed(type(self).__mro__) if kind not in Sampler.__mro__)
        stated = {name: value for kind in own for name, value in vars(kind).items()}
        stated |= Sampler.__getstate__(self)
        return digest_of(
            {x: stated[x] for x in stated if not (x.startswith("__") or hasattr(Sampler, x))}
        )

    def fingerprint(self, state: State) -> np.ndarray:
        """Numbers that an edit to the model would change. By default, sums of the next draws."""
        n = min(_PROBED, 2 * self.draws_at_once(1))
        draws = self.take(checked_run(self, copy.deepcopy(state), n, 1)[1], None)
        arrays = numbers_in((draws, checked_traces(self, draws, (1, n))))
        return np.concatenate([np.where(np.isfinite(x), x, 0).sum(1).ravel() for x in arrays])

    def signature_of(self, draws: Kept | None) -> np.ndarray | None:
        """What `made` needs besides the draws. There are none in the first warm-up."""
        return None

    def made(self, draws: Kept | None, signature: np.ndarray | None) -> bool:
        """Whether it scores the draws as they were scored, if it keeps any scores."""
        return True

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

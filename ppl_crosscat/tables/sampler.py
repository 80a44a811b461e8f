"""What the samplers of a program on a table have in common."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from jaxtyping import Float, Int

from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.checkpoints import same_scores
from ppl_crosscat.runner.crossing import all_apart
from ppl_crosscat.runner.diagnostics import MAX_DIVERGENT, Diagnostics
from ppl_crosscat.runner.memory import bytes_in_words, require_memory
from ppl_crosscat.runner.sampler import Run, Sampler, Step, on_each
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.diagnostics import check_draws, diagnose, divergent_share
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import Pool, Sets
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.scoring.plan import plans_of
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.signature import same_signature, signature_of
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.tables.summaries import scalar_traces
from ppl_crosscat.tables.tuning import TUNING_SWEEPS, first_tuning, tune, tuning_sweeps

DRAWS = 1000
_STEP_WORK = 12e6  # a few seconds, in the units of `sweep_work`
_PATIENCE = 25e6  # for each chain, after which one that cannot converge is not run to the end
_UNEVEN = 1.2  # R-hat of the log joint
_CHAINS, _MANY_CHAINS = 4, 12  # by default, and in place of that
_SHORT_WORK, _SHORT_DRAWS = 25e7, 100  # for all of those together, and for each
_LIKELY_SYSTEMS = 4
_QUADRATURE_ERROR = 0.05  # nats, in a draw's log joint
_RESCORED = 100


@dataclass
class ChainState:
    """A sweep's randomness depends only on the seed, the chain's number and the sweep's."""

    seed: np.uint32
    number: int
    slots: Slots
    move_counts: Int[np.ndarray, "2 moves"]  # proposed and accepted, since warm-up
    free: Float[Any, " values"] = None
    tuning: Tuning | None = None
    sweeps: int = 0


Own = TypeVar("Own", bound=ChainState)


class TableSampler(Sampler[Own, Draws]):
    """A subclass has a kind of chain, and says how its moves are run."""

    n_rescored = 64  # draws, to find out whether the model has been edited

    def __init__(self, posterior: Posterior, moves: tuple[Callable, ...]) -> None:
        self.posterior, self.moves = posterior, moves

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    @abstractmethod
    def sweep_work(self) -> float: ...

    @property
    @abstractmethod
    def first_slots(self) -> Slots: ...

    @abstractmethod
    def placed(self, state: Own, solution: Draws, library: tuple[Pool, Sets] | None = None) -> Own:
        """The chain, moved to one solution, with any library that its moves had."""

    @abstractmethod
    def log_joints(self, draws: Draws) -> np.ndarray:
        """Score a row of draws afresh."""

    @abstractmethod
    def climb(self, state: Own, draws: Draws) -> list[Draws]:
        """Solutions that no small change improves, from the best of one chain's draws."""

    @abstractmethod
    def _working_bytes(self, chains: int) -> float:
        """For each statistic of each cell."""

    def library_of(self, state: Own) -> tuple[Pool, Sets] | None:
        return None

    @property
    def path(self) -> tuple[str, ...]:
        """How each site is dealt with, in words."""
        steps, own = [], self.model.own
        for block, plan in zip(self.model.blocks, plans_of(self.model), strict=True):
            nodes = " x ".join(map(str, plan.nodes))
            steps.append(
                f"{block.site}: {f'quadrature on {nodes} nodes' if nodes else 'conjugate'}"
            )
        if own is not None:
            continuous = [name for name in own.shapes if name not in own.discrete]
            ways = {
                "NUTS": continuous,
                "Metropolis": [name for name in own.discrete if name in own.shapes],
                "carried by each system": own.by_system.rows if own.by_system else (),
                "quadrature in each category": own.by_category.rows if own.by_category else (),
                "weighed in every move": own.weighing,
            }
            steps += [f"{', '.join(names)}: {how}" for how, names in ways.items() if names]
        return tuple(steps)

    @property
    def usual_draws(self) -> int:
        """A draw holds a label for each object in each system."""
        return int(np.clip(round(6e7 / len(self.model.table.objects), -1), 60, DRAWS))

    def _common_start(self, seed: int, chain: int) -> dict[str, Any]:
        """The fields of a `ChainState`."""
        counts = np.zeros((2, len(self.moves)), int)
        start = ChainState(np.uint32(seed), chain, self.first_slots, counts)
        if self.model.quartiles is not None:
            low, middle, high = self.model.quartiles
            spread = np.random.default_rng([seed, chain, 2]).uniform(-1, 1, len(middle))
            start.free = middle + spread * np.minimum(high - low, 1)
            start.tuning = first_tuning(self.model.quartiles)
        return vars(start)

    # Warm-up

    def warm_up_steps(self, settings: Settings, earlier: Run | None) -> list[Step]:
        """Search, tune, look for modes, and settle. Discarded draws are learned from."""
        start, end = 0 if earlier is None else earlier.settings.sweeps, settings.warmup
        sweeps, steps = end - start, self._searches(earlier)
        if self.model.learns and earlier is None:
            steps.append(partial(self._tune, sweeps=min(sweeps // 2, TUNING_SWEEPS)))
            start += tuning_sweeps(min(sweeps // 2, TUNING_SWEEPS))
        elif earlier is not None and divergent_share(earlier.draws) > MAX_DIVERGENT:
            steps.insert(0, on_each(_shorten_steps))
        # Learned values wait while the scouts are out, and then catch up with their solution.
        catching_up = sweeps // 10 if self.model.learns else 0
        exploring, spent = self._explorations(end - start - catching_up, earlier)
        size = self.draws_at_once(1)
        stops = *range(start + spent + size, end, size), end
        return [*steps, *exploring, *(on_each(self._settle, end=stop) for stop in stops)]

    def _searches(self, earlier: Run | None) -> list[Step]:
        """What must come before any sweep."""
        return []

    def _explorations(self, sweeps: int, earlier: Run | None) -> tuple[list[Step], int]:
        """Steps that look for modes within so many sweeps, and how many they surely take."""
        return [], 0

    def _settle(self, state: Own, end: int) -> Own:
        state = self.warm_up(state, end - state.sweeps)
        state.move_counts[:] = 0
        return state

    def _tune(self, chains: Chains, sweeps: int) -> None:
        def retune(tuning: Tuning) -> None:
            chains.states = tuple(replace(state, tuning=tuning) for state in chains.states)

        def trial(tuning: Tuning, draws: int) -> Draws:
            retune(tuning)
            return Sampler.sample(self, chains, draws, 1)

        retune(tune(chains.states[0].tuning, trial, sweeps))

    # Draws

    def draws_at_once(self, thin: int) -> int:
        return 2 * math.ceil(_STEP_WORK / self.sweep_work / (2 * thin))

    def sample(self, chains: Chains, draws: int, thin: int) -> Draws:
        found = super().sample(chains, draws, thin)
        check_draws(self.model, found)
        return found

    def join(self, parts: Sequence[Draws], axis: int) -> Draws:
        return Draws.concatenate(parts, axis, share=True)

    def take(self, draws: Draws, index: Any) -> Draws:
        return draws[index]

    def label_free(self, draws: Draws) -> dict[str, np.ndarray]:
        """The verdict also screens every pair, of which there are too many to list."""
        return scalar_traces(draws)

    def diagnose(self, run: Run) -> Diagnostics:
        return diagnose(run.draws, self.model.table, Sites.of(self.model))

    def first_look(self, settings: Settings) -> int | None:
        """A short round is seen through, and so is any within a budget that the user has set."""
        costly = settings.sweeps * self.sweep_work > _PATIENCE
        usual = settings.max_sweeps == self.effort.max_sweeps
        return min(_SHORT_DRAWS, settings.draws) if costly and usual else None

    def instead(self, settings: Settings, found: Diagnostics) -> Settings | None:
        """More and shorter chains, where each has a mode of its own and those differ in height."""
        if not all_apart(found) or found.quantities["r_hat"].get("log_joint", 1) < _UNEVEN:
            return None
        usual, total = self.effort, int(_SHORT_WORK // self.sweep_work)
        draws = min(_SHORT_DRAWS, usual.draws)
        chains = min(_MANY_CHAINS, total // (usual.warmup + draws))
        if settings.chains != _CHAINS or chains < 2 * _CHAINS:
            return settings
        thin = max(1, total // (3 * chains * draws))
        warmup = max(usual.warmup, total // chains - thin * draws)
        return replace(settings, chains=chains, warmup=warmup, draws=draws, thin=thin)

    def require_room(self, settings: Settings, first: Draws | None = None) -> None:
        """Thinning briefly needs the draws and their half."""
        model, chains = self.model, settings.chains
        n_systems = _LIKELY_SYSTEMS if first is None else int(first.n_systems.max())
        stored = 1.5 * chains * settings.draws * self._draw_bytes(n_systems)
        columns = sum(plan.depth * len(plan.columns) for plan in plans_of(model))
        require_memory(
            stored
            + len(model.table.objects) * (self._working_bytes(chains) * columns + 300 * chains),
            f"This fit, with {chains:,} chains of {settings.draws:,} draws taking "
            f"{bytes_in_words(stored)},",
            "Ask for fewer draws or chains, and raise thin instead; or fit a part of the table.",
        )

    def _draw_bytes(self, n_systems: int) -> int:
        (n_objects, n_features), own = self.model.table.shape, self.model.own
        labels = min(n_systems, self.posterior.most_slots.systems) * n_objects + n_features
        sites = self.model.by_system
        values = (own.size if own else 0) + (n_features * len(sites.usual) if sites else 0)
        return labels + 100 + 16 * values

    # The model

    def refinement_for(self, run: Run) -> int:
        """Nodes are chosen before the values are learned, so they are tried again on the draws."""
        level = self.model.refinement
        of_cells = self.model.has_values and any(plan.nodes for plan in plans_of(self.model))
        if not of_cells and self.model.by_category is None:
            return level
        flat = run.draws.flat()
        some = flat[np.linspace(0, len(flat.log_joint) - 1, _RESCORED).astype(int)]
        change = np.abs(self.refined(level + 1).log_joints(some) - some.log_joint).mean()
        return level + 1 if change > _QUADRATURE_ERROR else level

    def refined(self, refinement: int) -> Self:
        return type(self)(self.posterior.changed(refinement=refinement), self.moves)

    def retraced(self) -> Self:
        return type(self)(type(self.posterior)(self.model.retraced()), self.moves)

    @property
    def runs_users_code(self) -> bool:
        return self.model.runs_users_code

    def data_digest(self) -> str:
        return self.model.table.digest()

    def signature_of(self, draws: Draws | None) -> np.ndarray | None:
        return signature_of(self.model, self.call, draws)

    def made(self, draws: Draws | None, signature: np.ndarray | None) -> bool:
        """An edit may bear on some solutions only, so draws all along the chains are scored."""
        if draws is None:
            return signature is None or same_signature(self.signature_of(None), signature)
        own, count = self.model.own, self.n_rescored
        (n_chains, n_draws), places = draws.log_joint.shape, np.arange(count)
        some = draws[places % n_chains, -1 - places // n_chains * n_draws * n_chains // count]
        n_free = 0 if some.free is None else some.free.shape[-1]
        if type(draws) is not self.posterior.draws_type or n_free != (own.size if own else 0):
            return False
        sites = self.model.by_system
        if np.shape(some.system_values)[2:] != (() if sites is None else sites.usual.shape):
            return False
        if signature is not None and not same_signature(self.signature_of(draws), signature):
            return False
        return same_scores(self.log_joints(some), some.log_joint)


def _shorten_steps(state: Own) -> Own:
    assert state.tuning is not None
    return replace(state, tuning=state.tuning._replace(step=state.tuning.step / 3))

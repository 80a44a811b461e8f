"""The sampler for people's traits. In warm-up the chains pool their proposals, and little else."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float

from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.generalization.posterior import draws as each_draw
from ppl_crosscat.generalization.posterior.draws import TraitDraws
from ppl_crosscat.generalization.posterior.population import Point, Population
from ppl_crosscat.generalization.sampling.modes import scout
from ppl_crosscat.generalization.sampling.moves import BLOCK, TraitTuning, run_block
from ppl_crosscat.generalization.sampling.proposals import (
    first_trait_tuning,
    retuned,
    starting_point,
)
from ppl_crosscat.generalization.setup import MOST_REFINED, NOT_SMOOTH, Setup
from ppl_crosscat.generalization.traces import diagnose_traits, named_posterior
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.runner.chains import Chains, count_sweeps
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.sampler import Effort, NextRound, Run, Sampler, Step
from ppl_crosscat.runner.settings import Settings

_WARMUP, _SETTLING = 300, 100
_WINDOWS = np.array([0.06, 0.12, 0.22, 0.4, 0.85])  # shares of warm-up, after which it is retuned
_LEAST_WINDOW = 12  # draws
# Among hundreds of participants some have a sharp posterior, so their steps are short.
_AIM_OF_PEOPLE, _AIM_OF_POPULATION = 0.97, 0.9
_MAX_STORED = 100_000_000
_AVERAGED = 200  # draws, for the predictions
_RESCORED = 12  # draws of each chain, to find out whether the learner has been edited
_QUADRATURE_ERROR = 1e-4  # in a predicted probability


@dataclass
class TraitState:
    seed: int
    number: int
    point: Point
    # For each participant and then the population, since warm-up: `NutsCounts`, and the jumps.
    tally: Float[np.ndarray, "participants+1 4"]
    aims: Float[np.ndarray, " participants+1"]  # of the acceptance
    tuning: TraitTuning | None = None  # until warm-up begins
    sweeps: int = 0


class TraitSampler(Sampler[TraitState, TraitDraws]):
    def __init__(self, setup: Setup, refinement: int = 0) -> None:
        self.setup, self.refinement = setup, refinement
        self.population = setup.population(refinement)

    @cached_property
    def _on_device(self) -> Population:
        return self.call.put(self.population)

    @property
    def effort(self) -> Effort:
        budget = int(np.clip(round(1e8 / len(self.setup.trials.frame), -3), 4000, 16_000))
        return Effort(warmup=_WARMUP, max_sweeps=budget)

    def start(self, seed: int, chain: int) -> TraitState:
        point = starting_point(self.call, self.population, np.random.default_rng([seed, chain]))
        aims = np.append(np.full(len(point.traits), _AIM_OF_PEOPLE), _AIM_OF_POPULATION)
        return TraitState(seed, chain, point, np.zeros((len(aims), 4)), aims)

    def run(self, state: TraitState, draws: int, thin: int) -> tuple[TraitState, TraitDraws]:
        return state, self.summarised(self._move(state, draws, thin)[1])

    def summarised(self, points: Point) -> TraitDraws:
        return each_draw.at_each(self.call, each_draw.summary, self._on_device, points)

    def _move(
        self, state: TraitState, draws: int, thin: int = 1, rate: float = 0.0
    ) -> tuple[TraitState, Point]:
        """The step sizes adapt at this `rate`."""
        kept = []
        for done in range(0, draws, BLOCK):
            assert state.tuning is not None
            when, length = (state.seed, state.number, state.sweeps), min(BLOCK, draws - done)
            given = self._on_device, state.tuning, state.point, length, thin, rate, state.aims
            state.point, steps, block, tally = jax.device_get(self.call(run_block, *when, *given))
            state.tuning = state.tuning._replace(steps=steps)
            state.tally = np.zeros_like(tally) if rate else state.tally + tally
            state.sweeps += length * thin
            count_sweeps(length * thin)
            kept.append(Point(*(x[:length] for x in block)))
        return state, Point(*map(np.concatenate, zip(*kept, strict=True)))

    def draws_at_once(self, thin: int) -> int:
        return 2 * each_draw.CHUNK

    def warm_up_steps(self, settings: Settings, earlier: Run | None) -> list[Step]:
        if earlier is not None:
            return [partial(self._learn_from, earlier.draws.points)]
        steps: list[Step] = [self._begin]
        sweeps, done = settings.warmup, 0
        for end in (_WINDOWS * sweeps).astype(int).tolist():
            if end - done >= _LEAST_WINDOW:
                steps.append(partial(self._window, end - done, 1.5 if end < sweeps / 3 else 0.5))
                done = end
        if sweeps > done:
            steps.append(partial(self._adapt, sweeps - done, 0.25))
        return steps

    def _begin(self, chains: Chains) -> None:
        population, modes, count = self.population, [], len(chains.states)
        if not population.pooled:
            rng = np.random.default_rng([chains.states[0].seed, 0, 2])
            modes = [scout(self._on_device, rng, self.call).approximations]
        tunings = [first_trait_tuning(population, x.point, modes, count) for x in chains.states]
        # The chains share their proposals from the start.
        _adopt(chains, [x._replace(proposals=tunings[0].proposals) for x in tunings])

    def _adapt(self, sweeps: int, rate: float, chains: Chains) -> Point:
        each = chains.each(partial(self._move, draws=sweeps, rate=rate))
        return Point(*map(np.stack, zip(*each, strict=True)))

    def _window(self, sweeps: int, rate: float, chains: Chains) -> None:
        points = self._adapt(sweeps, rate, chains)
        self._retune(chains, Point(*(x[:, sweeps // 4 :] for x in points)))

    def _learn_from(self, points: Point, chains: Chains) -> None:
        if any(state.tally[:, 2].any() for state in chains.states):
            chains.states = tuple(replace(x, aims=(1 + x.aims) / 2) for x in chains.states)
        if points.values.shape[1] >= _LEAST_WINDOW:
            self._retune(chains, points)
        self._adapt(_SETTLING, 0.3, chains)

    def _retune(self, chains: Chains, points: Point) -> None:
        tunings = [state.tuning for state in chains.states]
        _adopt(chains, retuned(self.call, self._on_device, points, tunings))

    def tunings_for(self, states: Sequence[TraitState], points: Point) -> list[TraitTuning]:
        """For chains that were saved without any, from their draws and a short warm-up."""
        self._begin(chains := Chains(self, states))
        self._learn_from(points, chains)
        return [state.tuning for state in chains.states if state.tuning is not None]

    def next_round(self, settings: Settings, found: Diagnostics) -> NextRound | None:
        """Each is twice as long, and learns from the last as its warm-up."""
        longer = replace(settings, warmup=settings.sweeps + _SETTLING, thin=2 * settings.thin)
        return NextRound(longer, False) if longer.sweeps <= (settings.max_sweeps or 0) else None

    def label_free(self, draws: TraitDraws) -> xr.Dataset:  # type: ignore[override]
        return named_posterior(self.setup, draws)

    def diagnose(self, run: Run) -> Diagnostics:
        tally = np.sum([state.tally for state in run.states], axis=0)
        return diagnose_traits(self.label_free(run.draws), run.draws.log_joint, tally)

    def require_room(self, settings: Settings, first: object = None) -> None:
        most = _MAX_STORED // (len(self.setup.members) * len(self.setup.learner.traits))
        if settings.chains * settings.draws > most:
            raise InputError(f"For these trials, chains times draws can be at most {most:,}.")

    def predictions(self, points: Point, population: Population | None = None) -> np.ndarray:
        """At evenly spaced draws."""
        some = Point(*(x[:: -(-len(x) // _AVERAGED)] for x in map(np.concatenate, points)))
        population = population or self._on_device
        return each_draw.at_each(self.call, each_draw.predictions, population, some)

    def refinement_for(self, run: Run) -> int:
        """The first level whose predictions the next leaves as they are."""
        level, points = self.refinement, run.draws.points
        if self.setup.learner.two is None:
            return level
        predicted = self.predictions(points)
        while True:
            finer = self.predictions(points, self.setup.population(level + 1))
            if np.abs(finer - predicted).max() < _QUADRATURE_ERROR:
                return level
            if (level := level + 1) > MOST_REFINED:
                raise ProgramError(NOT_SMOOTH)
            predicted = finer

    def refined(self, refinement: int) -> Self:
        return type(self)(self.setup, refinement)

    def retraced(self) -> Self:
        return self.refined(self.refinement)

    @property
    def runs_users_code(self) -> bool:
        return not is_built_in(self.setup.learner)

    def data_digest(self) -> str:
        trials = self.setup.trials
        return hashlib.sha256(f"{trials.frame.to_csv()}{trials.examples}".encode()).hexdigest()

    def fingerprint(self, state: TraitState) -> np.ndarray:
        return self.summarised(Point(*(x[None] for x in state.point))).log_joint

    def made(self, draws: TraitDraws | None, signature: np.ndarray | None) -> bool:
        return draws is None or self.gives(draws.points, draws.log_joint, self.label_free(draws))

    def gives(self, points: Point, log_joint: np.ndarray, posterior: xr.Dataset) -> bool:
        """Whether points all along the chains have these scores and these named values."""
        places = np.unique(np.linspace(0, log_joint.shape[1] - 1, _RESCORED).astype(int))
        some, population = Point(*(x[:, places] for x in points)), self.population
        if (len(population.personal), population.size) != tuple(x.shape[-1] for x in some):
            return False
        found = self.summarised(some)
        named, saved = self.label_free(found), posterior.isel(draw=places)
        pairs = [(found.log_joint, log_joint[:, places])]
        pairs += [(named[name].values, x.values) for name, x in saved.items() if name in named]
        return set(named) == set(saved) and all(np.allclose(*x, 1e-9, 1e-5, True) for x in pairs)


def _adopt(chains: Chains, tunings: Sequence[TraitTuning]) -> None:
    pairs = zip(chains.states, tunings, strict=True)
    chains.states = tuple(replace(state, tuning=tuning) for state, tuning in pairs)

"""The sampler for any program."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Int

from ppl_crosscat.general.draws import (
    Described,
    GeneralDraws,
    as_draws,
    describe_each,
    require_sound,
    sites_of,
    states_of,
)
from ppl_crosscat.general.labels import label_sites, other_groupings
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.reading.probes import from_prior
from ppl_crosscat.general.reading.read import read_general
from ppl_crosscat.general.sampling.sweeps import STRETCHES, Stretches, prior_scale, sweep_stretches
from ppl_crosscat.general.tracing import Data, Values
from ppl_crosscat.nuts import adapted_step
from ppl_crosscat.runner.chains import Chains, count_sweeps
from ppl_crosscat.runner.checkpoints import same_scores
from ppl_crosscat.runner.crossing import still_cross
from ppl_crosscat.runner.diagnostics import MAX_DIVERGENT, Diagnostics
from ppl_crosscat.runner.memory import bytes_in_words, require_memory
from ppl_crosscat.runner.sampler import Effort, NextRound, Run, Sampler, Step, on_each
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.diagnostics import diagnose, divergent_share
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.summaries import scalar_traces

# Work is counted in terms that are scored.
_OVERHEAD, _GRADIENTS = 2000, 40  # in a sweep
_STEP_WORK, _BUDGET_WORK = 4e7, 2e9
_TUNING_ROUNDS, _HELD_ROUNDS, _SCALED_ROUNDS = 30, 8, 22
_ACCEPTANCE, _GAIN, _MEMORY = 0.9, 2.0, 0.6


@dataclass
class GeneralState:
    seed: int
    number: int
    values: Values
    tuning: Tuning | None
    move_counts: Int[np.ndarray, "2 moves"]  # proposed and accepted, since warm-up
    sweeps: int = 0


class GeneralSampler(Sampler[GeneralState, Draws]):
    def __init__(self, model: GeneralModel, moves: tuple[Callable, ...]) -> None:
        self.model, self.moves, self.data = model, moves, model.data

    def without(self, points: Mapping[str, Any]) -> Self:
        """Leave out the data in each site's mask; True is for all. It shares the compiled code."""
        other = copy.copy(self)
        other.data = {x: np.where(points.get(x, False), np.nan, y) for x, y in self.data.items()}
        vars(other)["call"] = self.call
        return other

    @property
    def path(self) -> tuple[str, ...]:
        model = self.model
        ways = {
            "integrated out": list(model.conjugates.parameters),
            "Gibbs": model.discrete,
            "NUTS": model.continuous,
        }
        steps = (f"{', '.join(names)}: {how}" for how, names in ways.items() if names)
        return (f"the general sampler, as {model.reason}", *steps)

    @property
    def sweep_work(self) -> float:
        model = self.model
        every = model.n_terms([name for name, about in model.sites.items() if about.role])
        work = _OVERHEAD + _GRADIENTS * every * bool(model.continuous)
        for name, blocks in model.discrete_blocks.items():
            n_options = model.sites[name].n_options
            work += len(blocks.places) * n_options * (model.n_terms(list(blocks.owners)) + 20)
        return work

    @property
    def effort(self) -> Effort:
        return Effort(
            600, 1000, 2, int(np.clip(round(_BUDGET_WORK / self.sweep_work, -3), 6000, 60_000))
        )

    def draws_at_once(self, thin: int) -> int:
        return STRETCHES * math.ceil(_STEP_WORK / self.sweep_work / (STRETCHES * thin))

    # One chain

    def prior_draw(self, seed: int, *numbers: int, data: Data | None) -> tuple[Values, Data]:
        values, drawn, *_ = self.call(
            from_prior, np.uint32(seed), np.array(numbers), data, script=self.model.script
        )
        return jax.device_get(({name: values[name] for name in self.model.sampled}, drawn))

    def start(self, seed: int, chain: int) -> GeneralState:
        """Even chains have their discrete values spread out, as groups merge sooner than they open.

        The first has every switch on.
        """
        model, rng = self.model, np.random.default_rng([seed, chain])
        values, tuning = self.prior_draw(seed, chain, 2**31 - 1, data=self.data)[0], None
        for name in model.discrete:
            if chain % 2 == 0 and (about := model.sites[name]).listed:
                spread = rng.permutation(values[name].size + about.n_options)[: values[name].size]
                values[name] = about.lowest + spread.reshape(about.shape) % about.n_options
                if chain == 0 and about.n_options == 2 and name not in label_sites(model):
                    values[name] = np.full(about.shape, about.highest)
        for name, (low, _, high) in model.quartiles.items():
            values[name] = np.asarray(np.clip(values[name], low, high))
        if model.continuous:
            scale = prior_scale(model)
            tuning = Tuning(0 * scale, scale, np.float64(0.3 / len(scale) ** 0.25), np.float64(1))
        return GeneralState(seed, chain, values, tuning, np.zeros((2, len(self.moves)), int))

    def sweep(
        self,
        state: GeneralState,
        lengths: Sequence[int],
        powers: Any = 1.0,
        data: Data | None = None,
        moving: bool = True,
    ) -> Stretches:
        """Move the state through up to `STRETCHES` stretches."""
        n, place = len(lengths), np.array([state.seed, state.number, state.sweeps], np.uint32)
        plan = (
            np.pad(np.asarray(lengths, np.uint32), (0, STRETCHES - n)),
            np.pad(np.broadcast_to(np.asarray(powers, float), n + 1), (0, STRETCHES - n), "edge"),
        )
        given = place, state.values, self.data if data is None else data, state.tuning, *plan
        found = self.call(
            sweep_stretches, *given, np.bool_(moving), model=self.model, moves=self.moves
        )
        found = jax.tree.map(lambda x: np.asarray(x)[:n], found)
        state.values = {name: np.asarray(x[-1]) for name, x in found.values.items()}
        state.sweeps += int(np.sum(lengths))
        state.move_counts += found.tally.sum(0)
        count_sweeps(int(np.sum(lengths)))
        return found

    def describe(
        self, states: Values, numbers: np.ndarray, seed: int = 0, data: Data | None = None
    ) -> Described:
        """A row of states, each with two `numbers` that seed its integrated parameters."""
        parts = []
        for first in range(0, len(numbers), STRETCHES):
            some = np.minimum(np.arange(first, first + STRETCHES), len(numbers) - 1)
            given = numbers[some].astype(np.uint32), {name: x[some] for name, x in states.items()}
            own = self.data if data is None else data
            count = np.int32(min(STRETCHES, len(numbers) - first))
            parts.append(
                self.call(describe_each, np.uint32(seed), *given, count, own, model=self.model)
            )
        return jax.tree.map(lambda *x: np.concatenate(x)[: len(numbers)], *parts)

    def run(self, state: GeneralState, draws: int, thin: int) -> tuple[GeneralState, Draws]:
        parts = []
        for first in range(0, draws, STRETCHES):
            lengths = [thin] * min(STRETCHES, draws - first)
            ends = state.sweeps + np.cumsum(lengths)
            found = self.sweep(state, lengths)
            numbers = np.column_stack([0 * ends + state.number, ends])
            described = self.describe(found.values, numbers, state.seed)
            require_sound(self.model, described)
            nuts = found.nuts if self.model.continuous else None
            parts.append(as_draws(self.model, found.values, described, nuts))
        return state, self.join(parts, axis=0)

    def warm_up(self, state: GeneralState, sweeps: int) -> GeneralState:
        self.sweep(state, [sweeps])
        state.move_counts[:] = 0
        return state

    # Warm-up

    def warm_up_steps(self, settings: Settings, earlier: Run | None) -> list[Step]:
        """The first round tunes NUTS. Meanwhile the odd chains are annealed from the prior.

        The even ones hold their discrete values until the continuous ones have come to fit them.
        """
        if earlier is not None:
            shorter = divergent_share(earlier.draws) > MAX_DIVERGENT
            return [on_each(_shorten_steps)] * shorter + super().warm_up_steps(settings, earlier)
        ends = np.linspace(0, settings.warmup, _TUNING_ROUNDS + 1).astype(int)
        lengths = np.diff(ends).tolist()
        return [partial(self._tune, number=i, sweeps=n) for i, n in enumerate(lengths) if n]

    def _tune(self, chains: Chains, number: int, sweeps: int) -> None:
        found = chains.each(partial(self._tuning_round, number, sweeps))
        if (tuning := chains.states[0].tuning) is None:
            return
        step = adapted_step(tuning.step, sum(x.nuts[0] for x in found), _ACCEPTANCE, _GAIN)
        scale = tuning.scale
        if number < _SCALED_ROUNDS:
            # The mean squared gradient is the precision that an update meets, given the labels.
            squares = self._alike(np.nan_to_num(np.mean([x.squares[0] for x in found], 0)) / sweeps)
            seen = np.maximum(squares, prior_scale(self.model) ** -2 / 4) ** -0.5
            scale = scale**_MEMORY * seen ** (1 - _MEMORY)
        tuning = tuning._replace(scale=scale, step=np.float64(min(step, 1)))
        chains.states = tuple(replace(state, tuning=tuning) for state in chains.states)

    def _tuning_round(
        self, number: int, sweeps: int, state: GeneralState
    ) -> tuple[GeneralState, Stretches]:
        powers = np.minimum((np.array([number, number + 1]) + 1) / (_TUNING_ROUNDS / 2), 1) ** 2
        if state.number % 2:
            found = self.sweep(state, [sweeps], powers)
        else:
            held = state.tuning is not None and number < _HELD_ROUNDS
            found = self.sweep(state, [sweeps], moving=not held)
        state.move_counts[:] = 0
        return state, found

    def _alike(self, squares: np.ndarray) -> np.ndarray:
        """Any label may come to be used, so all get the most that one of them has."""
        parts, first = [], 0
        for name, quartiles in sorted(self.model.quartiles.items()):
            own = squares[first : first + quartiles[0].size].reshape(quartiles[0].shape)
            axes = tuple(
                {axis for x in self.model.symmetries for site, axis in x.axes if site == name}
            )
            parts.append(np.broadcast_to(own.max(axes, keepdims=True), own.shape).ravel())
            first += own.size
        return np.concatenate(parts)

    # Draws

    def join(self, parts: Sequence[Draws], axis: int) -> Draws:
        return Draws.concatenate(parts, axis)

    def take(self, draws: Draws, index: Any) -> Draws:
        return draws[index]

    def label_free(self, draws: Draws) -> dict[str, np.ndarray]:
        return scalar_traces(draws)

    def diagnose(self, run: Run) -> Diagnostics:
        groupings = {name: run.draws.latent[name] for name in other_groupings(self.model)}
        return diagnose(run.draws, self.model.table, sites_of(self.model), groupings)

    def next_round(self, settings: Settings, found: Diagnostics) -> NextRound | None:
        """There are no scouts, so chains that have never crossed will not come to agree."""
        stuck = (
            not found.modes_agree and not still_cross(found) and settings.thin > self.effort.thin
        )
        usual = settings.max_sweeps == self.effort.max_sweeps
        return None if stuck and usual else super().next_round(settings, found)

    def require_room(self, settings: Settings, first: Draws | None = None) -> None:
        if first is not None:
            each = sum(x.nbytes for x in jax.tree.leaves(vars(first))) / first.log_joint.size
            stored = 2 * each * settings.chains * settings.draws
            what = f"This fit, with draws that take {bytes_in_words(stored)},"
            require_memory(stored, what, "Ask for fewer draws or chains, and raise thin instead.")

    # Noticing an edit

    def retraced(self) -> Self:
        script = self.model.script
        model = read_general(script.program, script.table, script.arguments, self.model.reason)
        return type(self)(model, self.moves)

    def data_digest(self) -> str:
        return self.model.table.digest()

    def fingerprint(self, state: GeneralState) -> np.ndarray:
        return self._scores({name: x[None] for name, x in state.values.items()}, 1)

    def signature_of(self, draws: Draws | None) -> np.ndarray | None:
        """The scores of some shuffled draws, as an edit may bear only on other states."""
        if draws is None:
            return None
        rng, states = np.random.default_rng(0), self._some(draws)[0]
        shuffled = {
            x: rng.permuted(own.reshape(len(own), -1), axis=1).reshape(own.shape)
            for x, own in states.items()
        }
        return self._scores(shuffled, STRETCHES)

    def made(self, draws: Draws | None, signature: np.ndarray | None) -> bool:
        if draws is None:
            return True
        if not isinstance(draws, GeneralDraws):
            return False
        states, scores = self._some(draws)
        like = self.start(0, 0).values
        if {x: states[x].shape[1:] for x in states} != {x: like[x].shape for x in like}:
            return False
        both = (self._scores(states, STRETCHES), scores), (self.signature_of(draws), signature)
        return all(same_scores(*pair) for pair in both)  # type: ignore[arg-type]

    def _some(self, draws: Draws) -> tuple[Values, np.ndarray]:
        flat = draws.flat()
        some = flat[np.linspace(0, len(flat.log_joint) - 1, STRETCHES).astype(int)]
        return states_of(some), some.log_joint

    def _scores(self, states: Values, count: int) -> np.ndarray:
        return self.describe(states, np.zeros((count, 2), int)).log_joint


def _shorten_steps(state: GeneralState) -> GeneralState:
    assert state.tuning is not None
    return replace(state, tuning=state.tuning._replace(step=state.tuning.step / 2))

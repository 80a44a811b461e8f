"""The evidence of a tall table, by annealed importance sampling from a guide (Neal 2001).

Let A be the solutions that keep the guide's anchors apart. Runs from the guide estimate
p(table, A) without bias, the chain's draws give P(A | table), and the evidence is their ratio.
Runs back from the posterior overshoot by about as much as those from the guide fall short (Grosse,
Ghahramani and Adams 2015), so the path is made longer until the two nearly meet. The estimate then
bridges the two, as the weights of runs from the guide alone are too skewed to show their own error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy
from jaxtyping import Float
from scipy.special import expit, log_expit

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.evidence import Replicates, bridged
from ppl_crosscat.runner.path_length import lengthened
from ppl_crosscat.runner.progress import begin_stage, progress_bar
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.collapsed.chain import Chain, CollapsedState
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.evidence.guide import Anchors
from ppl_crosscat.tables.evidence.path import Guides, from_guide, travel
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.logistic import Logistic, guess_at
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.result import TableFit

_TALL, _VAGUE = 64, 25.0  # objects; and nats by which a usual draw falls short of the best
# The path's stretches are short at both ends, where one distribution first gives way to the other.
_POWERS = np.concatenate([[0], expit(np.arange(-5, 7.0)), [1]])
_FIRST_STEPS = 5  # in each stretch
_RUNS = 3  # each way, for each chain at a time
_PARTS = 10  # of a chain's draws, for the error of P(A | table)
_STEP_COST = 1.5  # sweeps


def suits(fit: TableFit) -> bool:
    """Whether it is likely to do better than pinning, which must pin down every object."""
    n_objects, n_features = fit.table.shape
    vague = fit.best.log_joint - fit.run.draws.log_joint.mean() > _VAGUE
    tall = n_objects > max(_TALL, n_features) and vague
    return not fit.read_model.departure and (tall or fit.settings.stopped == "modes")


@dataclass
class _Annealer:
    """One chain's side of the work. Its guide is its own, so the chains are independent."""

    state: CollapsedState
    anchors: Anchors
    lessons: Draws  # in A, from which the guide is made
    inside: list[np.ndarray] = field(default_factory=list)  # whether later draws were in A

    def run(self, chain: Chain, steps: np.ndarray, start: Draws | None = None) -> np.ndarray:
        """Each stretch's part of the log weight of a run: from the guide, or back from `start`."""
        keys, way = self.state.keys, 1 if start is None else -1

        def attempt() -> tuple[np.ndarray, np.ndarray]:
            self.state.keys, where = keys, (chain.target, chain.learning, self._guides(chain))
            if start is None:
                free, slots = self.state.free, self.state.slots
                position, short = chain.with_key(from_guide, *where, free, slots=slots)
            else:
                position, short = chain.positions(self.anchors.named(start)), np.zeros(2, bool)
            parts = np.zeros(len(steps))
            for stretch in range(len(steps))[::way]:
                if np.any(short):
                    break
                powers, count = _POWERS[stretch : stretch + 2][::way], steps[stretch]
                (position, part), short = chain.with_key(travel, *where, position, powers, count)
                parts[stretch] = way * float(part)
                chain.count(int(_STEP_COST * count))
            return parts, np.asarray(short)

        parts = chain.with_room(attempt)
        return parts if np.isfinite(parts).all() else np.full(len(parts), -np.inf)

    def sample(self, chain: Chain, draws: int, thin: int) -> Draws:
        """Fresh draws in A. The earlier ones chose A, and would overstate its probability."""
        found = chain.run(draws, thin)
        self.inside.append(self.anchors.hold_in(found))
        return found[self.inside[-1]]

    def share(self) -> tuple[float, float]:
        """log P(A | table), and its error."""
        inside = np.concatenate(self.inside)
        parts = [part.mean() for part in np.array_split(inside, _PARTS)]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(inside.mean()), np.std(parts, ddof=1) / np.sqrt(_PARTS) / inside.mean()

    def _guides(self, chain: Chain) -> Guides:
        posterior, state, free = chain.posterior, self.state, self.lessons.free
        named = Slots(len(self.anchors.features), max(map(len, self.anchors.objects)))
        state.slots = state.slots.holding(Slots(*(n + 1 for n in named)), posterior.most_slots)
        shape = posterior.room or chain.model.table.shape
        guides = self.anchors.guides(self.lessons, shape, state.slots, posterior.most_groups)
        values, by_system = Logistic.like(free) if chain.model.learns else None, None
        if (sites := chain.model.by_system) is not None:
            own = Logistic.like(self.lessons.system_values[:, self.anchors.features])
            # A system with no anchor is guided as `scan_features` draws a new one.
            spare = (np.tile(x, (state.slots.systems - named.systems, 1)) for x in guess_at(sites))
            by_system = Logistic(*map(np.concatenate, zip(own, spare, strict=True)))
        return chain.call.put(Guides(*guides, values, by_system))


class AnnealingEstimator:
    """Each chain is a run, and each of its paths onward is a batch."""

    method, unit, least_sweeps = "annealing", "chains", 3000

    def __init__(self, fit: TableFit, options: RunOptions) -> None:
        self.fit, self.options = fit, options

    def replicates(self) -> Iterator[Replicates]:
        (sampler, run), settings = self.fit.last_run(), self.fit.settings
        chains = Chains(sampler, run.states, self.options.executor)
        allowance = max((settings.max_sweeps or settings.sweeps) // 2, self.least_sweeps)
        if settings.stopped == "modes":
            allowance = settings.sweeps
        floor = -np.inf if self.fit.read_model.has_values else self.fit.best.log_joint

        def left() -> int:
            return settings.sweeps + allowance - max(x.state.sweeps for x in chains.states)

        with progress_bar(self.options.progress) as bar:
            chains.on_sweeps = bar.update
            begin_stage(bar, "estimating the evidence", allowance * settings.chains)
            chains.update(partial(_begin, sampler, run.draws))
            # In all, the chains go on for about as long again.
            draws, n_runs = min(settings.draws, allowance // 4) // 4 + _PARTS, 2 * _RUNS
            thin = max(1, min(settings.thin, allowance // (16 * draws)))

            def both_ways(steps: np.ndarray) -> np.ndarray:
                return np.array(chains.each(partial(_both_ways, sampler, steps, draws, thin)))

            steps, met, _ = path = lengthened(
                np.full(len(_POWERS) - 1, _FIRST_STEPS),
                lambda steps: _gaps(both_ways(steps)),
                lambda: left() / (_STEP_COST * 2 * n_runs),
            )
            weights = np.zeros((settings.chains, 2, 0))
            while not weights.size or (met and _STEP_COST * n_runs * steps.sum() <= left()):
                weights = np.concatenate([weights, both_ways(steps).sum(-1)], axis=-1)
                masses, doubts = weights[:, 0], np.zeros(settings.chains)
                if met:
                    masses, doubts = map(np.array, zip(*map(_bridge, weights), strict=True))
                shares, errors = np.transpose([x.share() for x in chains.states])
                logs = np.where(np.isfinite(shares), masses.T - shares, np.nan).T[..., None]
                errors = np.hypot(errors, doubts)
                found = Replicates(logs, False, errors, floor=floor, lasting=False)
                yield found._replace(problem=path.problem, advice=path.advice)


def _gaps(parts: Float[np.ndarray, "chains 2 runs stretches"]) -> np.ndarray:
    """For each stretch, between the mean log weights of runs each way."""
    # The guide may draw what the prior rules out. Such a run has no weight, however long the path.
    onward = parts[:, 0][np.isfinite(parts[:, 0]).all(-1)]
    return parts[:, 1].mean((0, 1)) - (onward.mean(0) if len(onward) else np.nan)


def _bridge(weights: Float[np.ndarray, "2 runs"]) -> tuple[np.ndarray, float]:
    """An estimate of log p(table, A) from each run onward, and the error that all of them share."""
    onward, back = weights[0], weights[1][np.isfinite(weights[1])]
    if len(back) < 2 or not np.isfinite(onward).any():
        return np.nan * onward, np.nan
    level = bridged(onward, back)
    overlap = expit(level - back)
    masses = level + log_expit(onward - level) - np.log(overlap.mean())
    return masses, float(scipy.stats.sem(overlap) / overlap.mean())


def _begin(sampler: CollapsedSampler, draws: Draws, state: CollapsedState) -> _Annealer:
    own = draws[state.number]
    anchors = Anchors.of(own, sampler.posterior.most_groups)
    return _Annealer(state, anchors, own[anchors.hold_in(own)])


def _both_ways(
    sampler: CollapsedSampler, steps: np.ndarray, draws: int, thin: int, annealer: _Annealer
) -> tuple[_Annealer, Float[np.ndarray, "2 runs stretches"]]:
    """The log weights of runs onward and back. The latter are NaN if no fresh draw was in A."""
    chain = sampler.chain(annealer.state)
    back = [np.nan * steps] * _RUNS
    if count := len((starts := annealer.sample(chain, draws, thin)).log_joint):
        back = [annealer.run(chain, steps, starts[i * count // _RUNS]) for i in range(_RUNS)]
    return annealer, np.array([[annealer.run(chain, steps) for _ in range(_RUNS)], back])

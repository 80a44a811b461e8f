"""The evidence of a general program, by annealed importance sampling from its prior (Neal 2001).

Such runs can fall far short while they agree with each other. Runs back from the posterior
overshoot instead (Grosse, Ghahramani and Adams 2015), so the path is made longer until the two
nearly meet. If they do not, the estimate is withheld.
"""

import copy
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import logsumexp

from ppl_crosscat.general.result import GeneralFit
from ppl_crosscat.general.sampling.sampler import GeneralSampler, GeneralState
from ppl_crosscat.general.tracing import Data
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.evidence import Replicates
from ppl_crosscat.runner.path_length import WIDEST, Path, lengthened
from ppl_crosscat.runner.progress import begin_stage, progress_bar
from ppl_crosscat.runner.rounds import RunOptions

# The likelihood's power at the ends of the path's stretches. A vague prior needs the smallest.
POWERS = np.concatenate([[0], np.geomspace(1e-6, 0.01, 7), np.linspace(0.15, 1, 14) ** 2])
_TRIALS = 4  # each way, for each chain and length
_BATCHES, _RUNS = 2, 4  # for each chain at a time, and in each batch
_LEAST_BATCHES = 8  # for each chain, as an error from fewer would often stop the runs too soon
_APART = 5  # draws, between the starts of two runs back


def anneal(
    sampler: GeneralSampler,
    state: GeneralState,
    steps: np.ndarray,
    back: bool,
    data: Data | None = None,
) -> np.ndarray:
    """Each stretch's part of the log weight of one run: from the prior, or `back` from the state.

    The state keeps its values, and only its count of sweeps goes on.
    """
    walker, way = copy.deepcopy(state), -1 if back else 1
    if not back:
        own = sampler.data if data is None else data
        walker.values = sampler.prior_draw(state.seed, state.number, state.sweeps, data=own)[0]
    parts = (
        way * sampler.sweep(walker, steps[::way].tolist(), POWERS[::way], data).log_weight[::way]
    )
    state.sweeps = walker.sweeps
    return parts


def is_allowed(parts: np.ndarray, steps: np.ndarray) -> bool:
    """Whether a run began in a state that no factor rules out."""
    return bool(parts[0] > RULED_OUT * POWERS[1] / steps[0] / 2)


class GeneralEstimator:
    """Each chain is a run, and a batch is the mean weight of a few paths."""

    method, unit, least_sweeps = "annealing", "chains", 6000

    def __init__(self, fit: GeneralFit, options: RunOptions) -> None:
        self.fit, self.options = fit, options

    def replicates(self) -> Iterator[Replicates]:
        sampler, settings = self.fit.code, self.fit.settings
        chains = Chains(sampler, self.fit._resumed(sampler).states, self.options.executor)
        allowance = max(settings.max_sweeps or 0, self.least_sweeps)
        if not self.fit.diagnostics.modes_agree:  # then it is only for a bound
            allowance = min(allowance, settings.sweeps) // 2
        floor = -np.inf if sampler.model.continuous else float(self.fit.run.draws.log_joint.max())

        def left() -> int:
            return settings.sweeps + allowance - max(state.sweeps for state in chains.states)

        with progress_bar(self.options.progress) as bar:
            chains.on_sweeps = bar.update
            begin_stage(bar, "estimating the evidence", allowance * settings.chains)
            n_runs, apart, backs = _BATCHES * _RUNS, _APART * settings.thin, np.zeros(0)

            def gaps(steps: np.ndarray) -> np.ndarray:
                nonlocal backs
                found = chains.each(partial(_both_ways, sampler, steps, apart))
                onward, back = (np.concatenate(x) for x in zip(*found, strict=True))
                allowed, backs = [x for x in onward if is_allowed(x, steps)], back.sum(1)
                return back.mean(0) - np.mean(allowed or onward, axis=0)

            first, masses = np.ones(len(POWERS) - 1, int), np.zeros((settings.chains, 0))
            steps, met, _ = path = lengthened(
                first, gaps, lambda: left() / (2 * _TRIALS + 2 * n_runs)
            )

            def goes_on() -> bool:
                return met and (n_runs + _BATCHES) * steps.sum() <= left()

            while not masses.size or goes_on():
                more, others = zip(
                    *chains.each(partial(_masses, sampler, steps, apart)), strict=True
                )
                masses, backs = np.hstack([masses, more]), np.hstack([backs, *others])
                if masses.shape[1] >= _LEAST_BATCHES or not goes_on():
                    yield _judged(masses, backs, path)._replace(floor=floor)


def _judged(masses: np.ndarray, backs: np.ndarray, path: Path) -> Replicates:
    """The weights' variance comes mostly from large ones that are seldom drawn.

    Runs back do draw those: their mean weight is the mean square over the evidence.
    """
    estimate = logsumexp(masses, b=1 / masses.size)
    variance = np.expm1(np.clip(logsumexp(backs, b=1 / backs.size) - estimate, 0, 50))
    problem = path.problem
    if estimate > backs.mean() + WIDEST:
        problem = "the runs from the prior found a mode that the chains missed"
    variances = 0.0 if problem else variance / (masses.size * _RUNS)
    return Replicates(
        masses[..., None], variances=variances, problem=problem, advice=path.advice, lasting=False
    )


def _both_ways(
    sampler: GeneralSampler, steps: np.ndarray, apart: int, state: GeneralState
) -> tuple[GeneralState, tuple[list, list]]:
    onward, back = [], []
    for _ in range(_TRIALS):
        sampler.sweep(state, [apart])
        back.append(anneal(sampler, state, steps, back=True))
        onward.append(anneal(sampler, state, steps, back=False))
    return state, (onward, back)


def _masses(
    sampler: GeneralSampler, steps: np.ndarray, apart: int, state: GeneralState
) -> tuple[GeneralState, tuple[list, list]]:
    """Batches of runs from the prior, and the log weight of one run back for each."""
    masses, backs = [], []
    for _ in range(_BATCHES):
        weights = [anneal(sampler, state, steps, back=False).sum() for _ in range(_RUNS)]
        masses.append(logsumexp(weights, b=1 / _RUNS))
        sampler.sweep(state, [apart])
        backs.append(anneal(sampler, state, steps, back=True).sum())
    return state, (masses, backs)

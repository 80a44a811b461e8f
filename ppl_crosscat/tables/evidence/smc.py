"""The evidence of a tall table, by sequential Monte Carlo over its objects.

Particles are slow to change how the features are divided, so the chains settle that. Let A be
the solutions in which some features are divided as they usually are. The particles stay within A
and estimate p(table, A), and the chains give P(A | table). The evidence is their ratio.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int
from scipy.special import logsumexp, softmax

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.evidence import Replicates
from ppl_crosscat.runner.progress import begin_stage, progress_bar
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.collapsed.chain import Chain, CollapsedState
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.evidence.particles import AT_ONCE, Stage, from_prior, take_in
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.cells.group import filled
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Learning, Position
from ppl_crosscat.tables.posterior.set_partitions import agreement, first_alike
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.result import TableFit

_GROWTH = 0.02  # of the objects at each stage, as later ones change the posterior less
_EVENNESS = 0.0
_SWEEPS = 2  # at each stage
_REDRAW_EVERY = 3  # stages
_FIRST_BATCHES, _MOST_BATCHES = 2, 4  # for each chain; the second is what the budget is cut into
_MOST_PARTICLES = 1024
_USUALLY = 0.25  # the least share of each chain's draws that lie in A
_PARTS = 10  # of a chain, for the error of that share
_TALL, _VAGUE = 64, 25.0  # objects; and nats by which a usual draw falls short of the best


def suits(fit: TableFit) -> bool:
    """Whether particles are likely to do better than pinning, which must pin every object."""
    (n_objects, n_features), model = fit.table.shape, fit.read_model
    vague = fit.best.log_joint - fit.run.draws.log_joint.mean() > _VAGUE
    tall = n_objects > max(_TALL, n_features) and vague
    return not model.departure and (tall or fit.settings.stopped == "modes")


class SmcEstimator:
    """Each batch is one run of particles, with its own order of the objects."""

    method, unit, least_sweeps = "smc", "chains", 10_000

    def __init__(self, fit: TableFit, options: RunOptions) -> None:
        self.fit, self.options = fit, options

    def replicates(self) -> Iterator[Replicates]:
        (sampler, run), settings = self.fit.last_run(), self.fit.settings
        held, inside = usual_division(run.draws.systems, self.fit.best_draw.systems)
        parts = [part.mean(1) for part in np.array_split(inside, min(_PARTS, settings.draws), 1)]
        shares = inside.mean(1)
        errors = np.std(parts, 0, ddof=1) / np.sqrt(len(parts)) / shares

        ends = stage_ends(len(self.fit.table.objects))
        cost = _SWEEPS * sum(ends) / ends[-1]  # of a particle, in sweeps
        allowance = max((settings.max_sweeps or 0) // 2, self.least_sweeps)
        count = min(allowance / (cost * _MOST_BATCHES), _MOST_PARTICLES)
        count = AT_ONCE * max(1, round(count / AT_ONCE))
        chains, masses = Chains(sampler, run.states, self.options.executor), []
        floor = self.fit.best.log_joint if self.fit.tuning is None else -np.inf
        with progress_bar(self.options.progress) as bar:
            chains.on_sweeps = bar.update
            begin_stage(bar, "estimating the evidence", allowance * settings.chains)
            for batch in range(1, max(_MOST_BATCHES, int(allowance / (cost * count))) + 1):
                masses.append(chains.each(partial(_one_run, sampler, held, count)))
                if batch >= _FIRST_BATCHES:
                    log_estimates = np.transpose(masses) - np.log(shares)[:, None]
                    yield Replicates(log_estimates[..., None], run_errors=errors, floor=floor)


def usual_division(
    systems: Int[np.ndarray, "chains draws features"], reference: Int[np.ndarray, " features"]
) -> tuple[Int[np.ndarray, " features"], Bool[np.ndarray, "chains draws"]]:
    """Labels for as many features as every chain often divides so, and -1 for the others.

    Also marks the draws that divide them so.
    """
    rows = systems.reshape(-1, len(reference))
    order = np.argsort(-agreement(rows, reference), kind="stable")
    met = first_alike(rows[:, order]) == first_alike(reference[None, order])
    inside = np.logical_and.accumulate(met, axis=1).reshape(systems.shape)
    count = int((inside.mean(1).min(0) >= _USUALLY).sum())
    held = np.full(len(reference), -1, np.int32)
    held[order[:count]] = np.unique(reference[order[:count]], return_inverse=True)[1]
    return held, inside[..., count - 1]


def stage_ends(n_objects: int) -> list[int]:
    """Fixed beforehand, as stages that followed the weights would bias the estimate."""
    ends = [0]
    while ends[-1] < n_objects:
        ends.append(min(n_objects, ends[-1] + max(1, round(_GROWTH * ends[-1]))))
    return ends


def _one_run(
    sampler: CollapsedSampler, held: np.ndarray, count: int, state: CollapsedState
) -> tuple[CollapsedState, float]:
    chain, first = sampler.chain(state), state.keys
    state.slots = state.slots.holding(Slots(int(held.max()) + 2, 1), chain.posterior.most_slots)

    def attempt() -> tuple[float, np.ndarray]:
        state.keys = first
        return _log_mass(chain, held, count)

    return state, chain.with_room(attempt)


def _log_mass(chain: Chain, held: np.ndarray, count: int) -> tuple[float, np.ndarray]:
    """An estimate of log p(table, A), and which slots ran out."""
    state, posterior = chain.state, chain.posterior
    rng = np.random.default_rng([int(state.seed), state.number, 4, state.keys])
    values = chain.model.table.values
    builder = posterior.builder().with_values(values[_order(rng, chain.here())])
    target = chain.call(
        target_of, builder, state.tuning and state.tuning.centre, room=posterior.room
    )
    learning = None if state.tuning is None else Learning(builder, state.tuning)
    room, width = posterior.room or values.shape
    labels, fixed = filled(held, (width,), -1), filled(held >= 0, (width,), True)

    def in_lots(step: Any) -> tuple[Position, np.ndarray, np.ndarray]:
        lots = jax.tree.map(np.asarray, [step(start) for start in range(0, count, AT_ONCE)])
        (particles, log_weights), short = jax.tree.map(lambda *x: np.concatenate(x), *lots)
        return particles, log_weights, short

    shape = {"slots": state.slots, "room": room}
    particles, log_weights, short = in_lots(
        lambda _: chain.with_key(from_prior, target, learning, labels, **shape)
    )
    # A padded target has no constants of its own.
    total = float(target.offset) if posterior.room else 0.0
    for number, (start, end) in enumerate(pairwise(stage_ends(len(values)))):
        if short.any() or not np.isfinite(log_weights).any():
            break
        total += logsumexp(log_weights) - np.log(count)
        parents = _resampled(rng, log_weights)
        if learning is not None:
            spread = np.maximum(particles.free[parents].std(0), state.tuning.scale)
            learning = learning._replace(tuning=learning.tuning._replace(scale=spread))
        counts = np.int32(start), np.int32(end), np.int32(_SWEEPS * (start > 0))
        where = target, learning, fixed, Stage(*counts, np.bool_(number % _REDRAW_EVERY == 0))

        def step(
            first: int, where: tuple = where, parents: Any = parents, of: Any = particles
        ) -> Any:
            lot = jax.tree.map(lambda x: x[parents[first : first + AT_ONCE]], of)
            return chain.with_key(take_in, *where, lot)

        particles, log_weights, short = in_lots(step)
        log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
        chain.count(count * _SWEEPS * start // len(values))
    return total + logsumexp(log_weights) - np.log(count), short


def _order(rng: np.random.Generator, solution: Draws) -> np.ndarray:
    """Of the objects, with those of small categories early.

    A category that first appears late is a surprise that few particles are ready for.
    """
    sort = solution.categories[solution.system_sizes.argmax()]
    shuffled = rng.permutation(len(sort))
    labels = sort[shuffled]
    ranks = np.cumsum(labels[:, None] == np.arange(labels.max() + 1), 0)[
        np.arange(len(sort)), labels
    ]
    places = (ranks - rng.random(len(sort))) / np.bincount(labels)[labels] ** _EVENNESS
    return shuffled[np.argsort(places)]


def _resampled(rng: np.random.Generator, log_weights: np.ndarray) -> np.ndarray:
    """Systematic resampling, which leaves even weights' particles as they are."""
    marks = (np.arange(len(log_weights)) + rng.random()) / len(log_weights)
    return np.searchsorted(np.cumsum(softmax(log_weights))[:-1], marks)

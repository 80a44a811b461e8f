"""The moves of the sampler for people's traits, and the block of sweeps that a chain compiles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm
from jaxtyping import Float

from ppl_crosscat.generalization.posterior.population import Point, Population, log_joint
from ppl_crosscat.generalization.sampling.approximation import Approximation, Guess
from ppl_crosscat.nuts import adapted_step, nuts_from_origin

BLOCK = 25  # most draws in one call
_JUMPS = 4  # in a sweep, as each costs far less than a trajectory
_DEPTH_ALONE, _DEPTH_POOLED = 5, 3


class TraitTuning(NamedTuple):
    own: Approximation  # (participants, ...)
    proposals: Approximation  # (parts, participants, ...)
    scale: Float[Any, "values values"]  # a square root of their covariance
    steps: Float[Any, " participants+1"]  # the last for the population


def nuts_people(
    key: Array, population: Population, tuning: TraitTuning, point: Point
) -> tuple[Point, Array, Array]:
    """A transition of NUTS for each participant, with a mass matrix and step of their own.

    Leaves p(traits | values, responses) invariant. Also returns their log densities and reports.
    """
    means, spreads, shared = population.norms(point.values)
    means = means[population.conditions]
    depth = _DEPTH_POOLED if population.pooled else _DEPTH_ALONE

    def one(
        key: Array, traits: Array, mean: Array, guess: Guess, step: Array, person: Any
    ) -> tuple:
        stretch = guess.stretch(jnp.eye(len(traits)))

        def log_density(shift: Array) -> Array:
            moved = traits + shift @ stretch
            return population.score(moved, shared, person) + norm.logpdf(moved, mean, spreads).sum()

        shift, score, report, _ = nuts_from_origin(key, log_density, len(traits), step, depth)
        return traits + shift @ stretch, score, report

    keys, guesses = jax.random.split(key, len(means)), Guess.of(tuning.own, means, spreads)
    traits, scores, reports = jax.vmap(one)(
        keys, point.traits, means, guesses, tuning.steps[:-1], population.people
    )
    return Point(traits, point.values), scores, reports


def jump_people(
    key: Array, population: Population, tuning: TraitTuning, point: Point, scores: Array
) -> tuple[Point, Array]:
    """Propose new traits for each participant from what all the chains have seen of them.

    Leaves p(traits | values, responses) invariant. With q the proposal's density, the acceptance
    ratio is p(new) q(old) / (p(old) q(new)). `scores` are the present log densities.
    """
    means, spreads, _ = population.norms(point.values)
    guess = Guess.of(tuning.proposals, means[population.conditions], spreads)

    def attempt(carry: tuple[Array, Array], keys: Array) -> tuple[tuple[Array, Array], Array]:
        (old, scores), new = carry, guess.propose(keys[0])
        proposed = population.log_densities(new, point.values)
        ratio = proposed - scores + _hastings(guess, old, new)
        accept = jnp.log(jax.random.uniform(keys[1], ratio.shape)) < ratio
        return (jnp.where(accept[:, None], new, old), jnp.where(accept, proposed, scores)), accept

    keys = jax.random.split(key, (_JUMPS, 2))
    (traits, _), accepted = lax.scan(attempt, (point.traits, scores), keys)
    return Point(traits, point.values), accepted.mean(0)


def _hastings(guess: Guess, old: Array, new: Array) -> Array:
    return guess.log_proposal(old) - guess.log_proposal(new)


def nuts_population(
    key: Array, population: Population, tuning: TraitTuning, point: Point
) -> tuple[Point, Array]:
    """A transition of NUTS for the population's values, which carries the participants along.

    Leaves the posterior invariant. Each participant keeps their standard score under the guess at
    their posterior. That is centred where their responses decide a trait and non-centred where
    they do not, so there is no funnel in either case.
    """

    def guess_at(values: Array) -> Guess:
        means, spreads, _ = population.norms(values)
        return Guess.of(tuning.own, means[population.conditions], spreads)

    standard = guess_at(point.values).standardise(point.traits)

    def carried(shift: Array) -> tuple[Point, Array]:
        guess = guess_at(values := point.values + tuning.scale @ shift)
        return Point(guess.mean + guess.stretch(standard), values), _log_jacobian(guess)

    def log_density(shift: Array) -> Array:
        moved, log_jacobian = carried(shift)
        return log_joint(population, moved) + log_jacobian

    shift, _, report, _ = nuts_from_origin(
        key, log_density, population.size, tuning.steps[-1], _DEPTH_POOLED
    )
    return carried(shift)[0], report


def _log_jacobian(guess: Guess) -> Array:
    return guess.log_volume.sum()


def run_block(
    seed: Array,
    chain: Array,
    first: Array,
    population: Population,
    tuning: TraitTuning,
    point: Point,
    count: Array,
    thin: Array,
    rate: Array,
    aims: Array,
) -> tuple[Point, Array, Point, Array]:
    """The end, the steps, the draws, and for everyone the totals of the reports and the jumps.

    The steps adapt at this `rate` towards the acceptance in `aims`.
    """
    key = jax.random.fold_in(jax.random.key(seed), chain)

    def sweep(number: Array, carry: tuple) -> tuple:
        point, steps, kept, tally = carry
        keys = jax.random.split(jax.random.fold_in(key, first + number), 3)
        now, own = tuning._replace(steps=steps), jnp.zeros(3)
        point, scores, reports = nuts_people(keys[0], population, now, point)
        point, jumped = jump_people(keys[1], population, now, point, scores)
        if population.pooled:
            point, own = nuts_population(keys[2], population, now, point)
        reports = jnp.nan_to_num(jnp.vstack([reports, own]))
        steps = adapted_step(steps, reports, aims, rate)
        kept = jax.tree.map(lambda rows, x: rows.at[number // thin].set(x), kept, point)
        return point, steps, kept, tally + jnp.column_stack([reports, jnp.append(jumped, 0)])

    kept = jax.tree.map(lambda x: jnp.zeros((BLOCK, *x.shape)), point)
    return lax.fori_loop(
        0, count * thin, sweep, (point, tuning.steps, kept, jnp.zeros((len(tuning.steps), 4)))
    )

"""Work out something for each of many draws, a few at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ppl_crosscat.generalization.posterior.likelihood import predict, trial_scores
from ppl_crosscat.generalization.posterior.population import Point, Population, log_joint
from ppl_crosscat.runner.compiling import Compiler

Work = Callable[[Population, Point], Any]

CHUNK = 50


def at_each(call: Compiler, work: Work, population: Population, points: Point) -> Any:
    """`points` may have any leading axes, and the results have the same."""
    shape = points.values.shape[:-1]
    count = int(np.prod(shape))
    flat = Point(*(x.reshape(count, *x.shape[len(shape) :]) for x in points))
    rows = (np.arange(start, start + CHUNK) % count for start in range(0, count, CHUNK))
    parts = [call(_mapped, population, Point(*(x[i] for x in flat)), work=work) for i in rows]
    return jax.tree.map(
        lambda *x: np.concatenate(x)[:count].reshape(*shape, *x[0].shape[1:]), *parts
    )


def _mapped(population: Population, points: Point, work: Callable) -> Any:
    return lax.map(lambda point: work(population, point), points)


def _each_person(population: Population, point: Point, work: Callable) -> Any:
    shared = population.norms(point.values).shared
    return jax.vmap(lambda traits, person: work(population.individual(traits, shared), person))(
        point.traits, population.people
    )


def slopes(population: Population, point: Point) -> Array:
    shared = population.norms(point.values).shared
    return jax.vmap(jax.grad(population.score), (0, None, 0))(
        point.traits, shared, population.people
    )


def log_densities(population: Population, point: Point) -> Array:
    return population.log_densities(*point)


def predictions(population: Population, point: Point) -> Array:
    return _each_person(population, point, predict)


def pointwise(population: Population, point: Point) -> Array:
    return _each_person(population, point, trial_scores)


class TraitDraws(NamedTuple):
    """Points, and what they mean on the traits' own scales."""

    points: Point
    log_joint: Float[Any, " *draws"]
    values: dict[str, Float[Any, "*draws participants"]]
    medians: dict[str, Float[Any, "*draws conditions"]]  # the median member's
    spreads: Float[Any, "*draws personal_traits"]


def summary(population: Population, point: Point) -> TraitDraws:
    norms = population.norms(point.values)
    values = jax.vmap(lambda traits: population.individual(traits, norms.shared).values)
    own = values(point.traits), values(jnp.asarray(norms.means))
    return TraitDraws(point, log_joint(population, point), *own, norms.spreads)

"""The posterior of everyone's traits, on their unconstrained scale.

Given the population's values, participants are independent and each has a Normal prior. With no
pooling that Normal is only a reference, and a participant's score makes up the difference.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm
from jaxtyping import Float

from ppl_crosscat.generalization.learners.learner import Individual, Learner
from ppl_crosscat.generalization.posterior.likelihood import People, trial_scores
from ppl_crosscat.language.parts import Part
from ppl_crosscat.runner.compiling import Compiler

POOLINGS = ("none", "partial", "condition")
_SURVEY = 4000


class Point(NamedTuple):
    traits: Float[Any, "*draws participants personal_traits"]
    values: Float[Any, "*draws values"]  # of the population


class Norms(NamedTuple):
    """What the population's values mean for its members."""

    means: Float[Array, "conditions personal_traits"]
    spreads: Float[Array, " personal_traits"]
    shared: Array


class Population(Part):
    """Its values are one vector: the means, the logs of the spreads, and the shared traits."""

    static = ("learner", "pooling", "n_conditions")

    def __init__(
        self, learner: Learner, pooling: str, people: People, conditions: np.ndarray
    ) -> None:
        self.learner, self.pooling, self.people = learner, pooling, people
        self.conditions, self.n_conditions = conditions, int(conditions.max()) + 1
        low, self.centre, high = np.quantile(prior_draws(learner, _SURVEY), [0.25, 0.5, 0.75], 0)
        self.width = (high - low) / 1.349  # of the prior, as a Normal's standard deviation

    @property
    def pooled(self) -> bool:
        return self.pooling != "none"

    @property
    def is_shared(self) -> np.ndarray:
        return np.array([self.pooled and trait.shared for trait in self.learner.traits])

    @property
    def personal(self) -> np.ndarray:
        return np.flatnonzero(~self.is_shared)

    @property
    def mean_places(self) -> np.ndarray:
        """(conditions, personal traits): where each mean stands in the vector."""
        varies = np.array([self.learner.traits[i].by_condition for i in self.personal])
        counts = np.where(varies, self.n_conditions, 1)
        return np.cumsum(counts) - counts + varies * np.arange(self.n_conditions)[:, None]

    @property
    def size(self) -> int:
        return self.pooled * (int(self.mean_places.max()) + 1 + len(self.learner.traits))

    def norms(self, values: Array) -> Norms:
        if not self.pooled:
            return Norms(self.centre[None], self.width, jnp.zeros(0))
        first, n = self.mean_places.max() + 1, len(self.personal)
        return Norms(
            values[self.mean_places], jnp.exp(values[first : first + n]), values[first + n :]
        )

    def vector(self, means: np.ndarray, spreads: np.ndarray, shared: np.ndarray) -> np.ndarray:
        placed = np.empty(self.mean_places.max() + 1)
        placed[self.mean_places] = means
        return np.concatenate([placed, np.log(spreads), shared])

    def log_prior(self, values: Array) -> Array:
        """A mean has the centre and width of the trait's prior, and a spread is half-Normal."""
        if not self.pooled:
            return jnp.zeros(())
        means, spreads, shared = self.norms(values)
        centre, width = self.centre[self.personal], self.width[self.personal]
        copies = (self.mean_places[:, None] == self.mean_places).sum(0)
        individual = self.individual(centre, shared)
        return (
            (norm.logpdf(means, centre, width) / copies).sum()
            + (norm.logpdf(spreads, 0, width) + jnp.log(2 * spreads)).sum()
            + (individual.log_prior + individual.log_jacobian)[np.flatnonzero(self.is_shared)].sum()
        )

    def individual(self, traits: Array, shared: Array) -> Individual:
        order = np.argsort(np.argsort(self.is_shared, kind="stable"))
        return self.learner.at(jnp.concatenate([traits, shared])[order])

    def score(self, traits: Array, shared: Array, person: People) -> Array:
        """One participant's log density, less their Normal prior."""
        individual = self.individual(traits, shared)
        total = trial_scores(individual, person).sum()
        if not self.pooled:
            total += (
                individual.log_prior
                + individual.log_jacobian
                - norm.logpdf(traits, self.centre, self.width)
            ).sum()
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    def log_densities(self, traits: Array, values: Array) -> Array:
        """(participants,): log p(traits, responses | the population's values)."""
        means, spreads, shared = self.norms(values)
        scores = jax.vmap(self.score, (0, None, 0))(traits, shared, self.people)
        return scores + norm.logpdf(traits, means[self.conditions], spreads).sum(-1)


def log_joint(population: Population, point: Point) -> Array:
    return population.log_prior(point.values) + population.log_densities(*point).sum()


def prior_draws(learner: Learner, count: int) -> np.ndarray:
    """(count, traits), unconstrained. They are the same for every seed, as they set priors."""
    return np.asarray(Compiler()(_prior_draws, learner=learner, count=count))


def _prior_draws(learner: Learner, count: int) -> Any:
    return jax.vmap(lambda key: learner.draw(key).free)(jax.random.split(jax.random.key(0), count))

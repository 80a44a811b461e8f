"""The prior that attends to some features and lumps all objects together for the rest."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ppl_crosscat.language.priors import DirichletProcess


class Attention(DirichletProcess):
    """At most two systems: the attended features, and the rest, which have a single category.

    A subset's weight is the Chinese restaurant probability of dividing the features into it and
    the rest (Shafto et al. 2011, Appendix A). At least one feature is attended.
    """

    departure = "is not a plain partition"

    def exchangeable(self) -> None:
        """It is written without sticks, so only the sampler's test can try it."""

    @property
    def max_groups(self) -> int:
        return 2

    def open(self, n_groups: Any) -> Any:
        return self.alpha * (n_groups < 2)


def log_subset_weights(n_features: int, alpha: Any) -> Array:
    """The Chinese restaurant probability for one subset of each size, from 1 to all."""
    size = np.arange(1.0, n_features)
    parted = jnp.log(alpha) + gammaln(size) + gammaln(n_features - size)
    return jnp.append(parted, gammaln(n_features)) - jnp.log(alpha + size).sum()


def log_size_weights(n_features: int, alpha: Any) -> Array:
    """The same, added up over all the subsets of each size."""
    size = np.arange(1.0, n_features + 1)
    count = gammaln(n_features + 1.0) - gammaln(size + 1) - gammaln(n_features - size + 1)
    return count + log_subset_weights(n_features, alpha)


def attention_sites(name: str, prior: Attention, n_features: int) -> Array:
    """Draw how many features are attended, then which. Those get the label 0."""
    sizes = dist.Categorical(logits=log_size_weights(n_features, prior.alpha))
    last = numpyro.sample(f"{name}_last_rank", sizes)
    urgency = numpyro.sample(f"{name}_urgency", dist.Uniform().expand((n_features,)))
    return numpyro.deterministic(name, (jnp.argsort(jnp.argsort(urgency)) > last).astype(int))

"""The distribution from which learned values are proposed."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ppl_crosscat.language.group_sites import SystemSites
from ppl_crosscat.loops import Stream

_WIDTH = np.sqrt(3) / np.pi  # of a logistic whose standard deviation is 1


class Logistic(NamedTuple):
    """Independent values. Its tails are as heavy as most posteriors'."""

    mean: Float[Any, "... values"]
    spread: Float[Any, "... values"]  # standard deviation

    @classmethod
    def like(cls, draws: Float[np.ndarray, "draws ..."]) -> Self:
        return cls(draws.mean(0), np.maximum(draws.std(0), 1e-9))

    def draw(self, stream: Stream) -> Array:
        numbers = jnp.arange(self.mean.size).reshape(self.mean.shape)
        return self.mean + _WIDTH * self.spread * stream.logistic(numbers)

    def log_prob(self, values: Any) -> Array:
        width = _WIDTH * self.spread
        distance = jnp.abs(values - self.mean) / width
        return -(distance + 2 * jnp.log1p(jnp.exp(-distance)) + jnp.log(width)).sum(-1)


def guess_at(sites: SystemSites) -> Logistic:
    """A little wider than the prior of a system's values."""
    low, middle, high = sites.quartiles
    return Logistic(middle, high - low)

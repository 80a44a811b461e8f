"""The distributions of Navarro, Dry and Lee (2012): of an example, and of a person's rating."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

Respond = Callable[[Array], dist.Distribution]

CLIP = 0.001  # a rating of exactly 0 or 1 has no Beta density
MOST_PRECISE = 10_000.0  # with no limit, a person who never varies has no proper posterior
MOST_LAPSES = 0.1  # with no limit, a few repeated ratings make all the others lapses


class _OnUnitScale(dist.Distribution):
    support = constraints.unit_interval
    pytree_data_fields = ("parts",)

    def __init__(self, *parts: Any) -> None:
        self.parts = parts
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, parts)), validate_args=False)


class MixedSampling(_OnUnitScale):
    """An example comes from the interval with probability `theta`, and else from anywhere."""

    def __init__(self, theta: Any, left: Any, right: Any) -> None:
        super().__init__(theta, left, right)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        theta, left, right = self.parts
        coin, place = jax.random.uniform(key, (2, *self.shape(sample_shape)))
        return jnp.where(coin < theta, left + (right - left) * place, place)

    def log_prob(self, value: Array) -> Array:
        theta, left, right = self.parts
        return jnp.log(1 - theta + ((left <= value) & (value <= right)) * theta / (right - left))


class Rating(_OnUnitScale):
    """Beta around its `mode` with precision `tau`, or uniform with probability `epsilon`."""

    def __init__(self, mode: Any, tau: Any, epsilon: Any) -> None:
        super().__init__(mode, tau, epsilon)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        (mode, tau, epsilon), shape = self.parts, self.shape(sample_shape)
        own_key, lapse_key = jax.random.split(key)
        meant = jax.random.beta(own_key, 1 + mode * tau, 1 + (1 - mode) * tau, shape)
        coin, anything = jax.random.uniform(lapse_key, (2, *shape))
        return jnp.where(coin < epsilon, anything, meant)

    def log_prob(self, value: Array) -> Array:
        (mode, tau, epsilon), value = self.parts, jnp.clip(value, CLIP, 1 - CLIP)
        up, down = mode * tau, (1 - mode) * tau
        beta = up * jnp.log(value) + down * jnp.log1p(-value) + gammaln(tau + 2.0)
        return jnp.log(epsilon + (1 - epsilon) * jnp.exp(beta - _log_factorials(up, down)))


def _log_factorials(a: Array, b: Array) -> Array:
    """log(a! b!) to 1e-9, by Stirling's series. `gammaln` would take most of a fit's time."""
    total, shifted = jnp.log(2 * np.pi), jnp.ones(())
    for x in (a, b):
        z, shifted = x + 5, shifted * (x + 1) * (x + 2) * (x + 3) * (x + 4)
        q = 1 / (z * z)
        series = z * q * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680)))
        total += (z - 0.5) * jnp.log(z) - z + series
    return total - jnp.log(shifted)


class _Sloping(dist.Distribution):
    """A density in proportion to x^power (1 - slope x), from 0 to `end`."""

    pytree_data_fields = ("power", "slope", "end")

    def __init__(self, power: float, slope: float, end: Any = 1.0) -> None:
        self.power, self.slope, self.end = power, slope, end
        super().__init__(validate_args=False)

    @property
    def support(self) -> Any:
        return constraints.interval(0.0, self.end)

    def _mass(self, x: Any) -> Any:
        return x ** (self.power + 1) * (1 / (self.power + 1) - self.slope * x / (self.power + 2))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        wanted = jax.random.uniform(key, sample_shape) * self._mass(self.end)

        def halve(step: Array, x: Array) -> Array:
            return x + jnp.sign(wanted - self._mass(x)) * self.end * 0.5 ** (step + 2.0)

        return jax.lax.fori_loop(0, 40, halve, jnp.zeros_like(wanted) + self.end / 2)

    def log_prob(self, value: Array) -> Array:
        return jnp.log(value**self.power * (1 - self.slope * value) / self._mass(self.end))


def ratings() -> Respond:
    """How a person turns a probability into a rating. Makes the sites high, low, tau and epsilon.

    The rating's mode runs from `low` to `high`, whose prior is in proportion to high (1 - low).
    """
    high = numpyro.sample("high", _Sloping(2, 0.5))
    low = numpyro.sample("low", _Sloping(0, 1.0, high))
    shift = dist.transforms.AffineTransform(-3.0, 1.0, constraints.interval(3.0, MOST_PRECISE + 3))
    precisions = dist.DoublyTruncatedPowerLaw(-1.5, 3.0, MOST_PRECISE + 3)
    tau = numpyro.sample("tau", dist.TransformedDistribution(precisions, shift))
    lapses = dist.DoublyTruncatedPowerLaw(-3.0, 1e-4, MOST_LAPSES)
    epsilon = numpyro.sample("epsilon", lapses, infer={"shared": True})
    return partial(_rating, low, high, tau, epsilon)


def _rating(low: Array, high: Array, tau: Array, epsilon: Array, probability: Array) -> Rating:
    return Rating(low + (high - low) * probability, tau, epsilon)

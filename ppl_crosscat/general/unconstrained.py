"""The scale on which a latent site is moved.

It is NumPyro's, except that Beta, Dirichlet and Gamma sites are scored there directly. With a small
concentration much of their mass lies where the value itself rounds to 0 or 1.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions.transforms import SigmoidTransform, biject_to

_FAR = 30.0  # for a draw that rounds to the edge of its support


def free_like(prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
    """Zeros."""
    if prior.support.is_discrete:
        return jnp.zeros(shape, int)
    if type(prior) is dist.Dirichlet:
        return jnp.zeros(shape)
    return jnp.zeros(biject_to(prior.support).inverse_shape(shape))


def constrain(prior: dist.Distribution, free: Array) -> tuple[Array, Array]:
    """The value, and the log density of `free` at each point."""
    if prior.support.is_discrete:
        return free, jnp.where(prior.support(free), prior.log_prob(free), -jnp.inf)
    if type(prior) is dist.Beta:
        a, b = prior.concentration1, prior.concentration0
        terms = a * jax.nn.log_sigmoid(free) + b * jax.nn.log_sigmoid(-free)
        return SigmoidTransform()(free), terms + gammaln(a + b) - gammaln(a) - gammaln(b)
    if type(prior) is dist.Dirichlet:  # the logs of Gamma draws, to be normalised
        value = jnp.maximum(jax.nn.softmax(free), jnp.finfo(free.dtype).tiny)
        return value, _log_gamma(free, prior.concentration).sum(-1)
    if type(prior) is dist.Gamma:
        value = jnp.maximum(jnp.exp(free), jnp.finfo(free.dtype).tiny)
        return value, _log_gamma(free + jnp.log(prior.rate), prior.concentration)
    transform = biject_to(prior.support)
    value = transform(free)
    return value, prior.log_prob(value) + transform.log_abs_det_jacobian(free, value)


def _log_gamma(log_value: Array, shape: Array) -> Array:
    return shape * log_value - jnp.exp(log_value) - gammaln(shape)


def draw_free(key: Array, prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
    if type(prior) is dist.Beta:
        both = (jnp.broadcast_to(x, shape) for x in (prior.concentration1, prior.concentration0))
        logs = jax.random.loggamma(key, jnp.stack(list(both), dtype=float))
        return logs[0] - logs[1]
    if type(prior) in (dist.Dirichlet, dist.Gamma):
        logs = jax.random.loggamma(key, jnp.asarray(prior.concentration, float), shape)
        return logs - jnp.log(getattr(prior, "rate", 1.0))
    value = prior.expand(shape[: len(shape) - prior.event_dim]).sample(key)
    if prior.support.is_discrete:
        return value.astype(int)
    free = biject_to(prior.support).inv(value)
    return jnp.nan_to_num(free, nan=0.0, posinf=_FAR, neginf=-_FAR)

"""The statements that say how a learner thinks examples arise. Each expands to NumPyro sites."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.handlers import scale

from ppl_crosscat.data.trials import Examples
from ppl_crosscat.errors import ProgramError, one_of
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.language.statements import announce, require_type

Sampling = Callable[[Any, Any], dist.Distribution]

TREATMENTS = ("bounded", "boundary", "independent")


class _Unseen:
    """Stands for the examples, when the engine reads a program once for all of them."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ProgramError(
            "A learner must pass its examples on unread, to region() or exemplars(). It cannot "
            "unpack, index or count them."
        )

    __getattr__ = __len__ = __iter__ = __getitem__ = __contains__ = __array__ = _refuse


UNSEEN = _Unseen()


@dataclass(frozen=True, eq=False)
class Region:
    name: str
    size: dist.Distribution
    sampling: Sampling
    two: str
    weight: Any

    def log_prior(self, size: Array) -> Array:
        """The density of one interval of this size, which could start in 1 - size places."""
        return log_density(self.size, size) - jnp.log1p(-size)

    def log_likelihood(self, left: Any, right: Array, example: Array) -> Array:
        return self.weight * log_density(self.sampling(left, right), example)


@dataclass(frozen=True, eq=False)
class Exemplars:
    name: str
    noise: dist.Distribution
    bias: Any

    def log_similarity(self, distance: Array) -> Array:
        return log_density(self.noise, distance) - log_density(self.noise, jnp.zeros(()))


def log_density(distribution: dist.Distribution, value: Array) -> Array:
    """Finite even outside the support, which NumPyro does not always check."""
    return jnp.where(distribution.support(value), distribution.log_prob(value), RULED_OUT)


def region(
    name: str,
    examples: Examples,
    size: dist.Distribution,
    sampling: Sampling,
    two: str = "bounded",
    weight: Any = 1.0,
) -> None:
    """The category is an interval within 0 to 1, and every example turned out to lie in it.

    Args:
        size: The prior of its length. Given that, it is equally likely to lie anywhere.
        sampling: From an interval's two ends to the distribution of an example.
        two: What a second category does: it leaves the first "bounded" by its nearest examples,
            meets it at one "boundary", or has an "independent" interval of its own.
        weight: How much each example counts.
    """
    require_type(name, "size", size, dist.Distribution, "such as dist.Beta(phi, 2)")
    if not callable(sampling) or isinstance(sampling, dist.Distribution):
        raise ProgramError(f"Site {name!r}: sampling must be a function of an interval's two ends.")
    one_of("two", two, TREATMENTS)
    belief = Region(name, size, sampling, two, weight)
    if examples is UNSEEN:
        announce(belief)
        return
    target, other = examples
    if len(other) and two == "boundary":
        cut = numpyro.sample(f"{name}_boundary", dist.Uniform())
        numpyro.factor(f"{name}_sizes", belief.log_prior(cut) + belief.log_prior(1 - cut))
        own, rest = ((0.0, cut), (cut, 1.0))[:: 1 if target[0] < other[0] else -1]
        _exemplify(name, belief, own, target)
        _exemplify(f"{name}_other", belief, rest, other)
        return
    left, right = ends = _interval(name, size)
    _exemplify(name, belief, ends, target)
    if len(other) and two == "independent":
        _exemplify(f"{name}_other", belief, _interval(f"{name}_other", size), other)
    elif len(other):
        clear = ((jnp.array(other) < left) | (jnp.array(other) > right)).all()
        numpyro.factor(f"{name}_bounded", jnp.where(clear, 0, -jnp.inf))


def _interval(name: str, size: dist.Distribution) -> tuple[Array, Array]:
    length = numpyro.sample(f"{name}_size", size)
    left = (1 - length) * numpyro.sample(f"{name}_place", dist.Uniform())
    return left, left + length


def _exemplify(name: str, belief: Region, ends: tuple, seen: tuple) -> None:
    examples = jnp.array(seen)
    left, right = numpyro.deterministic(name, jnp.array(ends))
    with scale(scale=belief.weight):
        numpyro.sample(f"{name}_examples", belief.sampling(left, right), obs=examples)
    inside = ((left <= examples) & (examples <= right)).all() & (left >= 0) & (right <= 1)
    numpyro.factor(f"{name}_inside", jnp.where(inside, 0, -jnp.inf))


def exemplars(name: str, examples: Examples, noise: dist.Distribution, bias: Any = 0.5) -> None:
    """A new stimulus is a stored example plus `noise`, whose density gives the similarity.

    The target's examples have the weight `bias`, and the other's the rest. With no other
    category, that rest goes to one rival which has similarity 1 to everything.
    """
    require_type(name, "noise", noise, dist.Distribution, "such as dist.Laplace(0, 0.1)")
    if examples is UNSEEN:
        announce(Exemplars(name, noise, bias))
        return
    target, other = examples
    rivals = jnp.ones(len(other)) if len(other) else jnp.exp(noise.log_prob(jnp.zeros(1)))
    weights = jnp.concatenate([bias * jnp.ones(len(target)), (1 - bias) * rivals])
    source = numpyro.sample(f"{name}_source", dist.Categorical(weights / weights.sum()))
    own = numpyro.deterministic(name, source < len(target))
    centre = jnp.array([*target, *other, 0.0])[source]
    near = dist.TransformedDistribution(noise, dist.transforms.AffineTransform(centre, 1.0))
    anywhere = ~own & (not len(other))
    choice = dist.Categorical(jnp.array([~anywhere, anywhere], float))
    stimulus = dist.MixtureGeneral(choice, [near, dist.Uniform()], support=dist.constraints.real)
    numpyro.sample(f"{name}_stimulus", stimulus)

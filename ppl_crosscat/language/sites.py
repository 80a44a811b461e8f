"""What a message says about one of a program's own sites."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.language.statements import Message

Plates = tuple[tuple[str, int] | None, ...]  # for each axis, the name and size of any plate

_WRAPPERS = dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution


class Observed(NamedTuple):
    """The data at a site with `obs=`."""

    values: np.ndarray  # NaN where masked
    event_axes: int  # how many of the last axes make up one data point
    discrete: bool

    @property
    def points(self) -> np.ndarray:
        """True for each data point that is not masked."""
        return ~np.isnan(self.values).all(tuple(range(-self.event_axes, 0)))


def layers(distribution: Any) -> Iterator[dist.Distribution]:
    """A distribution, and then each one that it only expands, masks or regroups."""
    yield distribution
    if isinstance(distribution, _WRAPPERS):
        yield from layers(distribution.base_dist)


def is_factor(msg: Message) -> bool:
    return any(isinstance(layer, dist.Unit) for layer in layers(msg["fn"]))


def observed_values(msg: Message) -> Array:
    """As many as the site scores, with NaN for those that are masked."""
    shape = jnp.broadcast_shapes(jnp.shape(msg["value"]), msg["fn"].shape())
    values = jnp.broadcast_to(jnp.asarray(msg["value"], float), shape)
    for layer in layers(msg["fn"]):
        if isinstance(layer, dist.MaskedDistribution):
            kept = jnp.expand_dims(jnp.asarray(layer._mask), range(-layer.event_dim, 0))
            values = jnp.where(kept, values, jnp.nan)
    return values


def plates_of(msg: Message, shape: tuple[int, ...]) -> Plates:
    """For a value of this shape. An axis is never named by its length alone."""
    frames, axes = msg.get("cond_indep_stack", ()), dict[int, tuple[str, int]]()
    n_batch = len(shape) - (msg["fn"].event_dim if "fn" in msg else 0)
    # Nothing says which axes of a deterministic value are a plate's, unless all of them are.
    if "fn" in msg or n_batch == len(frames):
        for frame in frames:
            if -frame.dim <= n_batch and shape[n_batch + frame.dim] == frame.size:
                axes[n_batch + frame.dim] = frame.name, frame.size
    return tuple(map(axes.get, range(len(shape))))

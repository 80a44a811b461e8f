"""The one compiled loop of sweeps, for fits, annealing and checks alike."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, Int

from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Data, Values, key_of
from ppl_crosscat.loops import Stream, repeat, when
from ppl_crosscat.nuts import NutsCounts, nuts_from_origin
from ppl_crosscat.tables.posterior.values import Tuning

STRETCHES = 25  # in one call
_MAX_DEPTH = 7


class Stretches(NamedTuple):
    """What each stretch of sweeps ended with, or added up."""

    values: Values
    log_weight: Float[Any, " stretches"]  # of annealing
    tally: Int[Any, "stretches 2 moves"]
    nuts: NutsCounts
    squares: Float[Any, "stretches values"]  # of the gradient of the continuous values


def sweep_stretches(
    place: Int[Array, " 3"],
    values: Values,
    data: Data,
    tuning: Tuning | None,
    lengths: Int[Array, " stretches"],
    powers: Float[Array, " stretches_and_end"],
    moving: Array,
    model: GeneralModel,
    moves: tuple[Callable, ...],
) -> Stretches:
    """The likelihood's power changes evenly within a stretch.

    `place` is the seed, the chain's number and the first sweep's, on which all randomness depends.
    Unless they are `moving`, the discrete values are held.
    """
    size = 0 if tuning is None else len(tuning.scale)

    def stretch(
        carry: tuple[Values, Array], plan: tuple[Array, Array, Array]
    ) -> tuple[Any, Stretches]:
        (values, first), (length, low, high) = carry, plan

        def sweep(step: Array, done: Stretches) -> Stretches:
            power = jnp.where(step + 1 == length, high, low + (high - low) * (step + 1) / length)
            target, values = GeneralTarget(model, data, power), done.values
            level = when(low != high, lambda _: target.log_parts(values)[1], jnp.zeros(()))
            stream = Stream.of(key_of(place[0], (place[1], first + step)))
            values, tally = when(
                moving, partial(_moved, stream, target, moves), (values, done.tally)
            )
            nuts, squares = done.nuts, done.squares
            if tuning is not None:
                values, counts, slope = _nuts(stream.part(len(moves)).key(), target, tuning, values)
                nuts, squares = nuts + counts, squares + slope**2
            log_weight = done.log_weight + level * (high - low) / length
            return Stretches(values, log_weight, tally, nuts, squares)

        zeros = jnp.zeros(()), jnp.zeros((2, len(moves)), int), jnp.zeros(3), jnp.zeros(size)
        done = repeat(length, sweep, Stretches(values, *zeros))
        return (done.values, first + length), done

    return lax.scan(stretch, (values, place[2]), (lengths, powers[:-1], powers[1:]))[1]


def _moved(
    stream: Stream, target: GeneralTarget, moves: tuple[Callable, ...], carry: tuple[Values, Array]
) -> tuple[Values, Array]:
    values, infos = carry[0], []
    for number, move in enumerate(moves):
        values, info = move(stream.part(number).key(), target, values)
        infos.append(jnp.stack([jnp.asarray(x, int) for x in info[:2]]))
    return values, carry[1] + jnp.stack(infos, -1)


def prior_scale(model: GeneralModel) -> np.ndarray:
    """Of each continuous value, in the order of their names."""
    spreads = [np.ravel(high - low) / 1.35 for _, (low, _, high) in sorted(model.quartiles.items())]
    return np.maximum(np.concatenate([np.zeros(0), *spreads]), 1e-12)


def _nuts(
    key: Array, target: GeneralTarget, tuning: Tuning, values: Values
) -> tuple[Values, Array, Array]:
    """All the continuous values at once. Their precision is taken to be linear in the power."""
    start, unravel = ravel_pytree({name: values[name] for name in target.model.continuous})
    precision = (1 - target.power) * prior_scale(
        target.model
    ) ** -2 + target.power * tuning.scale**-2
    scale = precision**-0.5

    def log_density(change: Array) -> Array:
        return target.log_joint(values | unravel(start + scale * change))

    change, _, counts, slope = nuts_from_origin(
        key, log_density, len(start), tuning.step, _MAX_DEPTH
    )
    return values | unravel(start + scale * change), counts, slope / scale

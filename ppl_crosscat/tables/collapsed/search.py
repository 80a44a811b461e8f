"""Look for sets of pooled sorts that explain the table well together.

With the features summed out, trying every sort in place of one system is a single array
operation. So this search crosses, in milliseconds, valleys that stop the chains.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ppl_crosscat.arrays import ROUGH_UNIT, look_up, rough_log
from ppl_crosscat.loops import fused, get, put, repeat
from ppl_crosscat.tables.posterior.library import Library
from ppl_crosscat.tables.posterior.target import Target

_PASSES = 4
_LEAST_SHARE = 0.08  # of the features, that a sort is tried with
_TILE = 64  # sorts, tried side by side


def search(
    target: Target, library: Library, members: Array, present: Array, count: Array, n_rows: Array
) -> tuple[Array, ...]:
    """Improve each of the first `count` sets of up to `n_rows` pooled sorts, one at a time.

    Returns the members, each feature's likeliest one, and each set's rough log mass.
    """
    tiles = library.fits.reshape(-1, _TILE, library.fits.shape[1]).swapaxes(1, 2)

    def improve(trial: Array, found: tuple) -> tuple:
        new = _improve(target, library, tiles, get(members, trial), get(present, trial), n_rows)
        return tuple(put(array, x, trial) for array, x in zip(found, new, strict=True))

    likeliest = jnp.zeros((len(members), tiles.shape[1]), jnp.int32)
    return fused(repeat)(count, improve, (members, likeliest, jnp.zeros(len(members))))


class _Mixture(NamedTuple):
    members: Int[Array, " rows"]
    shares: Float[Array, " rows"]  # of the features; 0 for a row that is not in use


def _improve(
    target: Target, library: Library, tiles: Array, members: Array, present: Array, n_rows: Array
) -> tuple[Array, Array, Array]:
    rows, real = jnp.arange(len(members)), target.layout.columns >= 0

    def step(carry: tuple[Array, Array, _Mixture]) -> tuple[Array, Array, _Mixture]:
        number, changed, (members, shares) = carry
        row = number % n_rows
        was_in_use, others = get(shares, row) > 0, put(shares, 0, row)
        n_others = (others > 0).sum()
        share = jnp.where(n_others > 0, jnp.clip(get(shares, row), _LEAST_SHARE, 0.9), 1)
        others /= jnp.maximum(others.sum(), 1e-30)
        rest = _mixed(library, _Mixture(members, others))
        best, score = _best_sort(target, library, tiles, (1 - share) * rest, share)
        gain = (
            score - jnp.where(real, jnp.log(rest), 0).sum() + get(target.systems.log_open, n_others)
        )
        # In the first pass no system is dropped, so that weak ones get to find their place.
        keep = (gain > 0) | ((number < n_rows) & was_in_use)
        shares = jnp.where(keep, put((1 - share) * others, share, row), others)
        same = (keep == was_in_use) & ((best == get(members, row)) | ~keep) & ((gain > 0) | ~keep)
        found = _refit(library, real, _Mixture(put(members, best, row), shares))
        # If one spare row gains nothing, nor will those that follow it.
        later = jnp.where((rows > row) & (shares > 0), rows, n_rows)
        onward = jnp.where(keep | was_in_use, 1, later.min() - row).astype(jnp.int32)
        return number + onward, jnp.where(same, changed, number), found

    def unsettled(carry: tuple[Array, Array, _Mixture]) -> Array:
        return (carry[0] < _PASSES * n_rows) & (carry[0] <= carry[1] + n_rows)

    first = _refit(library, real, _Mixture(members, (present / present.sum()).astype(jnp.float32)))
    members, shares = found = lax.while_loop(unsettled, step, (jnp.int32(0), jnp.int32(0), first))[
        2
    ]
    sizes = jnp.maximum(shares * target.layout.n_features, 1)
    own = look_up(library.log_prior, members) + jnp.log(2 * np.pi / sizes) / 2
    prior = jnp.where(shares > 0, own, 0).sum() + get(target.systems.log_groups, (shares > 0).sum())
    fits = jnp.where(real, jnp.log(_mixed(library, found)) + library.best_fit, 0)
    return members, (shares[:, None] * look_up(library.fits, members)).argmax(0), fits.sum() + prior


def _best_sort(
    target: Target, library: Library, tiles: Array, rest: Array, share: Array
) -> tuple[Array, Array]:
    """The pooled sort that does most for the features' fits beside `rest`, and its score."""
    log_priors = library.log_prior.reshape(-1, _TILE)

    def of_tile(tile: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        def plus(feature: Array, total: Array) -> Array:
            return total + rough_log(get(rest, feature) + share * get(tiles, tile, feature))

        fits = repeat(target.layout.n_features, plus, jnp.zeros(_TILE, jnp.int32))
        scores = get(log_priors, tile) + ROUGH_UNIT * fits
        return jnp.where(scores > carry[1], tile, carry[0]), jnp.maximum(scores, carry[1])

    start = jnp.zeros(_TILE, jnp.int32), jnp.full(_TILE, -jnp.inf)
    which, scores = repeat(-(-library.size // _TILE), of_tile, start)
    lane = scores.argmax().astype(jnp.int32)
    return get(which, lane) * _TILE + lane, scores.max()


def _mixed(library: Library, mixture: _Mixture) -> Float[Array, " features"]:
    def plus(row: Array, total: Array) -> Array:
        return total + get(mixture.shares, row) * get(library.fits, get(mixture.members, row))

    return repeat(len(mixture.members), plus, jnp.zeros(library.fits.shape[1], jnp.float32))


def _refit(library: Library, real: Array, mixture: _Mixture) -> _Mixture:
    """Steps of expectation-maximisation on the systems' shares of the features."""

    def step(_: Array, mixture: _Mixture) -> _Mixture:
        weights = jnp.where(real, 1 / _mixed(library, mixture), 0)

        def of_row(row: Array, gains: Array) -> Array:
            return put(gains, (weights * get(library.fits, get(mixture.members, row))).sum(), row)

        shares = mixture.shares * repeat(len(mixture.shares), of_row, 0 * mixture.shares)
        return mixture._replace(shares=shares / shares.sum())

    return repeat(3, step, mixture)

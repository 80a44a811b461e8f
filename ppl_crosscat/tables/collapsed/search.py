"""Look for sets of pooled sorts that explain the table well together.

With the features summed out, trying every sort in place of one system is a single array
operation. So this search crosses, in milliseconds, valleys that stop the chains.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import look_up
from ppl_crosscat.tables.posterior.library import Library
from ppl_crosscat.tables.posterior.target import Target

_PASSES = 4
_LEAST_SHARE = 0.08  # of the features, that a sort is tried with


def search(target: Target, library: Library, members: Array, present: Array) -> tuple[Array, ...]:
    """Improve each row of pooled sorts, one member at a time.

    Returns the members, each feature's likeliest one, and each set's rough log mass.
    """
    by_feature = library.fits.T
    return lax.map(lambda row: _improve(target, library, by_feature, *row), (members, present))


def _improve(
    target: Target, library: Library, by_feature: Array, members: Array, present: Array
) -> tuple[Array, Array, Array]:
    n_features, n_rows = len(by_feature), len(members)

    def step(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        members, shares = carry
        row = number % n_rows
        others = shares.at[row].set(0)
        n_others = (others > 0).sum()
        share = jnp.where(n_others > 0, jnp.clip(shares[row], _LEAST_SHARE, 0.9), 1)
        others /= jnp.maximum(others.sum(), 1e-30)
        rest = others @ library.fits[members]
        mixture = ((1 - share) * rest)[:, None] + share * by_feature
        scores = library.log_prior + jnp.log(mixture).sum(0)
        best = scores.argmax()
        gain = scores[best] - jnp.log(rest).sum() + look_up(target.systems.log_open, n_others)
        # In the first pass no system is dropped, so that weak ones get to find their place.
        keep = (gain > 0) | ((number < n_rows) & (shares[row] > 0))
        members = members.at[row].set(best.astype(members.dtype))
        shares = jnp.where(keep, ((1 - share) * others).at[row].set(share), others)
        return members, _refit(library.fits[members], shares)

    shares = _refit(library.fits[members], (present / present.sum()).astype(jnp.float32))
    members, shares = lax.fori_loop(0, _PASSES * n_rows, step, (members, shares))
    parts = shares[:, None] * library.fits[members]
    sizes = jnp.maximum(shares * n_features, 1)
    own = jnp.where(shares > 0, library.log_prior[members] + jnp.log(2 * np.pi / sizes) / 2, 0)
    groups = look_up(target.systems.log_groups, (shares > 0).sum())
    return (
        members,
        parts.argmax(0),
        (jnp.log(parts.sum(0)) + library.best_fit).sum() + own.sum() + groups,
    )


def _refit(fits: Array, shares: Array) -> Array:
    """Steps of expectation-maximisation on the systems' shares of the features."""

    def step(_: int, shares: Array) -> Array:
        parts = shares[:, None] * fits
        return (parts / parts.sum(0)).mean(1)

    return jax.lax.fori_loop(0, 3, step, shares)

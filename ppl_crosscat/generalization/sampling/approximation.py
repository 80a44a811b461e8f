"""A Normal stand-in for each participant's likelihood. It shapes the moves, and biases nothing."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp
from jax.scipy.special import gammaln

_DEGREES = 4  # of the proposals' Student t


class Approximation(NamedTuple):
    """log likelihood = pull . traits - traits . curvature . traits / 2, with any leading axes."""

    curvature: Any
    pull: Any


class Guess(NamedTuple):
    """The posterior that follows from an approximation and a Normal prior."""

    mean: Array
    root: Array  # lower triangular; times its transpose, it gives the precision

    @classmethod
    def of(cls, approximation: Approximation, means: Array, spreads: Array) -> "Guess":
        root = _cholesky(approximation.curvature + jnp.diag(spreads**-2))
        return cls(_backward(root, _forward(root, approximation.pull + means / spreads**2)), root)

    def stretch(self, standard: Array) -> Array:
        return _backward(self.root, standard)

    def standardise(self, traits: Array) -> Array:
        return (self.root * (traits - self.mean)[..., None]).sum(-2)

    @property
    def log_volume(self) -> Array:
        return -jnp.log(jnp.diagonal(self.root, axis1=-2, axis2=-1)).sum(-1)

    def propose(self, key: Array) -> Array:
        """From a mixture of Student t distributions, one for each entry of the first axis."""
        (n_parts, n_people, size), (pick_key, key) = self.mean.shape, jax.random.split(key)
        normals = jax.random.normal(key, (n_people, size + _DEGREES))
        standard = normals[:, :size] / jnp.sqrt((normals[:, size:] ** 2).mean(1, keepdims=True))
        picks = jax.random.randint(pick_key, (n_people,), 0, n_parts), jnp.arange(n_people)
        return self.mean[picks] + _backward(self.root[picks], standard)

    def log_proposal(self, traits: Array) -> Array:
        power = (_DEGREES + traits.shape[-1]) / 2
        constant = (
            gammaln(power)
            - gammaln(_DEGREES / 2)
            - (power - _DEGREES / 2) * np.log(_DEGREES * np.pi)
        )
        each = -power * jnp.log1p((self.standardise(traits) ** 2).sum(-1) / _DEGREES)
        return logsumexp(each - self.log_volume, 0) + constant - np.log(len(self.mean))


def from_slopes(
    traits: np.ndarray, slopes: np.ndarray, spreads: np.ndarray, floor: float
) -> Approximation:
    """From (draws, participants, traits) and the likelihood's gradients there.

    The precision P solves P cov(draws) P = cov(gradients). That is exact for a Normal wherever the
    draws lie, and always positive, so that it can be used from the first draws of warm-up on.
    """
    x = traits / spreads
    ridge = 1e-8 * np.eye(x.shape[-1])
    root = _power(_covariance(x) + ridge, 0.5)
    inverse, middle = (
        np.linalg.inv(root),
        root @ (_covariance(slopes * spreads - x) + 100 * ridge) @ root,
    )
    curvature = _in_own_terms(inverse @ _power(middle, 0.5) @ inverse, spreads, floor)
    return Approximation(
        curvature, slopes.mean(0) + np.einsum("nij,nj->ni", curvature, traits.mean(0))
    )


def from_moments(
    traits: np.ndarray, means: np.ndarray, spreads: np.ndarray, floor: float
) -> Approximation:
    """The one that gives these draws' mean and covariance under that prior."""
    precision = np.linalg.inv(_covariance(traits / spreads) + 1e-8 * np.eye(len(spreads)))
    curvature, centre = _in_own_terms(precision, spreads, floor), traits.mean(0)
    return Approximation(
        curvature, np.einsum("nij,nj->ni", curvature, centre) + (centre - means) / spreads**2
    )


def from_curvature(
    traits: np.ndarray, slopes: np.ndarray, curvature: np.ndarray, spreads: np.ndarray
) -> Approximation:
    """From the likelihood's first and second derivatives at points, with any leading axes."""
    symmetric = (curvature + curvature.swapaxes(-1, -2)) / 2
    precision = symmetric * np.outer(spreads, spreads) + np.eye(len(spreads))
    curvature = _in_own_terms(precision, spreads, 0.25)
    return Approximation(curvature, slopes + np.einsum("...ij,...j->...i", curvature, traits))


def joined(*approximations: Approximation) -> Approximation:
    return Approximation(*map(np.concatenate, zip(*approximations, strict=True)))


def _in_own_terms(precision: np.ndarray, spreads: np.ndarray, floor: float) -> np.ndarray:
    """The likelihood's part of a precision in units of the prior's, which is at least `floor`."""
    return (_power(precision, 1, floor) - np.eye(len(spreads))) / np.outer(spreads, spreads)


def _covariance(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    return np.einsum("dni,dnj->nij", centred, centred) / len(x)


def _power(matrices: np.ndarray, power: float, floor: float = 1e-30) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.maximum(values, floor)[..., None, :] ** power @ vectors.swapaxes(-1, -2)


# Written out, since LAPACK takes longer over hundreds of tiny matrices than the likelihood does.
def _cholesky(matrix: Array) -> Array:
    size, columns = matrix.shape[-1], []
    for j in range(size):
        column = matrix[..., j] * (np.arange(size) >= j) * jax.lax.rsqrt(matrix[..., j, j, None])
        matrix -= column[..., None] * column[..., None, :]
        columns.append(column)
    return jnp.stack(columns, -1)


def _forward(root: Array, vector: Array) -> Array:
    solved = []
    for j in range(vector.shape[-1]):
        solved.append(vector[..., j] / root[..., j, j])
        vector -= root[..., j] * solved[-1][..., None]
    return jnp.stack(solved, -1)


def _backward(root: Array, vector: Array) -> Array:
    """Solve with the transpose."""
    return _forward(root[..., ::-1, ::-1].swapaxes(-1, -2), vector[..., ::-1])[..., ::-1]

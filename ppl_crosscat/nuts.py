"""NUTS for the continuous values of any model: NumPyro's trajectories, on a standardised scale."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

# Added up over transitions: their number, their mean acceptance ratios, and those that diverged.
NutsCounts = Float[Any, "*shape 3"]


def nuts_from_origin(
    key: Array, log_density: Callable[[Array], Array], size: int, step: Array, max_depth: int
) -> tuple[Array, Array, NutsCounts, Array]:
    """One transition from 0 with a unit mass: the end, its log density, counts and gradient."""
    momentum_key, step_key, tree_key = jax.random.split(key, 3)
    start, leap = velocity_verlet(lambda x: -log_density(x), euclidean_kinetic_energy)
    here = start(jnp.zeros(size), jax.random.normal(momentum_key, (size,)))
    # The curvature changes from place to place, so some steps are always much shorter.
    step *= 4 ** -(jax.random.uniform(step_key) ** 2)
    tree = build_tree(
        leap,
        euclidean_kinetic_energy,
        here,
        jnp.ones(size),
        step,
        tree_key,
        max_tree_depth=max_depth,
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    counts = jnp.array([1.0, acceptance, tree.diverging])
    return tree.z_proposal, -tree.z_proposal_pe, counts, -tree.z_proposal_grad


def adapted_step(step: Any, counts: NutsCounts, aim: Any, rate: Any) -> Any:
    """A Robbins-Monro update of the step size, towards the acceptance `aim`.

    It works on NumPy and JAX arrays alike. With no transitions the step stays as it is.
    """
    number, acceptance = counts[..., 0], counts[..., 1]
    miss = (acceptance - number * aim) / (number + (number == 0))
    return step * miss.__array_namespace__().exp(rate * miss)

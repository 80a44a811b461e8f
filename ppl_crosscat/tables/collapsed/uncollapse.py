"""Draw back what the sampler integrates out: stick labels, sticks and cell parameters."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.arrays import group_sizes
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.partitioning import log_stick_lengths
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.posterior.generating import draw_parameters
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


def site_values(key: Array, model: Model, target: Target, state: State) -> dict[str, Array]:
    """Values for the program's own latent sites, given the partitions of a canonical state."""
    systems_key, unused_key, sorts_key, cells_key = jax.random.split(key, 4)
    n_systems, n_categories = model.systems.n_sticks, model.categories.n_sticks

    # The program has a sort for every stick; those that no feature uses follow the prior.
    seats = jax.random.uniform(unused_key, (n_systems, model.categories.n_items))
    sorts, _ = jax.vmap(partial(target.categories.draw, n_slots=n_categories))(seats)
    n_rows = state.slots.systems
    used = (state.system_sizes() > 0)[:, None]
    sorts = sorts.at[:n_rows].set(jnp.where(used, state.categories, sorts[:n_rows]))

    stick_of, system_shares = _onto_sticks(
        model.parts.systems, n_systems, systems_key, state.systems
    )
    sorts = jnp.minimum(sorts, n_categories - 1)[jnp.argsort(stick_of)]
    keys = jax.random.split(sorts_key, n_systems)
    labels, category_shares = jax.vmap(partial(_onto_sticks, model.parts.categories, n_categories))(
        keys, sorts
    )
    placed = State(stick_of[state.systems], jnp.take_along_axis(labels, sorts, 1), n_categories)

    values = {
        model.systems.site: placed.systems,
        f"{model.systems.site}_sticks": system_shares,
        model.categories.site: placed.categories,
        f"{model.categories.site}_sticks": category_shares,
    }
    drawn = draw_parameters(
        cells_key, Posterior(model).builder(), Position(placed), given_cells=True
    )
    for block, parameters in zip(model.blocks, drawn, strict=True):
        values |= {f"{block.site}_{name}": value for name, value in parameters.items()}
    return values


def _onto_sticks(
    prior: PartitionPrior, n_sticks: int, key: Array, labels: Array
) -> tuple[Array, Array]:
    """Give each group a stick, and draw the shares that the sticks break off.

    Given a partition, its groups and all the unseen ones together have Dirichlet weights with
    the seating weights as parameters. Sticks list those weights in size-biased order.
    """
    if n_sticks == 1:
        return jnp.zeros(1, jnp.int32), jnp.zeros(0)
    weight_key, unseen_key, order_key, share_key = jax.random.split(key, 4)
    stick = jnp.arange(n_sticks)
    sizes = group_sizes(labels, n_sticks)
    seen = sizes > 0
    taken, left = (jnp.broadcast_to(side, n_sticks - 1) for side in prior.sticks(stick[:-1]))

    shapes = jnp.append(jnp.where(seen, prior.join(sizes), 1.0), prior.open(seen.sum()))
    log_gamma = jax.random.loggamma(weight_key, shapes)
    unseen = log_stick_lengths(jnp.where(seen[:-1], 0, dist.Beta(taken, left).sample(unseen_key)))
    log_weights = jnp.where(seen, log_gamma[:-1], log_gamma[-1] + unseen)
    order = jnp.argsort(-log_weights - jax.random.gumbel(order_key, (n_sticks,)))

    on_stick = sizes[order]
    beyond = len(labels) - jnp.cumsum(on_stick)
    shares = dist.Beta(taken + on_stick[:-1], left + beyond[:-1]).sample(share_key)
    return jnp.argsort(order).astype(jnp.int32), shares

"""Solutions and tables drawn from the model with shared features."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ppl_crosscat.tables.overlap.target import OverlapState, OverlapTarget
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.state import Slots


def draw_prior(
    key: Array, builder: TargetBuilder, slots: Slots
) -> tuple[Position, Array, Array, Array]:
    """A position, its table, a log weight of 0, and which slots ran out.

    The buffet has a Poisson number of systems, and each has m features with a chance
    proportional to 1 / m.
    """
    target: Any = builder.target()
    n_objects, n_features = target.ones.shape
    count_key, size_key, order_key, sorts_key, cells_key = jax.random.split(key, 5)
    count = jax.random.poisson(count_key, target.expected_systems)
    log_sizes = jnp.log(jnp.arange(1, n_features + 1))
    sizes = 1 + jax.random.categorical(size_key, -log_sizes, shape=(slots.systems,))
    order = jnp.argsort(jax.random.uniform(order_key, (slots.systems, n_features)))
    members = (order < sizes[:, None]) & (jnp.arange(slots.systems) < count)[:, None]
    uniforms = jax.random.uniform(sorts_key, (slots.systems, n_objects))
    sorts, full = jax.vmap(lambda u: target.categories.draw(u, slots.categories))(uniforms)
    closed = jnp.zeros((slots.systems, n_objects, n_features), bool)
    state = OverlapState(members, sorts, closed, slots.categories).canonical()
    cells, gates = _cells_and_gates(cells_key, target, state, given_cells=False)
    short = jnp.stack([count > slots.systems, full.any()])
    return Position(state.replace(gates=gates)), cells, jnp.zeros(()), short


def draw_table(key: Array, builder: TargetBuilder, position: Position, given_cells: bool) -> Array:
    target: Any = builder.target()
    return _cells_and_gates(key, target, position.state, given_cells)[0]


def _cells_and_gates(
    key: Array, target: OverlapTarget, state: OverlapState, given_cells: bool
) -> tuple[Array, Array]:
    rates_key, base_key, gates_key, cells_key = jax.random.split(key, 4)

    def rates(key: Array, counts: Array) -> Array:
        ones, zeros = counts.astype(float) * given_cells
        return jax.random.beta(key, target.pseudocounts[0] + ones, target.pseudocounts[1] + zeros)

    own = jnp.take_along_axis(
        rates(rates_key, target.counts(state)), state.categories[..., None], 1
    )
    gates = jax.random.bernoulli(gates_key, own) & state.members[:, None]
    alone = jax.random.bernoulli(
        cells_key, rates(base_key, target.unshared_counts()), target.ones.shape
    )
    cells = jnp.where(state.members.any(0), (gates | ~state.members[:, None]).all(0), alone)
    return cells.astype(float), gates

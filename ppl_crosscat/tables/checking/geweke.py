"""Geweke's test, in pairs: a draw from the program is a posterior draw for its own table.

So sweeps given that table must leave the distribution of such draws as it was.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from scipy.special import softmax

from ppl_crosscat.finding import LIMIT, Finding
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.learning import Learning, Position, advance, target_at
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots, StateLike
from ppl_crosscat.tables.posterior.target import TargetLike
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.sites import free_names, system_value_names
from ppl_crosscat.tables.tuning import first_tuning

_SWEEPS = 6
_LEAST_EFFECTIVE = 100
_ITEMS = 12  # features, objects and free values that are looked at
_NAMES = (
    "the log joint",
    "the number of systems",
    "the number of systems with one feature",
    "the number of systems for a feature",
    "how often features share a system",
    "the number of categories in a system",
    "how often objects share a category",
    "how often the first two objects share the first feature's category",
)


def check_invariance(
    subject: str, posterior: Posterior, moves: tuple[Move, ...], seed: int
) -> Finding:
    model, count = (
        posterior.model,
        int(np.clip(5e6 // max(posterior.sweep_work, posterior.cell_work), 300, 4000)),
    )
    tuning = None if model.quartiles is None else first_tuning(model.quartiles)
    if tuning is not None:
        tuning = tuning._replace(rate=np.float64(0.5))

    def attempt(slots: Slots) -> tuple[Any, Any]:
        given = np.uint32(seed), np.arange(count), posterior.builder(any_table=True), tuning
        return Compiler()(_replicates, *given, moves=moves, slots=slots, draw=posterior.draw_prior)

    values = [*free_names(model)[:_ITEMS], *system_value_names(model)]
    names = [*_NAMES, *values, *(f"the spread of {name}" for name in values)]
    ends, log_weights = map(np.asarray, posterior.with_room(attempt))
    return judge_drift(subject, ends, log_weights, names)


def judge_drift(
    subject: str, ends: np.ndarray, log_weights: np.ndarray, names: list[str]
) -> Finding:
    """`ends` has the axes (table, before and after, figure), and the first figure is a score."""
    weights = softmax(log_weights)
    effective = 1 / (weights**2).sum()
    if not effective >= _LEAST_EFFECTIVE:
        detail = (
            "the prior too seldom satisfies the program's factors and observed sites to test it."
        )
        return Finding(subject, False, detail)
    ends, weights = ends[weights > 0], weights[weights > 0]
    if not np.isfinite(ends[..., 0]).all():
        return Finding(subject, False, "the log joint was not finite on the program's own tables.")
    ranks = scipy.stats.rankdata(ends.round(9).reshape(2 * len(ends), -1), axis=0).reshape(
        ends.shape
    )
    change = ranks[:, 1] - ranks[:, 0]
    mean = weights @ change
    z = mean / np.maximum(np.sqrt(weights**2 @ (change - mean) ** 2), 1e-9)
    worst = int(np.abs(z).argmax())
    if abs(z[worst]) >= LIMIT:
        return Finding(
            subject,
            False,
            f"in Geweke's test {names[worst]} drifts {'up' if z[worst] > 0 else 'down'} by "
            f"{abs(z[worst]):.1f} standard errors, so the posterior is not left invariant.",
        )
    moved = weights @ change.any(1)
    return Finding(
        subject,
        True,
        f"passes Geweke's test on {effective:,.0f} tables from the program, on {moved:.0%} of "
        f"which it moved (largest drift {abs(z[worst]):.1f} standard errors).",
    )


def _replicates(
    seed: Array,
    numbers: Array,
    builder: TargetBuilder,
    tuning: Tuning | None,
    moves: tuple[Move, ...],
    slots: Slots,
    draw: Callable,
) -> tuple[tuple[Array, Array], Array]:
    def replicate(number: Array) -> tuple[tuple[Array, Array], Array]:
        prior_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), number))
        start, cells, log_weight, short = draw(prior_key, builder, slots)
        own = builder.with_values(jnp.where(jnp.isnan(builder.values), jnp.nan, cells))
        target = own.target(start.free)
        learning = None if tuning is None else Learning(own, tuning)

        def sweep(position: Position, key: Array) -> tuple[Position, Array]:
            position, tally, _ = advance(moves, key, target, learning, position)
            return position, tally[:, 2:].any(0)

        def summary(position: Position) -> Array:
            state, free = position
            figures = _figures(target_at(target, learning, free), state.canonical())
            if tuning is None:
                return figures
            values = (free - tuning.centre)[:_ITEMS]
            if builder.own is not None and (sites := builder.own.by_system) is not None:
                values = jnp.append(values, state.system_values[state.systems[0]] - sites.usual)
            return jnp.hstack([figures, values, jnp.abs(values)])

        end, full = lax.scan(sweep, start, jax.random.split(key, _SWEEPS))
        both = jax.tree.map(lambda *arrays: jnp.stack(arrays), start, end)
        return (lax.map(summary, both), log_weight), short | full.any(0)

    return lax.map(replicate, numbers)


def _figures(target: TargetLike, state: StateLike) -> Array:
    members = state.members
    used, some, sorts = members.any(1), members[:, :_ITEMS], state.categories[:, :_ITEMS]
    together = (sorts[:, :, None] == sorts[:, None]).astype(float)
    return jnp.array(
        [
            target.log_joint(state),
            used.sum(),
            (members.sum(1) == 1).sum(),
            members.sum(),
            (some[:, :, None] & some[:, None]).any(0).sum(),
            (used * (state.categories.max(1) + 1)).sum() / jnp.maximum(used.sum(), 1),
            (used * together.mean((1, 2))).sum() / jnp.maximum(used.sum(), 1),
            (members[:, 0] * together[:, 0, min(1, sorts.shape[1] - 1)]).sum(),
        ]
    )

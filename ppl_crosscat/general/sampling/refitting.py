"""Moves that change a discrete value together with continuous ones that were not integrated out.

Unused parameters follow their prior. If that is wide, no single assignment would ever take them up.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ppl_crosscat.arrays import select
from ppl_crosscat.general.model import along
from ppl_crosscat.general.sampling.assignments import corrected
from ppl_crosscat.general.sampling.options import tabulate_options
from ppl_crosscat.general.sampling.scan import scan
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Values
from ppl_crosscat.loops import Stream, repeat
from ppl_crosscat.tables.posterior.moves import MoveInfo

_NEWTON_STEPS = 4


def reassign_with_parameters(
    key: Array, target: GeneralTarget, values: Values
) -> tuple[Values, MoveInfo]:
    """Offer each item another label, with new values for the parameters that only it reads.

    Labels are offered at random. The parameters come from a Normal q, fitted to their posterior
    under that label, so an item chooses between its two options in proportion to p / q.
    """
    tally = jnp.zeros(2, int)
    for number, (name, blocks) in enumerate(target.model.discrete_blocks.items()):
        if blocks.private:
            values, changed = _reassign(jax.random.fold_in(key, number), target, name, values)
            tally += jnp.array([blocks.places.size, changed])
    return values, MoveInfo(*tally)


def _reassign(key: Array, target: GeneralTarget, name: str, values: Values) -> tuple[Values, Array]:
    about, blocks = target.model.sites[name], target.model.discrete_blocks[name]
    stream, n_items = Stream.of(key), blocks.places.size
    items, now = jnp.arange(n_items), values[name].ravel()
    # An item's present option is the first or the second at random, so the table cannot tell.
    side = stream.part(0).below(2, items)
    held = side == jnp.arange(2)[:, None]
    labels = jnp.where(held, now, about.lowest + stream.part(1).below(about.n_options, items))
    labels = labels.reshape(2, *about.shape)
    fitted = dict.fromkeys(blocks.private, True)
    centres, scales = lax.map(lambda x: _approximate(target, {**values, name: x}, fitted), labels)
    both, log_proposal = {name: labels}, jnp.zeros((2, n_items))
    for number, (site, axis) in enumerate(blocks.private.items()):
        noise = jax.random.normal(jax.random.fold_in(key, number), centres[site].shape)
        kept = jax.vmap(partial(along, axis=axis, like=values[site]))(held)
        both[site] = jnp.where(kept, values[site], centres[site] + scales[site] * noise)
        logs = jax.scipy.stats.norm.logpdf(both[site], centres[site], scales[site])
        log_proposal += jnp.moveaxis(logs, axis + 1, 1).reshape(2, n_items, -1).sum(-1)

    def choosing(options: Array) -> Values:
        second = {x: along(options.ravel(), axis, values[x]) for x, axis in blocks.private.items()}
        second[name] = options.reshape(about.shape)
        return values | {x: jnp.where(second[x], both[x][1], both[x][0]) for x in both}

    options = tabulate_options(target, blocks, choosing, 2)
    options = options._replace(constants=options.constants - log_proposal.T)
    chosen, gain = scan(stream.part(2), options, side[None], False)
    gain += (log_proposal[chosen[0], items] - log_proposal[side, items]).sum()
    return corrected(stream, target, values, choosing(chosen), gain, chosen != side)


def change_and_refit(key: Array, target: GeneralTarget, values: Values) -> tuple[Values, MoveInfo]:
    """Change one discrete value, and carry some continuous sites to where that puts them.

    A Normal is fitted to them before and after, and each keeps its standard score (Green 2003).
    The ratio is p(new) / p(old), times the product of the new scales over the old.
    """
    model, stream = target.model, Stream.of(key)
    shared = {x: set(model.readers(x)) for x in model.sampled}
    pairs = [(a, b) for a in model.discrete for b in model.continuous if shared[a] & shared[b]]
    if not pairs:
        return values, MoveInfo()
    names, sites = (list(dict.fromkeys(each)) for each in zip(*pairs, strict=True))
    new, which = dict(values), stream.below(len(names), 0)
    for number, name in enumerate(names):
        about, flat = model.sites[name], values[name].ravel()
        place = stream.below(len(flat), 1)
        value = flat[place] + 2 * stream.below(2, 2) - 1
        if about.listed:
            step = 1 + stream.below(about.n_options - 1, 2)
            value = about.lowest + (flat[place] - about.lowest + step) % about.n_options
        changed = flat.at[place].set(value).reshape(about.shape)
        new[name] = jnp.where(which == number, changed, values[name])
    # One of the sites or, as often, all of them.
    which = stream.below(2 * len(sites), 3)
    fitted = {x: (which == number) | (which >= len(sites)) for number, x in enumerate(sites)}
    both = jax.tree.map(lambda *x: jnp.stack(x), values, new)
    centres, scales = lax.map(lambda x: _approximate(target, x, fitted), both)
    log_jacobian = jnp.zeros(())
    for site in sites:
        stretch = scales[site][1] / scales[site][0]
        carried = centres[site][1] + stretch * (values[site] - centres[site][0])
        new[site] = jnp.where(fitted[site], carried, values[site])
        log_jacobian += jnp.where(fitted[site], _log_volume(stretch), 0)
    accept = jnp.log(stream.uniform(4)) < target.log_ratio(new, values) + log_jacobian
    return select(accept, new, values), MoveInfo(1, accept)


def _log_volume(stretch: Array) -> Array:
    return jnp.log(stretch).sum()


def _approximate(
    target: GeneralTarget, values: Values, fitted: dict[str, Any]
) -> tuple[Values, Values]:
    """Centres and scales of the sites that are `fitted`, by Newton's method from their medians.

    They do not depend on those sites' values. The curvature is taken along all of them at once,
    which is exact where they are independent.
    """
    quartiles = {name: target.model.quartiles[name] for name in fitted}
    start, unravel = ravel_pytree({name: x[1] for name, x in quartiles.items()})
    spread = ravel_pytree({name: (x[2] - x[0]) / 1.35 for name, x in quartiles.items()})[0]

    @jax.grad
    def gradient(flat: Array) -> Array:
        own = {name: jnp.where(fitted[name], x, values[name]) for name, x in unravel(flat).items()}
        return target.log_joint(values | own)

    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, bend = jax.jvp(gradient, (carry[0],), (jnp.ones_like(start),))
        precision = jnp.where(jnp.isfinite(bend), jnp.maximum(-bend, spread**-2), spread**-2)
        change = jnp.clip(jnp.nan_to_num(slope / precision), -2 * spread, 2 * spread)
        return carry[0] + change, precision**-0.5

    centre, scale = repeat(_NEWTON_STEPS, step, (start, spread))
    return unravel(centre), unravel(scale)

"""The general sampler's moves. Each is a function `(key, target, values) -> (values, MoveInfo)`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ppl_crosscat.arrays import select
from ppl_crosscat.errors import InputError
from ppl_crosscat.general.labels import renumbered
from ppl_crosscat.general.model import WINDOW, Blocks, GeneralModel, Symmetry, along
from ppl_crosscat.general.sampling.options import Choosing, tabulate_options
from ppl_crosscat.general.sampling.scan import nearby_label, scan
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Values
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.loops import Stream, repeat, when
from ppl_crosscat.tables.posterior.moves import MoveInfo, named_moves

_NEWTON_STEPS = 4
_EXCHANGES, _SWAPS = 2, 6  # for each site, in a sweep


def gibbs_assignments(key: Array, target: GeneralTarget, values: Values) -> tuple[Values, MoveInfo]:
    """Redraw every discrete value, and split, merge and exchange the groups that labels make.

    Each block's updates use its table of options, and are then accepted together by `_corrected`.
    """
    model, tally = target.model, jnp.zeros(2, int)
    for number, (name, blocks) in enumerate(model.discrete_blocks.items()):
        update = partial(_update_block, Stream.of(key).part(number), target, name)
        values, tally = repeat(len(blocks.places), update, (values, tally))
    return values, MoveInfo(*tally)


def _update_block(
    stream: Stream, target: GeneralTarget, name: str, number: Array, carry: tuple[Values, Array]
) -> tuple[Values, Array]:
    (values, tally), stream = carry, stream.part(number)
    about, blocks = target.model.sites[name], target.model.discrete_blocks[name]
    places = jnp.asarray(blocks.places)[number]
    now = values[name].ravel()[places]
    lowest = about.lowest if about.listed else _window_start(stream.part(0), now)
    choosing = assigning(values, name, places, lowest)
    options = tabulate_options(target, blocks, choosing, about.n_options)
    groups = about.listed and places.shape[1] > 1
    chosen, gain = scan(stream.part(1), options, now - lowest, groups)
    values, changed = _corrected(
        stream, target, values, choosing(chosen), gain, chosen != now - lowest
    )
    return values, tally + jnp.array([places.size, changed])


def _window_start(stream: Stream, now: Array) -> Array:
    """At random around the present values, so that it says nothing about which they are."""
    return now - stream.below(WINDOW, jnp.arange(now.size).reshape(now.shape))


def assigning(values: Values, name: str, places: Any, lowest: Any) -> Choosing:
    def choosing(options: Array) -> Values:
        flat = values[name].ravel().at[places].set(lowest + options.astype(int))
        return {**values, name: flat.reshape(values[name].shape)}

    return choosing


def _corrected(
    stream: Stream, target: GeneralTarget, old: Values, new: Values, gain: Array, changed: Array
) -> tuple[Values, Array]:
    """Accept with the ratio p(new) t(old) / (p(old) t(new)), where t is the table's score.

    That is 1 if the table is right. So an error in reading the program can only slow the chain.
    """
    log_ratio = when(changed.any(), lambda _: target.log_ratio(new, old) - gain, jnp.zeros(()))
    accept = jnp.log(stream.uniform(0)) < log_ratio
    return select(accept, new, old), accept * changed.sum()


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
    centres, scales = lax.map(lambda x: _approximate(target, blocks, {**values, name: x}), labels)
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
    return _corrected(stream, target, values, choosing(chosen), gain, chosen != side)


def _approximate(target: GeneralTarget, blocks: Blocks, values: Values) -> tuple[Values, Values]:
    """A centre and a scale for each private value, by Newton's method from its prior's median.

    The curvature is taken along all the values at once, which is exact where they are independent.
    """
    quartiles = {name: target.model.quartiles[name] for name in blocks.private}
    start, unravel = ravel_pytree({name: x[1] for name, x in quartiles.items()})
    spread = ravel_pytree({name: (x[2] - x[0]) / 1.35 for name, x in quartiles.items()})[0]
    gradient = jax.grad(lambda flat: target.log_joint(values | unravel(flat)))

    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, bend = jax.jvp(gradient, (carry[0],), (jnp.ones_like(start),))
        precision = jnp.where(jnp.isfinite(bend), jnp.maximum(-bend, spread**-2), spread**-2)
        change = jnp.clip(jnp.nan_to_num(slope / precision), -2 * spread, 2 * spread)
        return carry[0] + change, precision**-0.5

    centre, scale = repeat(_NEWTON_STEPS, step, (start, spread))
    return unravel(centre), unravel(scale)


def exchange_labels(key: Array, target: GeneralTarget, values: Values) -> tuple[Values, MoveInfo]:
    """Exchange two labels of a site, together with the values that they look up.

    The proposal is its own inverse, so it is accepted with the ratio p(new) / p(old).
    """
    model = target.model
    kinds = [x for x in model.symmetries if len(x.sites) > 1 or any(y in values for y, _ in x.axes)]
    if not kinds:
        return values, MoveInfo()

    def propose(stream: Stream, symmetry: Symmetry, values: Values) -> Values:
        return renumbered(model, symmetry, values, _exchange(stream, model, symmetry, values))

    proposals = [partial(propose, symmetry=symmetry) for symmetry in kinds]
    return _metropolis(key, target, values, proposals, _EXCHANGES)


def swap_assignments(key: Array, target: GeneralTarget, values: Values) -> tuple[Values, MoveInfo]:
    """Swap two values of a site whose terms tie its values together, as a constraint does.

    Changing one value at a time may be ruled out there. The ratio is p(new) / p(old).
    """

    def propose(stream: Stream, name: str, values: Values) -> Values:
        flat = values[name].ravel()
        pair = stream.below(len(flat), jnp.arange(2))
        return {**values, name: flat.at[pair].set(flat[pair[::-1]]).reshape(values[name].shape)}

    tied = [name for name, x in target.model.discrete_blocks.items() if len(x.places) > 1]
    if not tied:
        return values, MoveInfo()
    return _metropolis(key, target, values, [partial(propose, name=x) for x in tied], _SWAPS)


def _metropolis(
    key: Array, target: GeneralTarget, values: Values, proposals: Sequence[Callable], rounds: int
) -> tuple[Values, MoveInfo]:
    """Try each of some symmetric proposals so many times."""

    def attempt(step: Array, carry: tuple[Values, Array, Array]) -> tuple[Values, Array, Array]:
        (old, log_joint, accepted), stream = carry, Stream.of(key).part(step)
        each = [partial(propose, stream.part(0), values=old) for propose in proposals]
        # The first step only scores the start, so that the program is compiled once.
        new = select(step > 0, lax.switch(step % len(each), each), old)
        found = target.log_joint(new)
        accept = jnp.log(stream.uniform(0)) < found - log_joint
        return *select(accept, (new, found), (old, log_joint)), accepted + accept

    count, start = rounds * len(proposals), (values, jnp.full((), -jnp.inf), jnp.array(-1))
    values, _, accepted = repeat(count + 1, attempt, start)
    return values, MoveInfo(count, accepted)


def _exchange(stream: Stream, model: GeneralModel, symmetry: Symmetry, values: Values) -> Array:
    """An order of the labels in which one that is in use changes places with another."""
    about, labels = model.sites[symmetry.sites[0]], values[symmetry.sites[0]].ravel()
    a = labels[stream.below(len(labels), 1)] - about.lowest
    b, order = nearby_label(stream.part(0), a, about.n_options), jnp.arange(about.n_options)
    return jnp.where((order == a) | (order == b), a + b - order, order)


GENERAL_MOVES = (gibbs_assignments, reassign_with_parameters, exchange_labels, swap_assignments)
_BY_NAME = {move.__name__: move for move in GENERAL_MOVES}


def is_general_move(move: Callable | str) -> bool:
    return move in _BY_NAME if isinstance(move, str) else move in GENERAL_MOVES


def general_moves(moves: Sequence[Callable | str] | None) -> tuple[Callable, ...]:
    found = GENERAL_MOVES if moves is None else named_moves(moves, _BY_NAME)
    for move in found:
        if is_built_in(getattr(move, "func", move)) and move not in GENERAL_MOVES:
            raise InputError(
                f"The general sampler runs this program, and {program_name(move)} is not one of "
                "its moves. Start from GENERAL_MOVES."
            )
    return found

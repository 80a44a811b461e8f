"""Moves of the discrete values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import select
from ppl_crosscat.general.labels import renumbered
from ppl_crosscat.general.model import WINDOW, GeneralModel, Symmetry
from ppl_crosscat.general.sampling.options import Choosing, tabulate_options
from ppl_crosscat.general.sampling.scan import nearby_label, scan
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Values
from ppl_crosscat.loops import Stream, repeat, when
from ppl_crosscat.tables.posterior.moves import MoveInfo

_EXCHANGES, _SWAPS = 2, 6  # for each site, in a sweep


def gibbs_assignments(key: Array, target: GeneralTarget, values: Values) -> tuple[Values, MoveInfo]:
    """Redraw every discrete value, and split, merge and exchange the groups that labels make.

    Each block's updates use its table of options, and are then accepted together by `corrected`.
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
    values, changed = corrected(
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


def corrected(
    stream: Stream, target: GeneralTarget, old: Values, new: Values, gain: Array, changed: Array
) -> tuple[Values, Array]:
    """Accept with the ratio p(new) t(old) / (p(old) t(new)), where t is the table's score.

    That is 1 if the table is right. So an error in reading the program can only slow the chain.
    """
    log_ratio = when(changed.any(), lambda _: target.log_ratio(new, old) - gain, jnp.zeros(()))
    accept = jnp.log(stream.uniform(0)) < log_ratio
    return select(accept, new, old), accept * changed.sum()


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

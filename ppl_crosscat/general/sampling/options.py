"""The terms of a block of assignments, tabulated for each option that they have.

The program is run once for each option, with the whole block given that option. As no term depends
on two assignments of a block, that tells what any combination of options scores.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ppl_crosscat.general.conjugacy import Counting, Terms, Uses, with_uses
from ppl_crosscat.general.model import Blocks
from ppl_crosscat.general.target import GeneralTarget, floored
from ppl_crosscat.general.tracing import Values

# From an option for each assignment of the block, the values of all the sites.
Choosing = Callable[[Int[Array, "rows items"]], Values]

_LEAST_WEIGHT = 1e-6  # of a prior, as counts are added and taken away again with rounding


class Bundle(NamedTuple):
    """The uses of all the sites that are scored alike."""

    counting: Counting
    power: Any
    uses: Uses  # (options, terms, uses)
    order: Int[Array, " terms"]  # by their assignment
    starts: Int[Array, " assignments_and_end"]  # in that order


class Options(NamedTuple):
    constants: Float[Array, "assignments options"]
    bundles: tuple[Bundle, ...]  # those of priors first
    counts: Float[Array, " counts"]  # from the terms that the block does not bear on


def tabulate_terms(
    target: GeneralTarget, blocks: Blocks, names: list[str], choosing: Choosing, n_options: int
) -> tuple[dict[str, Terms], dict[str, Array]]:
    """The terms of these sites under each option, and the assignment that each depends on.

    A term that depends on none has the number of assignments as its owner.
    """
    codes, (n_rows, n_items) = blocks.codes, blocks.codes.shape
    bits = sorted({bit for name in names for bit in blocks.owners[name].moving})
    # A probe gives the second option to the assignments with some bit, and the first to the rest.
    choices = [*(np.full_like(codes, x) for x in range(n_options)), *(codes >> x & 1 for x in bits)]

    def terms_at(choice: Array) -> dict[str, Terms]:
        terms = target.model.terms(choosing(choice), target.data)
        return {name: Terms(floored(terms[name].constant), terms[name].uses) for name in names}

    found, owners = lax.map(terms_at, jnp.asarray(np.stack(choices))), {}
    for name in names:
        differs = jnp.zeros(found[name].constant.shape, bool)
        for array in jax.tree.leaves(found[name]):
            differs |= (array != array[0]).reshape(*differs.shape, -1).any(-1)
        code = jnp.asarray(blocks.owners[name].fixed)
        for bit in blocks.owners[name].moving:
            code |= differs[n_options + bits.index(bit)].astype(int) << bit
        row, item = code >> blocks.item_bits, code & (1 << blocks.item_bits) - 1
        owned = differs[:n_options].any(0) & (row < n_rows) & (item < n_items)
        owners[name] = jnp.where(owned, row * n_items + item, codes.size).astype(jnp.int32)
    return jax.tree.map(lambda x: x[:n_options], found), owners


def tabulate_options(
    target: GeneralTarget, blocks: Blocks, choosing: Choosing, n_options: int
) -> Options:
    """Nothing in it may depend on which options the assignments have now."""
    model, size = target.model, blocks.codes.size
    names = [name for name in model.sites if name in blocks.owners]
    terms, owners = tabulate_terms(target, blocks, names, choosing, n_options)
    others = model.terms(choosing(jnp.zeros_like(blocks.codes)), target.data)
    counts = model.conjugates.counts({x: others[x] for x in others if x not in terms})
    constants, alike = jnp.zeros((size + 1, n_options)), dict[tuple, list]()
    for name in names:
        (constant, uses), tempered = terms[name], model.is_tempered(name)
        constants = constants.at[owners[name]].add((target.power if tempered else 1) * constant.T)
        if uses is not None:
            form, stays = model.forms[name], (owners[name] == size)[:, None]
            if form.link == "prior":
                uses = Uses(*uses[:2], *(jnp.maximum(x, _LEAST_WEIGHT) for x in uses[2:]))
            first = Uses(*(x[0] for x in uses[:2]), *(x[0] * stays for x in uses[2:]))
            counts = with_uses(counts, first)
            kind = form.link != "prior", form.counting, tempered, uses.place.shape[-1]
            alike.setdefault(kind, []).append((uses, owners[name]))
    bundles = []
    for (_, counting, tempered, _), parts in sorted(alike.items(), key=lambda x: x[0]):
        uses = jax.tree.map(lambda *x: jnp.concatenate(x, 1), *(uses for uses, _ in parts))
        owner = jnp.concatenate([owner for _, owner in parts])
        power = target.power if tempered else 1.0
        bundles.append(Bundle(counting, power, uses, *_by_owner(owner, size)))
    return Options(constants[:size], tuple(bundles), counts)


def _by_owner(owner: Array, size: int) -> tuple[Array, Array]:
    # Sorting one array is several times quicker than sorting a pair.
    keys = jnp.sort(owner.astype(int) * len(owner) + jnp.arange(len(owner)), stable=False)
    sizes = jnp.zeros(size + 2, jnp.int32).at[owner + 1].add(1)
    return (keys % len(owner)).astype(jnp.int32), jnp.cumsum(sizes[:-1])

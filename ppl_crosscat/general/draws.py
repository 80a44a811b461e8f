"""From the states of a general program to stored draws, and the verdict on those."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.general.labels import other_groupings, shown_sites, view, view_axes
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.solutions import cell_keys, labels_read, solution
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Data, Trace, Values, key_of
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.loops import put, repeat
from ppl_crosscat.tables.posterior.draws import ABSENT, Draws, stored
from ppl_crosscat.tables.sites import Sites, axis_name

_REACH = (
    1.0  # around the logs of their means, of the values at which a draw's conjugate form is tested
)


@dataclass(frozen=True, eq=False)
class GeneralDraws(Draws):
    """`values` has the sites free of labels, and `latent` the chains' own states."""

    latent: dict[str, np.ndarray] = field(default_factory=dict)
    # For each site that is cut off, whether its last stick is in use.
    last_sticks: Any = stored("truncated", default=None)


class Described(NamedTuple):
    log_joint: Any
    keys: Any
    values: dict[str, Any]
    last_sticks: Any
    misfits: dict[str, Any]
    in_range: dict[tuple[str, str], Any]


def with_parameters(
    key: Array, model: GeneralModel, values: Values, data: Data, new: Any = None
) -> Trace:
    """A run with the integrated sites drawn from their posterior. It observes any `new` data."""
    counts = model.conjugates.counts(model.terms(values, data))
    logs = model.conjugates.log_weights(key, counts)
    return model.script.at(
        values, data if new is None else new, fixed=model.conjugates.values_from(logs)[0]
    )


def describe(key: Array, model: GeneralModel, values: Values, data: Data) -> Described:
    run = with_parameters(key, model, values, data)
    seen = {name: site.value for name, site in run.sites.items()}
    seen |= {name: msg["value"] for name, msg in run.deterministic.items()}
    shown = {name: view(model, seen, name) for name in shown_sites(model)}
    for name in other_groupings(model):
        about = model.sites[name]
        used = (seen[name].reshape(-1, 1) - about.lowest == jnp.arange(about.n_options)).any(0)
        shown[f"{name}_groups"] = used.sum()
    read, last = {site: labels_read(model, values, site) for site in model.sorting}, []
    for name in model.truncated:
        about = model.sites[name]
        used = read[name][0] - 1 + about.lowest if name in read else view(model, seen, name)
        last.append((used == about.highest).any())
    terms = model.terms(values, data)
    trial = jax.random.uniform(key, (model.conjugates.size,), minval=-_REACH, maxval=_REACH)
    usual = model.conjugates.usual_log_weights(model.conjugates.counts(terms))
    fixed, logs = model.conjugates.values_from(usual + trial)
    run = model.script.at(values, data, fixed=fixed)
    log_joint, keys = (
        GeneralTarget(model, data).log_joint(values),
        cell_keys(model, values, read, run),
    )
    misfits = model.misfits(terms, run, logs)
    return Described(log_joint, keys, shown, jnp.array(last, bool), misfits, run.in_range())


def describe_each(
    seed: Array, numbers: Array, states: Values, count: Array, data: Data, model: GeneralModel
) -> Described:
    """To be compiled. Of the first `count` states; a row of `numbers` seeds each."""

    @jax.jit
    def one(row: Array) -> Described:
        key = jax.random.fold_in(key_of(seed, numbers[row]), 2**30)
        return describe(key, model, {name: x[row] for name, x in states.items()}, data)

    like = jax.eval_shape(one, jnp.int32(0))
    empty = jax.tree.map(lambda x: jnp.zeros((len(numbers), *x.shape), x.dtype), like)
    return repeat(
        count, lambda i, all_: jax.tree.map(lambda x, y: put(x, y, i), all_, one(i)), empty
    )


def as_draws(
    model: GeneralModel, states: Values, found: Described, nuts: Any = None
) -> GeneralDraws:
    """Of a row of states."""
    solutions = [solution(model, keys) for keys in found.keys]
    n_systems = max(len(sorts) for _, sorts in solutions)
    categories = np.full((len(solutions), n_systems, len(model.table.objects)), ABSENT)
    for row, (_, sorts) in zip(categories, solutions, strict=True):
        row[: len(sorts)] = sorts
    plain = Draws.from_slots(np.array([x for x, _ in solutions]), categories, found.log_joint)
    return GeneralDraws(
        plain.systems,
        plain.categories,
        plain.log_joint,
        {name: found.values[name] for name in sites_of(model).axes if name in found.values},
        nuts=nuts,
        latent={x: _narrow(states[x], model.sites[x].listed) for x in states},
        last_sticks=found.last_sticks if model.truncated else None,
    )


def _narrow(values: np.ndarray, listed: bool) -> np.ndarray:
    return values.astype(np.int16) if listed and np.abs(values).max() < 2**15 else values


def states_of(draws: Any) -> Values:
    return {name: x.astype(int) if x.dtype.kind == "i" else x for name, x in draws.latent.items()}


def require_sound(model: GeneralModel, found: Described, possible: bool = True) -> None:
    """With `possible`, the states are meant to be ones that the program allows."""
    model.require_in_range(found.in_range)
    for name, misfit in found.misfits.items():
        if np.any(misfit):
            site = min(model.sites[name].reads & set(model.conjugates.parameters), default=name)
            raise ProgramError(
                f"Site {name!r} reads {site!r} in a conjugate form at most values, but not at all. "
                f"To have {site!r} sampled instead, wrap its prior: "
                "dist.TransformedDistribution(prior, dist.transforms.IdentityTransform())."
            )
    if possible and not (found.log_joint > RULED_OUT / 2).all():
        sites = ", ".join(map(repr, [*model.with_role("factor"), *model.with_role("data")]))
        raise InputError(
            "A chain found no solution that the program allows. Check the sites "
            f"{sites} for terms that are NaN or -inf."
        )


def sites_of(model: GeneralModel) -> Sites:
    """An axis is named by its plate, or by the items of the labels that look it up."""

    def named(site: str, axis: int) -> str | None:
        about, kind = model.sites[site], model.items.get(site)
        length = dict(zip(("object", "feature"), model.table.shape, strict=True)).get(kind or "")
        if about.shape[axis] == length and _lies_in_order(model, site, axis):
            return kind
        return (plate := about.plates[axis]) and axis_name(*plate, model.table)

    axes = {
        name: _distinct([named(*x) for x in view_axes(model, name)]) for name in shown_sites(model)
    }
    axes |= {f"{name}_groups": () for name in other_groupings(model)}
    for name, data in model.observed.items():
        axes[name] = _distinct([named(name, axis) for axis in range(data.values.ndim)])
    return Sites(axes, model.observed)


def _lies_in_order(model: GeneralModel, site: str, axis: int) -> bool:
    """Whether the labels along that axis are those of the table's objects or features, in turn."""
    blocks, n_features = model.discrete_blocks[site], len(model.table.features)
    name = next(name for name in model.cells if name in blocks.owners)
    items = blocks.owners[name].fixed & (1 << blocks.item_bits) - 1
    cells = model.cells[name].reshape(len(items), -1)[:, 0]
    lines = cells // n_features if model.items[site] == "object" else cells % n_features
    along = np.unravel_index(blocks.places[0, 0], model.sites[site].shape)[axis]
    return bool((along[np.minimum(items, len(along) - 1)] == lines)[items > 0].all())


def _distinct(names: Sequence[str | None]) -> tuple[str | None, ...]:
    return tuple(None if name in names[:i] else name for i, name in enumerate(names))

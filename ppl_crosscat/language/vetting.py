"""Numerical checks on a program, made before any sampler is compiled."""

from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.experimental import checkify

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, NeedsGeneralSampler, ProgramError, blaming
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import Parts, program_name
from ppl_crosscat.language.families.base import CellFamily, draw_each
from ppl_crosscat.language.model import Block
from ppl_crosscat.language.own_sites import RULED_OUT, OwnSites
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.statements import at_site

_PRIOR_DRAWS = 400
_UNLISTED = 1e-5  # the most of a count's prior that may lie beyond its listed values
_RELABELLINGS, _LABELS = 300, 10_000_000
_CELLS_AT_ONCE = 1_000_000
_ROUNDING, _HARMLESS = 1e-5, 1e-3  # relative to a site's size; and the most, in nats
_STEEP = 100.0  # nats between random solutions


def vet_parts(parts: Parts, sites: tuple[str, ...]) -> None:
    for site, part in zip(sites, (*parts[:2], *parts.families), strict=True):
        with at_site(site):
            part.validate()
        if isinstance(part, CellFamily) and not part.is_built_in:
            try:
                part.prior()
            except Exception as error:
                raise ProgramError.raised_in(
                    f"Site {site!r}: {type(part).__name__}", error
                ) from error


def survey_prior(own: OwnSites, sites: tuple[str, ...]) -> np.ndarray:
    """Draws of `free`, after checking that its prior keeps every parameter in range.

    A sampler would quietly avoid values out of range, and the evidence would lose their share.
    """
    if not own.size:
        return np.zeros((1, 0))

    def draw(key: Array) -> tuple[Array, Parts, dict[str, Array]]:
        free, _, run = own.draw(key)
        return free, run.outcome.parts, run.unlisted

    keys = jax.random.split(jax.random.key(0), _PRIOR_DRAWS)
    free, parts, unlisted = jax.tree.map(np.asarray, jax.jit(partial(lax.map, draw))(keys))
    for name, chance in unlisted.items():
        if chance.max() > _UNLISTED:
            raise NeedsGeneralSampler(f"site {name!r} has too many values to list")
    # A prior's parameters may bound each other, so its extremes need not be in range together.
    priors = [jax.tree.map(itemgetter(i), parts[:2]) for i in range(len(free))]
    try:
        for systems, categories in priors:
            vet_parts(Parts(systems, categories, ()), sites[:2])
        for extreme in (np.min, np.max):
            families = jax.tree.map(partial(extreme, axis=0), parts.families)
            vet_parts(Parts(systems, categories, families), sites)
    except ProgramError as error:
        names = ", ".join(map(repr, own.shapes))
        raise ProgramError(
            f"{error} That value was drawn by way of the sites {names}. Give them priors "
            "that keep it in range, such as Gamma or LogNormal for a positive number."
        ) from None
    return free


def vet_sites(own: OwnSites, free: np.ndarray, systems: Partition, categories: Partition) -> bool:
    """Try the program on random solutions, and say whether it all but rules some out.

    It must have no site that is NaN, or that changes when the same groups are given other numbers.
    """
    n_features, n_objects = len(systems.items), len(categories.items)
    n_systems, n_categories = systems.n_sticks, categories.n_sticks
    rng, rows = np.random.default_rng(0), min(n_systems, 40, max(2, _LABELS // (4 * n_objects)))
    n_trials = min(_RELABELLINGS, max(2, _LABELS // (rows * n_objects)))

    def pair() -> tuple[np.ndarray, ...]:
        where = rng.integers(rng.integers(min(rows, 8)) + 1, size=n_features)
        sorts = rng.integers(rng.integers(min(n_categories, 8)) + 1, size=(rows, n_objects))
        order = rng.permutation(rows)
        other = np.array([rng.permutation(n_categories)[sort] for sort in sorts])
        unused = ~np.isin(np.arange(rows), where)
        other[unused] = rng.integers(n_categories, size=(unused.sum(), n_objects))
        return where, sorts, order[where], other[np.argsort(order)]

    def try_both(trial: tuple[Array, ...]) -> Any:
        # Away from the median, where a slope of 0 could hide what a site depends on.
        values = free + trial[0]
        runs = (own.evaluate(values, labels) for labels in (trial[1:3], trial[3:]))
        return jax.tree.map(lambda *both: jnp.stack(both), *(run[1:] for run in runs))

    shifts = 0.3 * rng.normal(size=(n_trials, len(free)))
    labels = map(np.stack, zip(*(pair() for _ in range(n_trials)), strict=True))
    checked = checkify.checkify(lambda trials: lax.map(try_both, trials), checkify.index_checks)
    error, found = jax.jit(checked)((shifts, *labels))
    if problem := error.get():
        raise ProgramError(f"{program_name(own.program)} reads past the end of an array: {problem}")
    terms, values = jax.tree.map(np.asarray, found)
    for site, term in terms.items():
        if np.isnan(term).any():
            raise ProgramError(
                f"Site {site!r} is NaN for some solutions. Guard the case, such as a division by "
                "0 when there is one group, with jnp.where."
            )
    for site, both in (*terms.items(), *values.items()):
        if not _agree(both):
            raise NeedsGeneralSampler(f"site {site!r} changes when the groups are renumbered")
    log_factor = np.maximum(
        sum(terms[site][:, 0] for site in own.weighing) + np.zeros(1), RULED_OUT
    )
    return bool(np.ptp(log_factor) > _STEEP or log_factor.min() == RULED_OUT)


def _agree(both: np.ndarray) -> bool:
    """Whether (trials, 2, ...) differ only as sums in single precision do, in another order."""
    sizes = np.abs(both[np.isfinite(both)].astype(float))
    sizes = sizes[sizes < -RULED_OUT / 2]
    margin = _ROUNDING * (np.quantile(sizes, 0.9) if sizes.size else 0) + 1e-9
    return np.allclose(both[:, 0], both[:, 1], _ROUNDING, min(margin, _HARMLESS), equal_nan=True)


def vet_cells(block: Block, family: CellFamily, table: Table) -> None:
    """Refuse cells that the family cannot produce, and methods that give the wrong shapes."""
    kind, depth = type(family).__name__, getattr(family, "n_values", 1)
    size = max(1, _CELLS_AT_ONCE // (len(block.columns) * depth))
    wrong = np.zeros((len(table.objects), len(block.columns)), bool)
    possible = _possible_built_in
    if not is_built_in(jax.tree.structure(family)):
        possible = jax.jit(partial(_possible))  # traced afresh, as the family may have changed
    with blaming(f"Site {block.site!r}: {kind}"), at_site(block.site), computing():
        for start in range(0, len(wrong), size):
            values = table.values[start : start + size, block.columns]
            wrong[start : start + size] = ~np.asarray(possible(family, values)) & ~np.isnan(values)
        if family.is_conjugate:
            _check_shapes(family, values)
        else:
            _check_likelihood(family, values.shape[1])
    if count := wrong.sum():
        row, column = divmod(int(wrong.argmax()), len(block.columns))
        others = f" (nor can {count - 1:,} more cells)" if count > 1 else ""
        raise InputError(
            f"In row {table.objects[row]!r}, column {table.features[block.columns[column]]!r}: "
            f"{table.values[row, block.columns[column]]:g} cannot come from {kind} at site "
            f"{block.site!r}{others}. "
            "Correct the table, or give that feature a type or cell family that allows such values."
        )


def _possible(family: CellFamily, values: Array) -> Array:
    """Whether each cell is in the support, which must not depend on a category's parameters."""

    def support(shift: float) -> Array:
        parameters = {
            name: prior.support.feasible_like(jnp.zeros((*values.shape, *prior.event_shape)))
            + shift
            for name, prior in family.prior().items()
        }
        return family.likelihood(**parameters).support(values)

    # Where it does, as with Uniform(0, top), a cell passes if some parameters could produce it.
    return support(0.0) | support(1e12) | support(-1e12)


_possible_built_in = jax.jit(_possible)


def _check_likelihood(family: CellFamily, n_features: int) -> None:
    def valid(family: CellFamily) -> dict[str, Array]:
        drawn = draw_each(jax.random.key(0), family.prior(), (_PRIOR_DRAWS, n_features))
        cells = family.likelihood(**drawn)
        rules = {name: cells.arg_constraints[name] for name in cells.get_args()}
        return {
            name: jnp.all(rule(getattr(cells, name)))
            for name, rule in rules.items()
            if not dist.constraints.is_dependent(rule)
        }

    for name, always in jax.jit(valid)(family).items():
        if not always:
            raise ProgramError(
                f"The prior of {type(family).__name__} can put {name} in its likelihood out of "
                "range. Choose a prior that cannot, or transform the parameter."
            )


def _check_shapes(family: CellFamily, values: np.ndarray) -> None:
    kind = type(family).__name__
    totals = jax.eval_shape(lambda f, x: f.statistics(x), family, values)
    if getattr(totals, "shape", ())[1:] != values.shape:
        raise ProgramError(
            f"{kind}.statistics must stack arrays shaped like its values, as in "
            "jnp.stack([values, 1 - values])."
        )
    found = jax.eval_shape(lambda f, x: f.log_marginal(x), family, totals).shape
    if found != values.shape:
        raise ProgramError(
            f"{kind}.log_marginal must drop the first axis of totals and keep the others; from "
            f"shape {totals.shape} it makes {found}."
        )

"""Numerical checks on a program, made before any sampler is compiled."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.language.execution import Parts
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.model import Block
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.language.primitives import Partition
from ppl_crosscat.language.statements import at_site

_PRIOR_DRAWS = 400
_RELABELLINGS = 300


def vet_parts(parts: Parts, sites: tuple[str, ...]) -> None:
    for site, part in zip(sites, (*parts[:2], *parts.families), strict=True):
        with at_site(site):
            part.validate()
        if isinstance(part, CellFamily):
            try:
                part.prior()
            except ValueError as error:
                raise ProgramError(f"Site {site!r}: in {type(part).__name__}, {error}") from None


def survey_prior(own: OwnSites, sites: tuple[str, ...]) -> np.ndarray:
    """The quartiles of `free`, after checking that its prior keeps every parameter in range.

    A sampler would quietly avoid values out of range, and the evidence would lose their share.
    """
    if not own.size:
        return np.zeros((3, 0))
    keys = jax.random.split(jax.random.key(0), _PRIOR_DRAWS)
    free, outcome = jax.jit(lambda keys: lax.map(own.draw, keys))(keys)
    for extreme in (np.min, np.max):
        parts = jax.tree.map(lambda x, f=extreme: f(np.asarray(x, float), axis=0), outcome.parts)
        try:
            vet_parts(parts, sites)
        except ProgramError as error:
            names = ", ".join(map(repr, own.shapes))
            raise ProgramError(
                f"{error} That value was drawn by way of the sites {names}. Give them priors "
                "that keep it in range, such as Gamma or LogNormal for a positive number."
            ) from None
    return np.quantile(np.asarray(free), [0.25, 0.5, 0.75], axis=0)


def vet_labels(own: OwnSites, systems: Partition, categories: Partition) -> None:
    """Refuse a site that changes when the same groups are given other numbers."""
    n_features, n_objects = len(systems.items), len(categories.items)
    n_systems, n_categories = systems.n_sticks, categories.n_sticks
    rng, rows = np.random.default_rng(0), min(n_systems, 40)

    def pair() -> tuple[np.ndarray, ...]:
        where = rng.integers(rng.integers(min(rows, 8)) + 1, size=n_features)
        sorts = rng.integers(rng.integers(min(n_categories, 8)) + 1, size=(rows, n_objects))
        order = rng.permutation(rows)
        other = np.array([rng.permutation(n_categories)[sort] for sort in sorts])
        unused = ~np.isin(np.arange(rows), where)
        other[unused] = rng.integers(n_categories, size=(unused.sum(), n_objects))
        return where, sorts, order[where], other[np.argsort(order)]

    def differences(trial: tuple[Array, ...]) -> dict[str, Array]:
        free, _ = own.draw(trial[0])
        first, second = (own.evaluate(free, labels)[1:] for labels in (trial[1:3], trial[3:]))
        same = jax.tree.map(lambda a, b: jnp.allclose(a, b, 1e-9, 1e-9, True), first, second)
        return {
            name: same[0].get(name, True) & same[1].get(name, True) for name in same[0] | same[1]
        }

    keys = jax.random.split(jax.random.key(0), _RELABELLINGS)
    labels = map(np.stack, zip(*(pair() for _ in range(_RELABELLINGS)), strict=True))
    for site, same in jax.jit(lambda trials: lax.map(differences, trials))((keys, *labels)).items():
        if not np.all(same):
            raise ProgramError(
                f"Site {site!r} depends on how the groups are numbered, which means nothing in "
                "the engine. Use only who shares a group, as in z[0] == z[1], and reach a system's "
                "categories through a feature, as in categories.assignments[systems.assignments[0]]"
                ". A variable with parameters for each category belongs in the table, as a feature."
            )


def vet_cells(block: Block, family: CellFamily, table: Table) -> None:
    """Refuse cells that the family cannot produce, and methods that give the wrong shapes."""
    values, kind = table.values[:, block.columns], type(family).__name__
    try:
        with at_site(block.site):
            possible = np.asarray(_possible(family, values))
            if family.is_conjugate:
                _check_shapes(family, values)
    except InputError:
        raise
    except Exception as error:
        raise ProgramError.raised_in(f"Site {block.site!r}: {kind}", error) from error
    wrong = np.argwhere(~possible & ~np.isnan(values))
    if len(wrong):
        row, column = wrong[0]
        others = f" (nor can {len(wrong) - 1:,} more cells)" if len(wrong) > 1 else ""
        raise InputError(
            f"In row {table.objects[row]!r}, column {table.features[block.columns[column]]!r}: "
            f"{values[row, column]:g} cannot come from {kind} at site {block.site!r}{others}. "
            "Correct the table, or give that feature a cell family that allows such values."
        )


@jax.jit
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

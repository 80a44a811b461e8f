"""Trace a hypothesis and read from it the model that the engine runs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.ops.provenance import eval_provenance

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import NeedsGeneralSampler, ProgramError
from ppl_crosscat.language.arguments import bind_arguments
from ppl_crosscat.language.attention import Attention
from ppl_crosscat.language.category_sites import with_category_sites
from ppl_crosscat.language.execution import Evaluation, Execution, Parts, Program
from ppl_crosscat.language.known import Known
from ppl_crosscat.language.model import Block, Level, Model
from ppl_crosscat.language.observing import Observation
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.priors import IndianBuffet
from ppl_crosscat.language.sites import Observed
from ppl_crosscat.language.system_sites import with_system_sites
from ppl_crosscat.language.vetting import survey_prior, vet_cells, vet_parts, vet_sites


def read_program(program: Program, table: Table, arguments: Mapping[str, Any]) -> Model:
    """Run `program` abstractly. What the fast samplers cannot run is named by its site."""
    bind_arguments(program, arguments)
    runs: list[Execution] = []
    shapes, discrete = {}, set()

    def trace(free: Array, labels: Array, hidden: Array) -> tuple[Evaluation, dict[str, Array]]:
        def assign(statement: Partition) -> Array:
            return jnp.full(jnp.shape(statement.assignments), labels).astype(int)

        def choose(name: str, prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
            shapes[name] = shape
            discrete.update([name] if prior.support.is_discrete else [])
            return jnp.full(shape, free)

        runs.append(Execution(assign, choose, hidden))
        outcome = runs[0].run(program, table, arguments)
        _check_statements(runs[0], table)
        return outcome, _data(runs[0])

    with computing():
        sources, data_sources = eval_provenance(trace, free=0.0, labels=0.0, hidden=0.0)
        (run,) = runs
        first = run.observations[0]
        blocks = tuple(
            Block(cells.name, cells.columns, cells.discrete) for cells in run.observations
        )
        sites = first.systems.name, first.categories.name, *(block.site for block in blocks)
        _check_sources(sources)
        varying = _varying(sources.parts, first.categories, sites)
        own = OwnSites(
            program,
            table,
            dict(arguments),
            shapes,
            tuple(discrete),
            factors=tuple(name for name in run.pointwise if name not in run.observed),
            data_sites=tuple(run.observed),
            weighing=tuple(name for name in run.terms if "labels" in sources.terms[name]),
            plates=run.plates,
        )
        parts, quartiles = run.outcome.parts, None
        has_sites = bool(run.terms or run.values)
        if own.weighing and isinstance(parts.systems, Attention):
            raise NeedsGeneralSampler(f"site {own.weighing[0]!r} is combined with Attention")
        if varying and (not shapes or parts.systems.departure or parts.categories.departure):
            raise NeedsGeneralSampler(varying)
        if has_sites:
            _check_overlap(parts, [*run.terms, *run.values])
            drawn = survey_prior(own, sites)
            partitions, columns = (first.systems, first.categories), [x.columns for x in blocks]
            if own.weighing and any(shapes.values()):
                own, drawn = with_category_sites(own, drawn, partitions)
            if varying:
                own, drawn = with_system_sites(own, drawn, partitions, columns, varying)
            quartiles = np.quantile(drawn, [0.25, 0.5, 0.75], axis=0).reshape(3, -1)
            own = _with_data(own, run, data_sources, quartiles[1])
        if not all(part.is_concrete() for part in (*parts[:2], *parts.families)):
            parts = own.evaluate(np.zeros(0) if quartiles is None else quartiles[1]).parts
        parts = jax.tree.map(lambda x: np.asarray(x, float), parts)
        vet_parts(parts, sites)
        for block, family in zip(blocks, parts.families, strict=True):
            vet_cells(block, family, table)
        constrained = False
        if quartiles is not None:
            constrained = vet_sites(own, quartiles[1], first.systems, first.categories)
    if isinstance(parts.systems, IndianBuffet):
        known = [sites[1]] if isinstance(parts.categories, Known) else []
        _check_overlap(parts, [*known, *sites[3:]])
    levels = _level(first.systems, parts.systems), _level(first.categories, parts.categories)
    learned, source = own if has_sites else None, (program, dict(arguments))
    return Model(
        table,
        *levels,
        blocks,
        parts,
        learned,
        quartiles,
        constrained,
        source=source,
        given_types=tuple(run.given_types),
    )


def _data(run: Execution) -> dict[str, Array]:
    return {name: site["data"] for name, site in run.observed.items()}


def _with_data(own: OwnSites, run: Execution, sources: dict, free: np.ndarray) -> OwnSites:
    plain = {
        name: site
        for name, site in run.observed.items()
        if not sources[name] and site.get("scale") is None
    }
    if not plain:
        return own
    values = jax.jit(lambda: _data(own.execute(free)))()
    data = {
        name: Observed(np.asarray(values[name]), site["fn"].event_dim, site["fn"].is_discrete)
        for name, site in plain.items()
    }
    return replace(own, data=data)


def _level(statement: Partition, prior: Any) -> Level:
    error = prior.truncation_error(statement.n_draws, statement.n_sticks)
    return Level(statement.name, len(statement.items), statement.n_sticks, error)


def _check_statements(run: Execution, table: Table) -> None:
    first = run.observations[0]
    for statement in run.partitions:
        if statement not in (first.systems, first.categories):
            raise NeedsGeneralSampler(f"partition {statement.name!r} does not reach observe()")
    for cells in run.observations:
        if (cells.systems, cells.categories) != tuple(run.partitions):
            raise NeedsGeneralSampler(f"site {cells.name!r} has partitions of its own")
        _check_table(cells, table)
    uses = Counter(column for cells in run.observations for column in cells.columns)
    for column, feature in enumerate(table.features):
        if not uses[column] and run.observed:
            raise NeedsGeneralSampler(f"no call of observe() has the feature {feature!r}")
        if uses[column] != 1:
            names = ", ".join(repr(cells.name) for cells in run.observations)
            raise ProgramError(
                f"The sites {names} observe the feature {feature!r} {uses[column]} times. Change "
                "their features= so that each feature is observed once."
            )


def _check_table(cells: Observation, table: Table) -> None:
    difference = "" if cells.table is table else table.difference(cells.table)
    if (cells.table.objects, cells.table.features) != (table.objects, table.features):
        difference = difference or "it reorders them"
    if difference:
        raise ProgramError(
            f"Site {cells.name!r} must observe the table that the program was given, but does "
            f"not describe the same cells: {difference}. Change the table before fitting."
        )


def _varying(sources: Parts, categories: Partition, sites: tuple[str, ...]) -> str:
    """In words, any way in which the priors or the families differ from group to group."""
    for site, part in zip(sites, (*sources[:2], *sources.families), strict=True):
        if any(source - {"free"} for source in jax.tree.leaves(part)):
            return f"the parameters of site {site!r} depend on assignments"
    return f"the prior of site {sites[1]!r} differs by stick" if categories.by_system else ""


def _check_sources(sources: Evaluation) -> None:
    """`sources` has, in place of each array, the kinds of value that it was computed from."""
    if any("hidden" in source for source in jax.tree.leaves(sources.parts)):
        raise NeedsGeneralSampler("the parameters of a site depend on missing cells")
    for site, source in (*sources.terms.items(), *sources.values.items()):
        if "hidden" in source:
            raise ProgramError(
                f"Site {site!r} depends on missing cells, which the engine integrates out. "
                "Compute it from table.values, where they are NaN."
            )


def _check_overlap(parts: Parts, extras: list[str]) -> None:
    if isinstance(parts.systems, IndianBuffet) and extras:
        raise NeedsGeneralSampler(f"site {extras[0]!r} is combined with overlap()")

"""A program's sites: their shapes, what each reads, and the data that they observe."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.ops.provenance import eval_provenance

from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.general.model import About, GeneralModel
from ppl_crosscat.general.tracing import Data, Script, Site, Trace, Values
from ppl_crosscat.general.unconstrained import free_like
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.priors import IndianBuffet
from ppl_crosscat.language.sites import plates_of
from ppl_crosscat.language.statements import is_owned

_MOST_LISTED = 32  # values of a count that are all tried
_MOST_DISCRETE = 40  # sites, each of which is compiled by itself
_MISSING = "missing cells"  # as a source of values, beside the sites
_FIRST_TAG = 2


def read_sites(script: Script, reason: str) -> GeneralModel:
    run, stated = _first_run(script)
    values = {name: np.zeros(x.shape, x.dtype) for name, x in run.free.items()}
    reads, varying = _sources(script, values, stated)
    sites = {name: _about(name, site, reads[name]) for name, site in run.sites.items()}
    for name, msg in run.deterministic.items():
        shape = jnp.shape(msg["value"])
        sites[name] = About(
            None, None, shape, shape, reads[name], plates_of(msg, shape), is_owned(msg)
        )
    scaled = [name for name in stated if run.sites[name].message.get("scale") is not None]
    data = {name: stated[name] for name in stated if name not in varying}
    cells = _find_cells(script, data)
    for name, places in cells.items():
        data[name] = np.where(np.isnan(script.table.values.ravel()[places]), np.nan, data[name])
    if cells and not any(sites[name].owned for name in cells):
        reason = f"site {next(iter(cells))!r} holds the cells without observe()"
    model = GeneralModel(script, reason, sites, data, cells, (*varying, *scaled))
    _vet(model, reads)
    endless = (x for x in run.partitions if (x.prior.max_groups or np.inf) > x.n_sticks)
    cut = (x.name for x in endless if x.name in run.free and not isinstance(x.prior, IndianBuffet))
    levels = {(x.systems, x.categories) for x in run.observations}
    named = len(levels) == 1 and all(sites[name].owned for name in cells)
    named = named and not isinstance(run.observations[0].systems.prior, IndianBuffet)
    return replace(model, truncated=tuple(cut), stated=named)


def _first_run(script: Script) -> tuple[Trace, Data]:
    """An abstract run, and what each site observes in it."""
    runs = []

    def observe() -> Data:
        runs.append(script.run(lambda _, prior, shape: free_like(prior, shape), None))
        return _stated(runs[0])

    stated = jax.jit(observe)()
    return runs[0], {name: np.asarray(stated[name]) for name in _stated(runs[0])}


def _stated(run: Trace) -> Data:
    return {name: site.message["stated"] for name, site in run.sites.items() if site.role == "data"}


def _sources(script: Script, values: Values, data: Data) -> tuple[dict[str, frozenset], list[str]]:
    """What each site reads; and the observed sites whose values or masks are not constants."""

    def outcomes(**given: Array) -> Any:
        run = script.at(given, {name: given[name] for name in data}, unseen=given[_MISSING])
        found = {name: site.log_density for name, site in run.sites.items()}
        return found | {
            name: jnp.asarray(x["value"]) for name, x in run.deterministic.items()
        }, _stated(run)

    sources, stated = eval_provenance(outcomes, **values, **data, **{_MISSING: 0.0})
    reads = {name: frozenset(own) - {name} for name, own in sources.items()}
    return reads, [name for name in data if stated[name]]


def _about(name: str, site: Site, reads: frozenset[str]) -> About:
    prior, shape = site.distribution, jnp.shape(site.value)
    about = About(
        site.role,
        type(prior),
        shape,
        jnp.shape(site.log_density),
        reads,
        plates_of(site.message, shape),
        is_owned(site.message),
        site.role != "factor" and prior.support.is_discrete,
        share=prior.support is constraints.unit_interval,
    )
    if site.role != "latent" or not about.discrete:
        return about
    if prior.event_dim:
        raise ProgramError(
            f"Site {name!r} is a vector of whole numbers that depend on each other, which the "
            "engine cannot sample. Draw each by itself, from a Categorical or a Binomial."
        )
    lowest, highest = 0, 1
    if prior.support is not constraints.boolean:
        lowest = _bound(getattr(prior.support, "lower_bound", None), np.min)
        highest = _bound(getattr(prior.support, "upper_bound", None), np.max)
    labels = isinstance(prior, dist.CategoricalProbs | dist.CategoricalLogits)
    listed = None not in (lowest, highest) and (labels or highest - lowest < _MOST_LISTED)
    return about._replace(listed=True, lowest=lowest, highest=highest) if listed else about


def _bound(bound: Any, extreme: Any) -> Any:
    return None if bound is None or isinstance(bound, jax.core.Tracer) else int(extreme(bound))


def _find_cells(script: Script, data: Data) -> dict[str, np.ndarray]:
    """Which cell each value of a site is, from a run on a table that holds the cells' numbers.

    A program that changes the numbers, as `table.values == 1` does, must keep the table's shape.
    """
    table = script.table
    numbers = np.arange(table.values.size).reshape(table.shape)

    def holds(name: str, places: np.ndarray) -> bool:
        if places.shape != data[name].shape or not np.isin(places, numbers).all():
            return False
        cells = table.values.ravel()[places.astype(int)]
        both = ~np.isnan(cells) & ~np.isnan(data[name])
        return np.allclose(cells[both], data[name][both], 1e-6, 0)

    # A program may pick out the known cells, and then needs the gaps to stay.
    for gaps in (False, True)[: 1 + (not table.observed.all())]:
        tagged = np.where(gaps & ~table.observed, np.nan, numbers + _FIRST_TAG)
        try:
            tags = _first_run(replace(script, table=replace(table, values=tagged)))[1]
        except InputError:
            continue
        moved = (x for x in data if x in tags and not np.array_equal(tags[x], data[x], True))
        places = {name: tags[name] - _FIRST_TAG for name in moved}
        if found := {name: x.astype(int) for name, x in places.items() if holds(name, x)}:
            return found
    for whole in (numbers, numbers.T):
        if found := {name: whole for name in data if holds(name, whole)}:
            return found
    return {}


def _vet(model: GeneralModel, reads: dict[str, frozenset]) -> None:
    table, gappy = model.table, {name for name, x in model.data.items() if np.isnan(x).any()}
    if not model.cells:
        raise ProgramError(_no_cells(model))
    for name, about in model.sites.items():
        if _MISSING in reads[name] and reads[name] & gappy:
            raise ProgramError(
                f"Site {name!r} depends on missing cells, which the engine integrates out. "
                "Compute it from table.values, where they are NaN."
            )
        if name in gappy and (events := tuple(range(len(about.points), len(about.shape)))):
            gaps = np.isnan(model.data[name])
            if (gaps.any(events) != gaps.all(events)).any():
                raise ProgramError(
                    f"Site {name!r} observes several values as one event, and some of those are "
                    "missing. Give each value a distribution of its own, or drop those rows."
                )
    if len(model.discrete) > _MOST_DISCRETE:
        raise ProgramError(
            f"The program has {len(model.discrete)} discrete sites, and the limit is "
            f"{_MOST_DISCRETE}. Draw those like {model.discrete[-1]!r} as one array, with expand "
            "or a plate."
        )
    seen = np.concatenate([x[~np.isnan(model.data[name])] for name, x in model.cells.items()])
    times = np.bincount(seen, minlength=table.values.size).reshape(table.shape)
    for row, column in np.argwhere(table.observed & times.any(0) & (times != 1))[:1]:
        raise ProgramError(
            f"The sites {', '.join(map(repr, model.cells))} observe the feature "
            f"{table.features[column]!r} {times[row, column]} times in the row "
            f"{table.objects[row]!r}. Observe each of a feature's cells once."
        )


def _no_cells(model: GeneralModel) -> str:
    for name in model.unsound:
        return (
            f"Site {name!r} observes values, or has a mask, computed from a sampled value, and no "
            "site observes the table. Put table.values in obs=, and choose among the parameters "
            "with jnp.where."
        )
    return (
        f"{program_name(model.script.program)} must observe the table that the program was given: "
        "call observe(), or give a site obs=table.values. To model changed cells, such as their "
        "logs, change the table before fitting."
    )

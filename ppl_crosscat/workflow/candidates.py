"""Several hypotheses lined up on one table, checked before any of them is run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, suggestion
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.generalization.learners.learner import is_learner
from ppl_crosscat.generalization.learners.reading import settable
from ppl_crosscat.generalization.setup import POOLING
from ppl_crosscat.language.arguments import parameters_of
from ppl_crosscat.language.conditioning import Explained, data_sites, site_names
from ppl_crosscat.language.execution import Program
from ppl_crosscat.language.model import Model
from ppl_crosscat.models.lookup import ModelLike, find_program, model_name
from ppl_crosscat.workflow.hypotheses import Hypothesis, explained_by

Models = Sequence[ModelLike] | Mapping[str, ModelLike]


class Candidate(NamedTuple):
    program: Program
    arguments: dict[str, Any]


def line_up(
    data: Table | Trials, models: Models, arguments: Mapping[str, Any] | None
) -> dict[str, Hypothesis]:
    """Name each model, give it those of the arguments that it takes, and read it."""
    candidates = share_arguments({n: find_program(m) for n, m in named(models).items()}, arguments)
    return {name: read_candidate(name, data, each) for name, each in candidates.items()}


def read_candidate(name: str, data: Table | Trials, candidate: Candidate) -> Hypothesis:
    with _naming(name):
        return Hypothesis.of(data, *candidate)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error


def named(models: Any, name_of: Callable[[Any], str | None] = lambda _: None) -> dict[str, Any]:
    if not isinstance(models, Sequence | Mapping) or isinstance(models, str) or not models:
        raise InputError("Give the models as a list, or as a dict from names to models.")
    if isinstance(models, Mapping):
        return dict(models)
    names = [name_of(m) or model_name(m) for m in models]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two models are both named {repeated[0]!r}; each needs its own name.")
    return dict(zip(names, models, strict=True))


def share_arguments(
    programs: Mapping[str, Program], arguments: Mapping[str, Any] | None
) -> dict[str, Candidate]:
    candidates, given = {}, arguments or {}
    for name, program in programs.items():
        own, takes_any = argument_names(program), parameters_of(program)[1]
        candidates[name] = Candidate(
            program, {k: v for k, v in given.items() if takes_any or k in own}
        )
    for key in given:
        if not any(key in candidate.arguments for candidate in candidates.values()):
            known = {name for program in programs.values() for name in argument_names(program)}
            raise InputError(f"None of the models has an argument {key!r}.{suggestion(key, known)}")
    return candidates


def argument_names(program: Program) -> list[str]:
    return [*settable(program), POOLING] if is_learner(program) else list(parameters_of(program)[0])


def share_given(
    models: Mapping[str, Hypothesis], given: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Give each model those of the sites that it has. What is left must be the same for all."""
    read, given = {name: each.read for name, each in models.items()}, site_names(given)
    known = {
        name: data_sites(x) if isinstance(x, Model | GeneralModel) else ()
        for name, x in read.items()
    }
    observed = {site for sites in known.values() for site in sites}
    for site in given:
        if site not in observed:
            raise InputError(f"None of the models observes {site!r}.{suggestion(site, observed)}")
    own = {name: tuple(site for site in given if site in known[name]) for name in models}
    data = {}
    for name in models:
        with _naming(name):
            data[name] = explained_by(read[name], own[name])
    require_same_data(data)
    return own


def require_same_data(data: Mapping[str, Explained]) -> None:
    """A model that has more to explain would lose for that alone."""
    first, ours = next(iter(data.items()))
    for name, theirs in data.items():
        for mine, other in ((ours.features, theirs.features), (ours.sites, theirs.sites)):
            for odd in sorted(set(mine) ^ set(other)):
                one, another = (first, name) if odd in mine else (name, first)
                raise InputError(
                    f"The evidence for {one} counts the data at {odd!r} and that for {another} "
                    "does not, so they cannot be compared. Observe the same data under the same "
                    "name in both, or condition on it with given= or --given."
                )
        for site, observed in ours.sites.items():
            pair = (x.values.ravel() for x in (observed, theirs.sites[site]))
            if not _equal(*(values[~np.isnan(values)] for values in pair)):
                raise InputError(
                    f"{first} and {name} observe different values at {site!r}, so their evidence "
                    "cannot be compared."
                )
    require_same_units({name: each.features for name, each in data.items()})
    require_same_units(
        {name: {site: x.discrete for site, x in each.sites.items()} for name, each in data.items()}
    )


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    """To within single precision."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=0)


def require_same_units(discrete: Mapping[str, Mapping[str, bool]]) -> None:
    """A density can be made to beat any probability by a change of units."""
    seen: dict[str, tuple[str, bool]] = {}
    for name, own in discrete.items():
        for what, mine in own.items():
            other, theirs = seen.setdefault(what, (name, mine))
            if theirs != mine:
                first, second = (other, name) if theirs else (name, other)
                raise InputError(
                    f"{first} gives {what!r} a probability and {second} gives it a density, "
                    "so they cannot be compared. Use discrete families in both, or continuous."
                )


def distinct_runs(
    programs: Mapping[str, Program], grid: Mapping[str, Sequence], fixed: Mapping[str, Any]
) -> tuple[dict[tuple, Candidate], list[tuple[dict[str, Any], dict[str, tuple]]]]:
    """The runs that a grid of arguments needs, and at each of its points each model's run.

    A model that ignores an argument is not run again for each of its values. A run's key starts
    with its model's name.
    """
    runs, points = {}, []
    for places in np.ndindex(*map(len, grid.values())):
        place = dict(zip(grid, places, strict=True))
        point, keys = {name: grid[name][place[name]] for name in grid}, {}
        for model, candidate in share_arguments(programs, {**fixed, **point}).items():
            keys[model] = (model, *(place[name] for name in grid if name in candidate.arguments))
            runs[keys[model]] = candidate
        points.append((point, keys))
    return runs, points

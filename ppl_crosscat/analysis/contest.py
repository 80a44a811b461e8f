"""Several hypotheses lined up on one table, checked before any of them is run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ppl_crosscat.analysis.generalization.setup import POOLING, Setup
from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, suggestion
from ppl_crosscat.language.arguments import parameters_of
from ppl_crosscat.language.execution import Program
from ppl_crosscat.language.generalization.learner import Learner, is_learner
from ppl_crosscat.language.generalization.reading import settable
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import ModelLike, find_program, model_name

Models = Sequence[ModelLike] | Mapping[str, ModelLike]


class Entrant(NamedTuple):
    program: Program
    arguments: dict[str, Any]


def read_data(source: "TableLike | Trials") -> Table | Trials:
    return source if isinstance(source, Trials) else read_table(source)


def line_up(
    table: Table | Trials, models: Models, arguments: Mapping[str, Any] | None
) -> dict[str, Entrant]:
    """Name each model, and give it those of the arguments that it takes."""
    entrants = share_arguments({n: find_program(m) for n, m in named(models).items()}, arguments)
    read: dict[str, Model | Learner] = {}
    for name, (program, own) in entrants.items():
        try:
            if isinstance(table, Trials):
                read[name] = Setup.of(table, program, own).learner
            else:
                read[name] = read_program(program, table, own)
        except InputError as error:
            raise type(error)(f"{name}: {error}") from error
    require_same_units(read)
    return entrants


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
) -> dict[str, Entrant]:
    entrants, given = {}, arguments or {}
    for name, program in programs.items():
        own, takes_any = argument_names(program), parameters_of(program)[1]
        entrants[name] = Entrant(program, {k: v for k, v in given.items() if takes_any or k in own})
    for key in given:
        if not any(key in entrant.arguments for entrant in entrants.values()):
            known = {name for program in programs.values() for name in argument_names(program)}
            raise InputError(f"None of the models has an argument {key!r}.{suggestion(key, known)}")
    return entrants


def argument_names(program: Program) -> list[str]:
    return [*settable(program), POOLING] if is_learner(program) else list(parameters_of(program)[0])


def require_same_units(models: Mapping[str, Model | Learner]) -> None:
    """A density can be made to beat any probability by a change of units."""
    seen: dict[str, tuple[str, bool]] = {}
    for name, model in models.items():
        for feature, discrete in _units(model).items():
            other, theirs = seen.setdefault(feature, (name, discrete))
            if theirs != discrete:
                first, second = (other, name) if theirs else (name, other)
                raise InputError(
                    f"{first} gives {feature!r} a probability and {second} gives it a density, "
                    "so they cannot be compared. Use discrete families in both, or continuous."
                )


def _units(model: Model | Learner) -> dict[str, bool]:
    if isinstance(model, Learner):
        return {"response": model.discrete}
    features = model.table.features
    return {features[column]: block.discrete for block in model.blocks for column in block.columns}

"""Find a program from a built-in name, FILE.py or FILE.py:function."""

import inspect
import os
import runpy
from pathlib import Path

from ppl_crosscat.errors import InputError, ProgramError, suggestion
from ppl_crosscat.language.execution import Program, program_name
from ppl_crosscat.language.procedures import is_procedure
from ppl_crosscat.models.complete_attention import complete_attention
from ppl_crosscat.models.crosscat import crosscat
from ppl_crosscat.models.features_first import features_first
from ppl_crosscat.models.full_crosscat import full_crosscat
from ppl_crosscat.models.gcm import gcm
from ppl_crosscat.models.hierarchical import hierarchical
from ppl_crosscat.models.independent import independent
from ppl_crosscat.models.recategorization import recategorization
from ppl_crosscat.models.relaxed_importance import relaxed_importance
from ppl_crosscat.models.sampling_assumptions import (
    conservative,
    mixed_sampling,
    strong_sampling,
    weak_sampling,
)
from ppl_crosscat.models.single_system import single_system
from ppl_crosscat.models.subset_attention import subset_attention
from ppl_crosscat.models.subset_search import subset_search

ModelLike = Program | str | os.PathLike[str]

_PROGRAMS: tuple[Program, ...] = (
    crosscat,
    single_system,
    independent,
    hierarchical,
    full_crosscat,
    complete_attention,
)
_PROCEDURES: tuple[Program, ...] = (
    subset_attention,
    subset_search,
    recategorization,
    features_first,
    relaxed_importance,
)
_LEARNERS: tuple[Program, ...] = (mixed_sampling, weak_sampling, strong_sampling, conservative, gcm)
BUILT_IN_MODELS = {model.__name__: model for model in (*_PROGRAMS, *_PROCEDURES, *_LEARNERS)}
_MODULE = "ppl_crosscat_hypothesis"


def model_name(model: ModelLike) -> str:
    """As it was given."""
    return program_name(model) if callable(model) else str(model)


def recorded_model(name: str, built_in: bool) -> Program:
    """The built-in model that a saved fit names. No name in a file is ever run as one."""
    # A file of the user's may only have passed a built-in one on.
    found = BUILT_IN_MODELS.get(str(name).rpartition(":")[2]) if built_in else None
    if found is None:
        raise InputError(f"Pass the program {name!r} again, as with_code(model) or --model.")
    return found


def find_program(model: ModelLike) -> Program:
    """Like `find_model`, for work that needs a generative model of the table."""
    found = find_model(model)
    if found is subset_attention:
        return complete_attention
    if is_procedure(found):
        raise ProgramError(
            f"{program_name(found)} is a procedure and not a model of the table, so it has no "
            "marginal likelihood and generates no cells. Set it against people's sorts instead, "
            "with the command `people` or with against_people()."
        )
    return found


def find_model(model: ModelLike) -> Program:
    """Return the program or procedure that `model` names. A file is run as Python code."""
    if callable(model):
        return model
    text = str(model)
    if text in BUILT_IN_MODELS:
        return BUILT_IN_MODELS[text]
    file, _, function = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if not file.endswith(".py"):
        raise ProgramError(
            f"There is no model named {text!r}.{suggestion(text, BUILT_IN_MODELS)} "
            f"Give one of {', '.join(BUILT_IN_MODELS)}, or FILE.py, or FILE.py:function."
        )
    return _from_file(Path(file).expanduser(), function)


def _from_file(path: Path, function: str) -> Program:
    if not path.is_file():
        raise ProgramError(f"There is no model file {str(path)!r}.")
    try:
        names = runpy.run_path(str(path), run_name=_MODULE)
    except Exception as error:
        raise ProgramError.raised_in(path.name, error) from error
    defined = [
        name
        for name, value in names.items()
        if inspect.isfunction(value) and value.__module__ == _MODULE and not name.startswith("_")
    ]
    if not function and (path.stem in defined or len(defined) == 1):
        function = path.stem if path.stem in defined else defined[0]
    if not callable(names.get(function)):
        problem = f"has no function {function!r}" if function else "has no single program"
        raise ProgramError(
            f"{path} {problem}. Name one as {path}:function; "
            f"it defines {', '.join(defined) or 'none'}."
        )
    return names[function]

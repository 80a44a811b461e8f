"""A program's arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

from ppl_crosscat.errors import ProgramError, suggestion
from ppl_crosscat.language.execution import Program, program_name


def parameters_of(program: Program) -> tuple[dict[str, Any], bool]:
    """The arguments after the table with their defaults, and whether any others are taken."""
    parameters = list(inspect.signature(program).parameters.values())[1:]
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return {p.name: p.default for p in named}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def bind_arguments(program: Program, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check a program's arguments by name, and fill in its defaults."""
    name, (defaults, takes_any) = program_name(program), parameters_of(program)
    unknown = [key for key in arguments if key not in defaults]
    if unknown and not takes_any:
        raise ProgramError(
            f"{name} has no argument {unknown[0]!r}.{suggestion(unknown[0], defaults)} "
            f"It takes: {', '.join(defaults) or 'nothing but the table'}."
        )
    try:
        inspect.signature(program).bind("table", **arguments)
    except TypeError as error:
        raise ProgramError(f"Cannot call {name}(table, ...): {error}.") from None
    return {**defaults, **arguments}

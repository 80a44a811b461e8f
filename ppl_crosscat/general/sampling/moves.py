"""The general sampler's moves. Each is a function `(key, target, values) -> (values, MoveInfo)`."""

from collections.abc import Callable, Sequence

from ppl_crosscat.errors import InputError
from ppl_crosscat.general.sampling.assignments import (
    exchange_labels,
    gibbs_assignments,
    swap_assignments,
)
from ppl_crosscat.general.sampling.refitting import change_and_refit, reassign_with_parameters
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.tables.posterior.moves import named_moves

GENERAL_MOVES = (
    gibbs_assignments,
    reassign_with_parameters,
    change_and_refit,
    exchange_labels,
    swap_assignments,
)
_BY_NAME = {move.__name__: move for move in GENERAL_MOVES}


def is_general_move(move: Callable | str) -> bool:
    return move in _BY_NAME if isinstance(move, str) else move in GENERAL_MOVES


def general_moves(moves: Sequence[Callable | str] | None) -> tuple[Callable, ...]:
    found = GENERAL_MOVES if moves is None else named_moves(moves, _BY_NAME)
    for move in found:
        if is_built_in(getattr(move, "func", move)) and move not in GENERAL_MOVES:
            raise InputError(
                f"The general sampler runs this program, and {program_name(move)} is not one of "
                "its moves. Start from GENERAL_MOVES."
            )
    return found

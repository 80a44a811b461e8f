"""Moves of the sampler, one module per algorithm."""

from collections.abc import Sequence

from ppl_crosscat.errors import InputError, suggestion
from ppl_crosscat.inference.moves.base import Move
from ppl_crosscat.inference.moves.category_splits import split_merge_categories
from ppl_crosscat.inference.moves.features import gibbs_features, metropolis_features
from ppl_crosscat.inference.moves.jump import jump_systems
from ppl_crosscat.inference.moves.objects import gibbs_objects
from ppl_crosscat.inference.moves.system_splits import split_merge_systems

DEFAULT_MOVES: tuple[Move, ...] = (
    gibbs_objects,
    split_merge_categories,
    gibbs_features,
    split_merge_systems,
    jump_systems,
)
BUILT_IN_MOVES: dict[str, Move] = {
    move.__name__: move for move in (*DEFAULT_MOVES, metropolis_features)
}


def find_moves(moves: Sequence[Move | str] | None) -> tuple[Move, ...]:
    """The moves of one sweep, given as functions or built-in names."""
    if moves is None:
        return DEFAULT_MOVES
    if isinstance(moves, str) or callable(moves) or not moves:
        raise InputError("moves must be a list of at least one move.")
    for move in moves:
        if not callable(move) and move not in BUILT_IN_MOVES:
            raise InputError(
                f"There is no move named {move!r}.{suggestion(move, BUILT_IN_MOVES)} "
                f"Built in: {', '.join(BUILT_IN_MOVES)}."
            )
    return tuple(move if callable(move) else BUILT_IN_MOVES[move] for move in moves)

"""The built-in moves, and finding those of a sweep by name."""

from collections.abc import Callable, Sequence

from ppl_crosscat.errors import InputError, suggestion
from ppl_crosscat.language.model import Model
from ppl_crosscat.tables.blocked.chain import BLOCKED_MOVES
from ppl_crosscat.tables.collapsed.moves.category_splits import split_merge_categories
from ppl_crosscat.tables.collapsed.moves.features import gibbs_features, metropolis_features
from ppl_crosscat.tables.collapsed.moves.jump import jump_systems
from ppl_crosscat.tables.collapsed.moves.objects import gibbs_objects
from ppl_crosscat.tables.collapsed.moves.swaps import swap_pairs
from ppl_crosscat.tables.collapsed.moves.system_splits import split_merge_systems
from ppl_crosscat.tables.overlap.moves import OVERLAP_MOVES
from ppl_crosscat.tables.posterior.moves import Move

DEFAULT_MOVES: tuple[Move, ...] = (
    gibbs_objects,
    split_merge_categories,
    gibbs_features,
    split_merge_systems,
    jump_systems,
)
BUILT_IN_MOVES: dict[str, Move] = {
    move.__name__: move for move in (*DEFAULT_MOVES, metropolis_features, swap_pairs)
}

_BLOCKED = {move.__name__: move for move in BLOCKED_MOVES}


def is_blocked(moves: Sequence[Callable | str]) -> bool:
    """Whether any is a move of the sampler for large tables."""
    return any(move in (*_BLOCKED, *BLOCKED_MOVES) for move in moves)


def blocked_moves(moves: Sequence[Callable | str]) -> tuple[Callable, ...]:
    if others := [move for move in moves if not is_blocked([move])]:
        raise InputError(
            f"{getattr(others[0], '__name__', others[0])} cannot share a sweep with the moves for "
            f"large tables, which are {', '.join(_BLOCKED)}."
        )
    return tuple(move if callable(move) else _BLOCKED[move] for move in moves)


def find_moves(moves: Sequence[Move | str] | None, model: Model | None = None) -> tuple[Move, ...]:
    """The moves of one collapsed sweep, given as functions or built-in names."""
    if model is not None and model.overlaps:
        if moves is not None and list(moves) not in (
            [*OVERLAP_MOVES],
            [move.__name__ for move in OVERLAP_MOVES],
        ):
            raise InputError("moves does not apply to a program with overlap(), which has its own.")
        return OVERLAP_MOVES
    constrained = model is not None and model.constrained
    if moves is None:
        # Jumps would carry blocked chains around their libraries, and make them look mixed.
        return (*DEFAULT_MOVES[:-1], swap_pairs) if constrained else DEFAULT_MOVES
    if isinstance(moves, str) or callable(moves) or not moves:
        raise InputError("moves must be a list of at least one move.")
    if is_blocked(moves):
        raise InputError("The moves for large tables can only be given to fit().")
    for move in moves:
        if not callable(move) and move not in BUILT_IN_MOVES:
            raise InputError(
                f"There is no move named {move!r}.{suggestion(move, BUILT_IN_MOVES)} "
                f"Built in: {', '.join(BUILT_IN_MOVES)}."
            )
    chosen = tuple(move if callable(move) else BUILT_IN_MOVES[move] for move in moves)
    if constrained and jump_systems in chosen:
        raise InputError("jump_systems cannot be used with sites that rule solutions out.")
    return chosen

"""The built-in moves, and finding those of a sweep by name."""

from collections.abc import Sequence

from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.collapsed.moves.category_splits import split_merge_categories
from ppl_crosscat.tables.collapsed.moves.features import gibbs_features, metropolis_features
from ppl_crosscat.tables.collapsed.moves.jump import jump_systems
from ppl_crosscat.tables.collapsed.moves.objects import gibbs_objects
from ppl_crosscat.tables.collapsed.moves.swaps import swap_pairs
from ppl_crosscat.tables.collapsed.moves.system_splits import split_merge_systems
from ppl_crosscat.tables.collapsed.moves.system_values import metropolis_system_values
from ppl_crosscat.tables.posterior.moves import Move, named_moves

DEFAULT_MOVES: tuple[Move, ...] = (
    gibbs_objects,
    split_merge_categories,
    gibbs_features,
    split_merge_systems,
    jump_systems,
)
BUILT_IN_MOVES: dict[str, Move] = {
    move.__name__: move
    for move in (*DEFAULT_MOVES, metropolis_features, swap_pairs, metropolis_system_values)
}


def all_built_in(moves: Sequence[Move]) -> bool:
    return all(getattr(move, "func", move) in BUILT_IN_MOVES.values() for move in moves)


def find_moves(moves: Sequence[Move | str] | None, constrained: bool = False) -> tuple[Move, ...]:
    """The moves of one sweep. `constrained` says that the program rules some solutions out."""
    if moves is None:
        # Jumps would carry trapped chains around their libraries, and make them look mixed.
        return (*DEFAULT_MOVES[:-1], swap_pairs) if constrained else DEFAULT_MOVES
    chosen = named_moves(moves, BUILT_IN_MOVES)
    if constrained and jump_systems in chosen:
        raise InputError("jump_systems cannot be used with sites that rule solutions out.")
    return chosen


def with_system_values(moves: tuple[Move, ...], site: str) -> tuple[Move, ...]:
    """The moves of a program in which `site` has a value for each system."""
    if not all_built_in(moves):
        raise InputError(
            f"Site {site!r} has a value for each system, which a move of your own would leave "
            "behind. Write it for the general sampler, and pass moves=[*cc.GENERAL_MOVES, mine]."
        )
    return moves if metropolis_system_values in moves else (*moves, metropolis_system_values)

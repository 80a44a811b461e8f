"""Which of the engine's paths a model takes, and whether a finished run stayed within them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.runner.chains import Chains, score_draws
from ppl_crosscat.tables.blocked.chain import BLOCKED_MOVES
from ppl_crosscat.tables.blocked.reach import is_large, obstacle
from ppl_crosscat.tables.checking.parts import without_posterior
from ppl_crosscat.tables.collapsed.moves.catalogue import blocked_moves, find_moves, is_blocked
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.scoring.plan import plans_of

_QUADRATURE_ERROR = 0.05  # nats, in a draw's log joint
_RESCORED = 100
_COLLAPSED_OBJECTS, _COLLAPSED_CELLS = 10_000, 1_000_000


def choose_moves(moves: Sequence[Callable | str] | None, model: Model) -> tuple[Callable, ...]:
    """Those given; or else the blocked ones, if the table is large and the program allows them."""
    asked = isinstance(moves, list | tuple) and is_blocked(moves)
    if asked or (moves is None and is_large(model.table)):
        if not (reason := obstacle(model) or without_posterior(model)):
            return blocked_moves(moves or BLOCKED_MOVES)
        if asked:
            raise ProgramError(f"The moves for large tables cannot run this program: {reason}.")
        require_collapsible(model.table, f"This program, as {reason},")
    require_collapsible(model.table, "A sweep of these moves")
    return find_moves(moves, model)


def require_collapsible(table: Table, what: str) -> None:
    if table.shape[0] > _COLLAPSED_OBJECTS or table.values.size > _COLLAPSED_CELLS:
        raise InputError(
            f"{what} is limited to {_COLLAPSED_OBJECTS:,} objects "
            f"and {_COLLAPSED_CELLS:,} cells. The table is {table.shape[0]:,} by "
            f"{table.shape[1]:,}; use a random part of its objects."
        )


def describe_path(model: Model, blocked: bool = False) -> tuple[str, ...]:
    """How each site is dealt with, in words."""
    steps = [f"{model.categories.site}: blocked Gibbs"] * blocked
    for block, plan in zip(model.blocks, plans_of(model), strict=True):
        nodes = " x ".join(map(str, plan.nodes))
        how = f"quadrature on {nodes} nodes" if nodes else "conjugate"
        steps.append(f"{block.site}: {'conjugate given sampled gates' if model.overlaps else how}")
    if (own := model.own) is not None:
        continuous = [name for name in own.shapes if name not in own.discrete]
        for names, how in (
            (continuous, "NUTS"),
            (own.discrete, "Metropolis"),
            (own.weighing, "weighed in every move"),
        ):
            steps += [f"{', '.join(names)}: {how}"] * bool(names)
    return tuple(steps)


def check_draws(model: Model, draws: Draws) -> None:
    """Refuse draws that the program rules out, or that its own sites could not see whole."""
    if not np.isfinite(draws.log_joint).all() or _is_ruled_out(model, draws.flat()):
        own = "" if model.own is None else ", ".join(map(repr, model.own.observed))
        raise InputError(
            "A chain found no solution that the program allows. Check the cell families and "
            f"{f'the sites {own}' if own else 'the table'} for terms that are NaN or -inf."
        )
    used = (draws.n_systems.max(), draws.n_categories.max()) if model.weighed else (0, 0)
    for level, count in zip((model.systems, model.categories), used, strict=True):
        if count > level.n_sticks:
            raise ProgramError(
                f"Site {level.site!r} needs more than its {level.n_sticks} sticks for the sites "
                "that depend on it. Raise them with sticks=."
            )


def _is_ruled_out(model: Model, draws: Draws) -> bool:
    """A large table's cells alone can score lower than a site that rules a solution out."""
    lowest = draws[draws.log_joint.argmin()]
    if model.own is None or not model.weighed or lowest.log_joint > RULED_OUT / 2:
        return False
    with computing():
        labels = lowest.systems, np.maximum(lowest.categories, 0)
        terms = model.own.evaluate(lowest.hidden["free"], labels).terms
        return not all(terms[site] > RULED_OUT for site in model.own.weighing)


def needs_finer_nodes(chains: Chains, draws: Draws) -> bool:
    """Nodes are chosen before the values are learned, so they are tried again on the draws."""
    model = chains.model
    if not (model.learns and any(plan.nodes for plan in plans_of(model))):
        return False
    flat = draws.flat()
    some = flat[np.linspace(0, len(flat.log_joint) - 1, _RESCORED).astype(int)]
    finer = score_draws(replace(model, refinement=model.refinement + 1), some, None, chains.blocked)
    return bool(np.abs(finer - some.log_joint).mean() > _QUADRATURE_ERROR)

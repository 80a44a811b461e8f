"""Which of the engine's paths a model takes, and whether a finished run stayed within them."""

from dataclasses import replace

import numpy as np

from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.inference.blueprint import blueprint_of
from ppl_crosscat.inference.chains import Chains, score_draws
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import RULED_OUT

_QUADRATURE_ERROR = 0.05  # nats, in a draw's log joint
_RESCORED = 100


def describe_path(model: Model) -> tuple[str, ...]:
    """How each site is dealt with, in words."""
    steps = []
    for block, plan in zip(model.blocks, blueprint_of(model).plans, strict=True):
        nodes = " x ".join(map(str, plan.nodes))
        how = f"quadrature on {nodes} nodes" if nodes else "conjugate"
        steps.append(f"{block.site}: {'conjugate given sampled gates' if model.overlaps else how}")
    if (own := model.own) is not None:
        continuous = [name for name in own.shapes if name not in own.discrete]
        for names, how in (
            (continuous, "NUTS"),
            (own.discrete, "Metropolis"),
            (own.tilting, "weighed in every move"),
        ):
            steps += [f"{', '.join(names)}: {how}"] * bool(names)
    return tuple(steps)


def check_draws(model: Model, draws: Draws) -> None:
    """Refuse draws that the program rules out, or that its own sites could not see whole."""
    if not (np.isfinite(draws.log_joint).all() and (draws.log_joint > RULED_OUT / 2).all()):
        own = "" if model.own is None else ", ".join(map(repr, model.own.observed))
        raise InputError(
            "A chain found no solution that the program allows. Check the cell families and "
            f"{f'the sites {own}' if own else 'the table'} for terms that are NaN or -inf."
        )
    used = draws.n_systems.max(), draws.n_categories.max()
    for level, count in zip((model.systems, model.categories), used, strict=True):
        if model.tilted and count > level.n_sticks:
            raise ProgramError(
                f"Site {level.site!r} needs more than its {level.n_sticks} sticks for the sites "
                "that depend on it. Raise them with sticks=."
            )


def needs_finer_nodes(chains: Chains, draws: Draws) -> bool:
    """Nodes are chosen before the values are learned, so they are tried again on the draws."""
    model, first = chains.model, chains.members[0]
    if not (model.learns and any(plan.nodes for plan in first.blueprint.plans)):
        return False
    flat = draws.flat()
    some = flat[np.linspace(0, len(flat.log_joint) - 1, _RESCORED).astype(int)]
    finer = score_draws(replace(model, refinement=model.refinement + 1), some)
    return bool(np.abs(finer - some.log_joint).mean() > _QUADRATURE_ERROR)

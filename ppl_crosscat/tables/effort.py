"""How long a fit runs by default, and whether it will fit in memory."""

from typing import NamedTuple

import numpy as np

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.memory import available_memory
from ppl_crosscat.tables.posterior.scoring.plan import plans_of
from ppl_crosscat.tables.posterior.work import sweep_work

DRAWS = 1000
_LIKELY_SYSTEMS = 4
_MAX_POINTWISE = 200_000_000


class Effort(NamedTuple):
    """Counted in sweeps and not in seconds, so that a seed gives one result on any machine."""

    warmup: int
    thin: int
    budget: int


def default_effort(model: Model, blocked: bool) -> Effort:
    work = sweep_work(model, blocked)
    if blocked:
        warmup = np.clip(round(2e7 / work, -1), 30, 200) + 150 * model.learns
        return Effort(int(warmup), 1, int(np.clip(round(3e8 / work, -2), 150, 20_000)))
    warmup = int(np.clip(round(5e7 / work, -2), 500, 5000))
    return Effort(warmup, 1 + (warmup > 2000), int(np.clip(round(8e8 / work, -3), 7000, 125_000)))


def default_draws(model: Model) -> int:
    """A draw holds a label for each object in each system."""
    return int(np.clip(round(6e7 / len(model.table.objects), -1), 60, DRAWS))


def check_storage(
    model: Model, chains: int, draws: int, blocked: bool, n_systems: int = _LIKELY_SYSTEMS
) -> None:
    """Refuse a run that is not likely to fit. Thinning briefly needs the draws and their half."""
    (n_objects, n_features), learned = model.table.shape, 0 if model.own is None else model.own.size
    n_systems = min(n_systems, n_features, model.parts.systems.max_groups or n_features)
    gates = 4 * model.overlaps * n_objects * n_features
    draw = n_systems * n_objects + n_features + 100 + 16 * learned + gates
    columns = sum(plan.depth * len(plan.columns) for plan in plans_of(model))
    whole = all(block.discrete for block in model.blocks)
    cell = (3 if whole else 20) if blocked else 8 * (2 + chains)
    stored = 1.5 * chains * draws * draw
    require_memory(
        stored + n_objects * (cell * columns + 300 * chains),
        f"This fit, with {chains:,} chains of {draws:,} draws taking {_in_words(stored)},",
        "Ask for fewer draws or chains, and raise thin instead; or fit a part of the table.",
    )


def require_memory(needed: float, what: str, advice: str) -> None:
    if needed > (free := available_memory()):
        raise InputError(
            f"{what} needs about {_in_words(needed)} of memory, and {_in_words(free)} is "
            f"available. {advice}"
        )


def _in_words(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e8 else f"{n_bytes / 1e6:.0f} MB"


def check_pointwise(n_draws: int, n_cells: int) -> None:
    if not 0 < n_draws * n_cells <= _MAX_POINTWISE:
        raise InputError(
            f"A pointwise log likelihood needs between 1 and {_MAX_POINTWISE:,} values, and this "
            f"one has {n_draws:,} draws of {n_cells:,} cells. Use cross_validate instead."
        )

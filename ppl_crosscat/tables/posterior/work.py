"""What a sweep costs, in units that do not depend on the machine."""

import math

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model
from ppl_crosscat.tables.posterior.scoring.plan import plans_of

BLOCK_WORK = 3e6  # about half a second, so that progress and Ctrl-C stay prompt
_BLOCKS_AT_ONCE = 4
_BLOCKED_SWEEPS = 40  # each has a fixed cost in Python, and many categories can make it far dearer
_ACCELERATED_CELLS = 1_500_000  # below this, a GPU's launches cost more than its speed saves


def sweep_work(model: Model, blocked: bool = False) -> float:
    """Roughly proportional to the time of a sweep."""
    n_objects, plans = len(model.table.objects), plans_of(model)
    if blocked:
        columns = sum(plan.depth * len(plan.columns) for plan in plans)
        # Many labels make for many categories, and each draws a chance for every label.
        labels = sum(plan.depth * len(plan.columns) for plan in plans if plan.depth > 3)
        return ((n_objects + 1000) * (columns + 100) / 50 + 200 * labels) * (1 + model.learns / 2)
    nodes = max(1 if plan.radices else math.prod(plan.nodes) for plan in plans)
    n_features = collapsed_width(model.table)
    work = n_objects * (n_features * max(1, nodes / 4) + 50) + 10 * n_features
    return work * (1 + model.learns + 2 * model.weighed + model.attends + 4 * model.overlaps)


def worth_accelerating(model: Model, blocked: bool) -> bool:
    """Only long matrix products gain from a GPU."""
    return blocked and len(model.table.objects) * collapsed_width(model.table) >= _ACCELERATED_CELLS


def collapsed_width(table: Table) -> float:
    """Its features, in binary ones. Each has as many statistics as the one with most."""
    depth = max(len(column.levels) or 3 for column in table.columns.values())
    return len(table.features) * max(1, depth / 2)


def draws_at_once(model: Model, blocked: bool, thin: int) -> int:
    """An even number that takes a few seconds, after which the chains wait for each other."""
    sweeps = _BLOCKS_AT_ONCE * BLOCK_WORK / sweep_work(model, blocked)
    return 2 * math.ceil(min(sweeps, _BLOCKED_SWEEPS if blocked else sweeps) / (2 * thin))

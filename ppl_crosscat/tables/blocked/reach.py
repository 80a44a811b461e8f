"""Which tables are large, and which programs the sampler for them can run."""

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model
from ppl_crosscat.tables.posterior.scoring.plan import plans_of

_LEAST_OBJECTS, _LEAST_WORK = 100, 120_000


def is_large(table: Table) -> bool:
    """Below this, collapsed sweeps are about as quick, and they mix better."""
    n_objects = len(table.objects)
    return n_objects >= _LEAST_OBJECTS and n_objects * (len(table.features) + 50) >= _LEAST_WORK


def obstacle(model: Model) -> str:
    """What in the program ties objects together or changes their statistics; else nothing."""
    if model.departure:
        return model.departure
    if model.by_system is not None:
        return f"site {next(iter(model.by_system.rows))!r} has a value for each system"
    for level, prior in zip((model.systems, model.categories), model.parts[:2], strict=True):
        if prior.has_sampled_limit:
            return f"site {level.site!r} has an unknown number of groups"
        if not prior.join(np.float64(2)) > prior.join(np.float64(1)):
            return f"the weights of site {level.site!r} do not grow with a group's size"
    for block, plan in zip(model.blocks, plans_of(model), strict=True):
        if plan.nodes and not plan.n_values:
            return f"site {block.site!r} needs quadrature for every cell"
        if plan.moving:
            return f"the statistics of site {block.site!r} depend on learned values"
    return ""

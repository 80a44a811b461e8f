"""Decide, from the table at hand, how each cell family is to be scored."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.ops.provenance import eval_provenance

from ppl_crosscat.devices import computing
from ppl_crosscat.language.families.base import CellFamily, is_shared
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.families.categorical import DirichletCategorical
from ppl_crosscat.language.families.ordinal import Ordinal
from ppl_crosscat.language.model import Model, per_model
from ppl_crosscat.language.statements import at_site
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.scoring.quadrature import Quadrature, choose_nodes
from ppl_crosscat.tables.posterior.scoring.tabulation import Tabulated, radices_for

COUNTED = BetaBernoulli.scorer, DirichletCategorical.scorer
_MAX_TABLE = 2**21
_MAX_TERMS = 30_000_000  # entries of a table times the nodes behind each


class Plan(NamedTuple):
    """How one call of `observe` is scored."""

    columns: tuple[int, ...]
    nodes: tuple[int, ...] = ()  # of quadrature; none for a conjugate family
    n_values: int = 0
    depth: int = 0  # the number of statistics
    moving: bool = False  # whether the statistics or the constants depend on learned values
    radices: tuple[int, ...] = ()  # of a look-up table, if one is used

    def conjugate(self, family: CellFamily) -> CellFamily:
        return Quadrature(family, self.nodes, self.n_values) if self.nodes else family

    def cost(self, family: CellFamily, n_objects: int) -> float:
        """Of a cell in a sweep, where one that is simply counted costs 1."""
        if type(family).scorer in COUNTED and not self.nodes:
            return 1
        if isinstance(family, Ordinal) and family.one_scale and not self.nodes:
            return 4 * self.depth
        each = (
            2 if self.radices else 2 * math.prod(self.nodes) if self.nodes else 1.7 * self.depth**2
        )
        # Each category in use is scored, and more objects have more of them.
        return each * max(1, math.log2(n_objects) / 5)

    def prepare(self, family: CellFamily) -> Any:
        family = self.conjugate(family)
        return Tabulated(family, self.radices) if self.radices else family


@per_model
def plans_of(model: Model, any_table: bool = False) -> tuple[Plan, ...]:
    with computing():
        return tuple(_plan_block(model, i, any_table) for i in range(len(model.blocks)))


def _plan_block(model: Model, index: int, any_table: bool) -> Plan:
    """With `any_table`, the plan must also hold for other cells than the model's own."""
    block, family = model.blocks[index], model.parts.families[index]
    values, plan = model.table.values[:, block.columns], Plan(block.columns)
    if not family.is_conjugate:
        with at_site(block.site):
            rule = choose_nodes(family, values, model.refinement, count=not any_table)
        plan = plan._replace(nodes=rule.nodes, n_values=rule.n_values)
    scored = plan.conjugate(family)
    plan = plan._replace(
        depth=jax.eval_shape(lambda f, x: f.statistics(x), scored, values).shape[0]
    )
    if model.own is not None:
        evaluate, sites = model.own.evaluate, model.by_system

        def statistics(free: Array, system: Any) -> Any:
            own = plan.conjugate(evaluate(free, None, system).parts.families[index])
            return own.statistics(jnp.asarray(values)), own.log_constant(jnp.asarray(values))

        given = {"free": np.zeros(model.own.size), "system": sites and sites.usual}
        plan = plan._replace(moving=any(jax.tree.leaves(eval_provenance(statistics, **given))))
        if sites is not None and sites.parameters:
            return plan  # a table would be made again for each system
    has_scorer = family.is_conjugate and type(family).scorer is not CellFamily.scorer
    tall = len(values) ** min(plan.depth, 2) > _MAX_TABLE
    if any_table or tall or has_scorer or plan.moving or (plan.nodes and not plan.n_values):
        return plan
    if not is_shared(scored, plan.depth):
        return plan
    # With learned values a table is rebuilt for every sweep, so it must be no more work than one.
    most = min(8 * values.size if model.learns else _MAX_TABLE, _MAX_TABLE)
    most = min(most, _MAX_TERMS // math.prod(plan.nodes))
    seen = np.asarray(Compiler()(_statistics, scored, values))[:, ~np.isnan(values)]
    return plan._replace(radices=radices_for(seen, len(values), most))


def _statistics(family: CellFamily, values: Array) -> Array:
    return family.statistics(values)


def usual_values(values: np.ndarray, columns: tuple[int, ...], width: int) -> np.ndarray:
    """For each feature, a value that its family allows."""
    highest = np.nan_to_num(np.fmax.reduce(values, axis=0)[list(columns)], nan=1.0)
    return np.pad(highest, (0, width - len(columns)), "edge")

"""CrossCat (Shafto et al. 2011, Equation 8)."""

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.families.by_type import ByType
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.priors import DirichletProcess


def crosscat(
    table: Table,
    alpha: float = 0.5,
    delta: float = 0.25,
    alpha_systems: float | None = None,
    alpha_categories: float | None = None,
) -> None:
    """Features fall into systems, and each system has its own categories of objects.

    `alpha` is the concentration of both partitions, unless one is given its own. Binary cells
    are BetaBernoulli(delta).
    """
    over_features = DirichletProcess(alpha if alpha_systems is None else alpha_systems)
    over_objects = DirichletProcess(alpha if alpha_categories is None else alpha_categories)
    systems = partition("system", table.features, over_features)
    categories = partition("category", table.objects, over_objects, within=systems)
    observe("cells", table, ByType(delta), systems, categories)

"""CrossCat as Mansinghka et al. (2016) have it, with every prior learned."""

import numpyro
import numpyro.distributions as dist

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.families.by_type import ByType
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.priors import DirichletProcess

_STICKS = 40  # for NumPyro's own tools; a fit has no limit


def full_crosscat(table: Table) -> None:
    """Each system has its own concentration, and each feature its own `scale` of cell prior."""
    over_features = DirichletProcess(numpyro.sample("alpha_systems", dist.Gamma(1, 1)))
    systems = partition("system", table.features, over_features, sticks=_STICKS)
    with numpyro.plate("systems", _STICKS):
        over_objects = DirichletProcess(numpyro.sample("alpha_categories", dist.Gamma(1, 1)))
    categories = partition("category", table.objects, over_objects, systems, sticks=_STICKS)
    with numpyro.plate("features", len(table.features)):
        scale = numpyro.sample("scale", dist.LogNormal(0, 1))
    observe("cells", table, ByType(0.25, scale=scale), systems, categories)

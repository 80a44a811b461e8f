"""CrossCat that learns its own concentrations and cell prior."""

import numpyro
import numpyro.distributions as dist

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.families.by_type import ByType
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.priors import DirichletProcess

_STICKS = 40  # for NumPyro's own tools; a fit has no limit


def hierarchical(table: Table) -> None:
    """Rates are Beta with a learned `mean` and `strength`; the paper's are 0.5 and 0.5."""
    over_features = DirichletProcess(numpyro.sample("alpha_systems", dist.Gamma(2, 2)))
    over_objects = DirichletProcess(numpyro.sample("alpha_categories", dist.Gamma(2, 2)))
    mean = numpyro.sample("mean", dist.Beta(2, 2))
    strength = numpyro.sample("strength", dist.Gamma(2, 2))
    systems = partition("system", table.features, over_features, sticks=_STICKS)
    categories = partition("category", table.objects, over_objects, systems, sticks=_STICKS)
    cells = ByType(strength / 2, binary=BetaBernoulli(mean * strength, (1 - mean) * strength))
    observe("cells", table, cells, systems, categories)

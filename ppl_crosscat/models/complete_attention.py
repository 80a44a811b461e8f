"""Subset attention as a model of the whole table (Shafto et al. 2011, General Discussion)."""

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.attention import Attention
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.priors import DirichletProcess


def complete_attention(table: Table, alpha: float = 0.5, delta: float = 0.25) -> None:
    """Categories explain the attended features. For the rest, all objects share one category."""
    systems = partition("system", table.features, Attention(alpha))
    categories = partition("category", table.objects, DirichletProcess(alpha), within=systems)
    observe("cells", table, BetaBernoulli(delta), systems, categories)

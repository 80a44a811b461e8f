"""The single system model (Shafto et al. 2011, Equation 5)."""

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.families.by_type import ByType
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.priors import DirichletProcess, SingleGroup


def single_system(table: Table, alpha: float = 0.5, delta: float = 0.25) -> None:
    """One set of categories explains every feature."""
    systems = partition("system", table.features, SingleGroup())
    categories = partition("category", table.objects, DirichletProcess(alpha), within=systems)
    observe("cells", table, ByType(delta), systems, categories)

"""The baseline with no categories."""

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.families.by_type import ByType
from ppl_crosscat.language.observing import observe
from ppl_crosscat.language.partitioning import partition
from ppl_crosscat.language.priors import SingleGroup


def independent(table: Table, delta: float = 0.25) -> None:
    """Each feature has one rate, the same for every object."""
    systems = partition("system", table.features, SingleGroup())
    categories = partition("category", table.objects, SingleGroup(), within=systems)
    observe("cells", table, ByType(delta), systems, categories)

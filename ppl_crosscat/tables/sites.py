"""The values of a program's own sites, one number at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.sites import Observed
from ppl_crosscat.runner.traces import Traces, labelled

Axes = tuple[str | None, ...]  # the name of each axis that has one


@dataclass(frozen=True, eq=False)
class Sites:
    """What a fit keeps about its program's own sites."""

    axes: dict[str, Axes] = field(default_factory=dict)
    observed: dict[str, Observed] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> "Sites":
        """A plate over the table's features or objects gives its axis their names."""
        if model.own is None:
            return cls()
        axes = {
            site: tuple(plate and axis_name(*plate, model.table) for plate in plates)
            for site, plates in model.own.plates.items()
        }
        return cls(axes, model.own.data)

    def traces(self, site: str, values: np.ndarray, table: Table) -> Traces:
        named: dict[str | None, Sequence] = {"feature": table.features, "object": table.objects}
        return labelled(site, values, [named.get(axis) for axis in self.axes[site]])


def axis_name(plate: str, size: int, table: Table) -> str:
    sizes = dict(zip(("object", "feature"), table.shape, strict=True))
    if sizes.get(singular := plate.lower().removesuffix("s")) == size:
        return singular
    return f"{plate}_plate" if plate in sizes else plate


def free_names(model: Model) -> list[str]:
    """The site behind each free value."""
    return _entry_names({} if model.own is None else model.own.shapes)


def system_value_names(model: Model) -> list[str]:
    """The same for the values that travel with a system."""
    return _entry_names({} if model.by_system is None else model.by_system.rows)


def _entry_names(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    return [f"the site {name!r}" for name, shape in shapes.items() for _ in np.ndindex(shape)]

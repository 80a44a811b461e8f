"""The values of a program's own sites, one number at a time."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.sites import Observed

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
        sizes = dict(zip(("object", "feature"), model.table.shape, strict=True))
        axes = {}
        for site, plates in model.own.plates.items():
            axes[site] = tuple(None if plate is None else _axis(*plate, sizes) for plate in plates)
        return cls(axes, model.own.data)


def _axis(plate: str, size: int, sizes: dict[str, int]) -> str:
    if sizes.get(singular := plate.lower().removesuffix("s")) == size:
        return singular
    return f"{plate}_plate" if plate in sizes else plate


def site_traces(
    site: str, values: np.ndarray, table: Table, sites: Sites
) -> tuple[list[str], np.ndarray]:
    """Names and (chain, draw, number) traces."""
    shape = values.shape[2:]
    named: dict[str | None, Sequence] = {"feature": table.features, "object": table.objects}
    axes = [named.get(axis, range(n)) for axis, n in zip(sites.axes[site], shape, strict=True)]
    places = (", ".join(map(str, place)) for place in itertools.product(*axes))
    names = [f"{site}[{place}]" if shape else site for place in places]
    return names, values.reshape(*values.shape[:2], -1).astype(float)


def summarise(sites: Iterable[tuple[list[str], np.ndarray]]) -> pd.DataFrame:
    """From each site's names and traces."""
    rows: dict[str, np.ndarray] = {}
    for names, traces in sites:
        figures = (
            traces.mean((0, 1)),
            traces.std((0, 1)),
            *np.quantile(traces, [0.05, 0.95], (0, 1)),
        )
        rows |= dict(zip(names, np.transpose(figures), strict=True))
    columns = ["mean", "sd", "5%", "95%"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("site")


def free_names(model: Model) -> list[str]:
    """The site behind each free value."""
    shapes = {} if model.own is None else model.own.shapes
    return [f"the site {name!r}" for name, shape in shapes.items() for _ in np.ndindex(shape)]

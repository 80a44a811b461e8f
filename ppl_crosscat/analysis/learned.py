"""The values of a program's own sites, one number at a time."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model


def site_traces(site: str, values: np.ndarray, table: Table) -> tuple[list[str], np.ndarray]:
    """Names and (chain, draw, number) traces. An axis as long as the features takes their names."""
    shape = values.shape[2:]
    axes = [table.features if n == len(table.features) else range(n) for n in shape]
    places = (
        ", ".join(str(a[i]) for a, i in zip(axes, at, strict=True)) for at in np.ndindex(shape)
    )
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

"""Draws of named values, one number at a time."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

DRAW_AXES = ("chain", "draw")

_TIES = 1e-9  # nats


class Traces(NamedTuple):
    labels: list[str]
    values: Float[np.ndarray, "chain draw label"]


def labelled(name: str, values: np.ndarray, axes: Sequence[Sequence | None] = ()) -> Traces:
    """From (chain, draw, ...) values. `axes` has the names along each further axis, if any."""
    shape = np.shape(values)[2:]
    along = [range(n) if own is None else own for n, own in itertools.zip_longest(shape, axes)]
    places = (", ".join(map(str, place)) for place in itertools.product(*along))
    labels = [f"{name}[{place}]" if shape else name for place in places]
    return Traces(labels, np.reshape(values, (*np.shape(values)[:2], -1)).astype(float))


def summarise_traces(sites: Iterable[Traces]) -> pd.DataFrame:
    rows: dict[str, np.ndarray] = {}
    for labels, values in sites:
        ends = np.quantile(values, [0.05, 0.95], (0, 1))
        figures = values.mean((0, 1)), values.std((0, 1)), *ends
        rows |= dict(zip(labels, np.transpose(figures), strict=True))
    columns = ["mean", "sd", "5%", "95%"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("site")


def variable_names(sites: Iterable[str], taken: Sequence[str]) -> dict[str, str]:
    """A name for each site that netCDF allows and that is not taken."""
    names: dict[str, str] = {}
    for site in sites:
        name = re.sub(r"[^\w.]", ".", site).strip(".")
        while not name or name in (*taken, *names.values()):
            name = f"site_{name}"
        names[site] = name
    return names


def without_ties(scores: np.ndarray) -> np.ndarray:
    """ArviZ's Pareto fit fails on draws that score exactly alike."""
    return scores + np.random.default_rng(0).uniform(-_TIES, _TIES, scores.shape)

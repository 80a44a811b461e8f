"""The simplicity model of Pothos and Chater (2002), as a scorer of sorts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.special import gammaln

from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.posterior.set_partitions import all_subsets
from ppl_crosscat.tables.solution import Sort

_MAX_OBJECTS, _MAX_SEARCHED = 1000, 12


def simplicity(
    table: TableLike,
    sorts: Sequence[Sort | Sequence[Sequence[str]]],
    *,
    best_subset: bool = False,
    ties: str = "error",
) -> pd.DataFrame:
    """The bits that each sort needs to describe the order of all distances. Fewer is simpler.

    Args:
        sorts: Each is a list of categories, which are lists of names; or a `Sort`.
        best_subset: Score each sort on the features that suit it best (Pothos and Close 2008).
        ties: Whether a distance within a category that equals one between is an "error" or "met".
    """
    table = read_table(table)
    if unordered := [name for name, column in table.columns.items() if column.is_unordered]:
        raise InputError(f"Simplicity measures distances, but {unordered[0]!r} has labels.")
    n_objects, n_features = table.shape
    if ties not in ("error", "met"):
        raise InputError(f"ties must be 'error' or 'met', not {ties!r}.")
    if not 3 <= n_objects <= _MAX_OBJECTS or not table.observed.all():
        raise InputError(f"Simplicity needs 3 to {_MAX_OBJECTS:,} objects and no missing cells.")
    if best_subset and n_features > _MAX_SEARCHED:
        raise InputError(f"best_subset tries every subset of at most {_MAX_SEARCHED} features.")
    subsets = all_subsets(n_features)[:0:-1] == 1 if best_subset else np.ones((1, n_features), bool)
    labels = [_labels(sort, table) for sort in sorts]
    first, second = np.triu_indices(n_objects, 1)
    plain = len(first) * (len(first) - 1) / 2
    found = np.zeros((len(subsets), len(labels), 3))
    for row, subset in zip(found, subsets, strict=True):
        distances = pdist(table.values[:, subset])
        distances = (distances / max(distances.max(), 1e-300)).round(12)
        for scores, sort in zip(row, labels, strict=True):
            scores[:] = _savings(distances, sort[first] == sort[second], ties)
    best = found[..., 0].round(9).argmax(0)
    saved, constraints, errors = found[best, np.arange(len(labels))].T
    ways = _log2_stirling(n_objects)[[sort.max() + 1 for sort in labels]]
    bits = plain - saved + np.log2(n_objects + 1) + ways
    return pd.DataFrame(
        {
            "bits": bits,
            "share": bits / plain,
            "constraints": constraints.astype(int),
            "errors": errors.astype(int),
            "features": [tuple(np.array(table.features, object)[subsets[i]]) for i in best],
        }
    )


def _savings(distances: np.ndarray, within: np.ndarray, ties: str) -> tuple[float, int, int]:
    """A sort says that each distance within is below each between; errors must be listed."""
    between = np.sort(distances[~within])
    constraints = int(within.sum()) * len(between)
    errors = int(
        np.searchsorted(between, distances[within], "right" if ties == "error" else "left").sum()
    )
    listing = gammaln(constraints + 2) - gammaln(errors + 1) - gammaln(constraints - errors + 1)
    # Past half, a list of errors would get shorter again, and reward a sort for being wrong.
    cost = (
        listing / np.log(2) if 2 * errors <= constraints else constraints + np.log2(constraints + 1)
    )
    return constraints - cost, constraints, errors


def _log2_stirling(n: int) -> np.ndarray:
    """Entry k: the ways to put n objects into k categories."""
    ways = np.append(0.0, np.full(n, -np.inf))
    for _ in range(n):
        ways = np.append(-np.inf, np.logaddexp2(ways[:-1], np.log2(np.arange(1, n + 1)) + ways[1:]))
    return ways


def _labels(sort: Sort | Sequence[Sequence[str]], table: Table) -> np.ndarray:
    categories = sort.categories if isinstance(sort, Sort) else sort
    if isinstance(categories, str) or any(isinstance(members, str) for members in categories):
        raise InputError("Give a list of sorts, each a list of categories, each a list of names.")
    categories = [members for members in categories if len(members)]
    places = [position(name, table.objects, "object") for each in categories for name in each]
    if (wrong := np.bincount(places, minlength=len(table.objects)) != 1).any():
        name = table.objects[wrong.argmax()]
        raise InputError(f"A sort must have every object once, which is not so for {name!r}.")
    return np.repeat(np.arange(len(categories)), list(map(len, categories)))[np.argsort(places)]

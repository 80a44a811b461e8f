"""Which findings hold in every chain, and which depend on the mode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int

from ppl_crosscat.data.table import position
from ppl_crosscat.display import as_html, listing
from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.diagnostics import MIN_DRAWS
from ppl_crosscat.tables.questions.predictive import check_fit
from ppl_crosscat.tables.result import TableFit

# A finding that barely holds in these chains would often fail in the next, so the bar is high.
SURE = 0.95
_BY_MODE = 0.5  # the least difference between two chains' probabilities
_DRAWS = 100  # of each chain
_RELATED = 20  # groups
_WORK = 1e9  # comparisons of labels

Labels = Int[np.ndarray, "items chain draw"]


@dataclass(frozen=True, eq=False, repr=False)
class StableFindings:
    """What `stable_findings` found, of the features or of the objects in one feature's system."""

    feature: str | None
    # Largest first, and counted from 1. Each member is with the first in every chain.
    groups: tuple[tuple[str, ...], ...]
    # Of the largest groups' first members: the `finding`, the `lowest` and `highest` of the
    # chains' probabilities that they are together, and in how many `chains` it is over a half.
    pairs: pd.DataFrame
    counts: tuple[int, ...]  # each chain's median number of systems, or of categories

    @property
    def risk(self) -> float:
        """How often a finding of every chain fails in one more, by the rule of succession."""
        return 1 / (len(self.counts) + 2)

    @property
    def risk_bound(self) -> float:
        """A finding that fails more often would hold in all these chains under 5% of the time."""
        return 1 - 0.05 ** (1 / len(self.counts))

    def to_frame(self) -> pd.DataFrame:
        rows = [(len(group), listing(group)) for group in self.groups]
        index = pd.RangeIndex(1, len(rows) + 1, name="group")
        return pd.DataFrame(rows, index, ["size", "members"])

    def __repr__(self) -> str:
        return f"{self.to_frame()}\n\n{self.pairs}"

    def _repr_html_(self) -> str:
        return as_html("Together in every chain:", self.to_frame(), "Between them:", self.pairs)


def stable_findings(fit: TableFit, feature: str | None = None) -> StableFindings:
    """The groups of features that share a system in every chain, and which groups never do.

    With a `feature`, the same for the objects and the categories of its system. A finding holds
    in a chain if it holds in 95% of the draws. Every chain counts, whatever its `chain_weights`.
    """
    check_fit(fit, warn=False)
    n_chains, n_draws = fit.run.draws.log_joint.shape
    if fit.exact is not None:
        raise InputError("An exact fit has no chains. Use same_system() and same_category().")
    if n_chains < 2 or n_draws < MIN_DRAWS:
        raise InputError(f"Stable findings take at least 2 chains of {MIN_DRAWS} draws.")
    steps = np.linspace(0, n_draws - 1, min(n_draws, _DRAWS)).astype(int)
    names, labels = fit.table.features, fit.run.draws.systems[:, steps]
    if feature is not None:
        homes, chains = labels[..., position(feature, names, "feature")], np.arange(n_chains)
        names, labels = fit.table.objects, fit.run.draws.categories[chains[:, None], steps, homes]
    return findings_of(np.ascontiguousarray(np.moveaxis(labels, -1, 0)), names, feature)


def findings_of(labels: Labels, names: Sequence[str], feature: str | None) -> StableFindings:
    groups = _groups(labels)
    counts = np.quantile(labels.max(0).astype(int) + 1, 0.5, axis=1, method="lower")
    return StableFindings(
        feature,
        tuple(tuple(names[item] for item in group) for group in groups),
        _pairs(labels[[group[0] for group in groups[:_RELATED]]]),
        tuple(counts.tolist()),
    )


def _groups(labels: Labels) -> list[np.ndarray]:
    """Each item in turn gathers those that are left. A long table's last are left unplaced."""
    # Items with many exact twins go first, as they are the least likely to stray themselves.
    paths = pd.factorize(np.array([own.tobytes() for own in labels], object))[0]
    left, work = np.argsort(-np.bincount(paths)[paths], kind="stable"), 0
    groups: list[np.ndarray] = []
    while len(left) and (work < _WORK or len(groups) < _RELATED):
        joins = (labels[left] == labels[left[0]]).sum(-1).min(-1) >= SURE * labels.shape[-1]
        groups.append(left[joins])
        left, work = left[~joins], work + len(left) * labels[0].size
    return sorted(groups, key=len, reverse=True)


def _pairs(firsts: Labels) -> pd.DataFrame:
    one, other = np.triu_indices(len(firsts), 1)
    together = (firsts[one] == firsts[other]).mean(-1)
    lowest, highest = together.min(1), together.max(1)
    finding = np.select(
        [highest <= 1 - SURE, highest - lowest >= _BY_MODE],
        ["apart", "depends on the mode"],
        "uncertain",
    )
    columns = {"finding": finding, "lowest": lowest, "highest": highest}
    index = pd.MultiIndex.from_arrays([one + 1, other + 1], names=["group", "other"])
    return pd.DataFrame({**columns, "chains": (together > 0.5).sum(1)}, index)

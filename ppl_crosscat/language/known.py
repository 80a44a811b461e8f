"""A partition that is fixed in whole or in part."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl_crosscat.errors import ProgramError, suggestion
from ppl_crosscat.language.priors import PartitionPrior

UNKNOWN = -1


class Known(PartitionPrior):
    """`prior`, given that items with the same label are together and those with others apart.

    `labels` maps names of items to labels; an item with none is free to join any group or
    open one. Known categories hold in every system or, if `feature` is named, only in the
    system that has that feature.
    """

    departure = "has known labels"
    static = ("labels", "feature", "codes", "anchor")

    def __init__(
        self, labels: Mapping[str, Hashable], prior: PartitionPrior, feature: str | None = None
    ) -> None:
        if not hasattr(labels, "items"):
            raise ProgramError(
                "labels in Known must map names to labels, as in dict(zip(table.objects, labels))."
            )
        if not isinstance(prior, PartitionPrior) or isinstance(prior, Known):
            raise ProgramError("prior in Known must be one such as DirichletProcess(0.5).")
        given = [(str(name), label) for name, label in labels.items()]
        if not all(pd.api.types.is_scalar(label) for _, label in given):
            raise ProgramError("Known takes one label for each item, as in {'bat': 'mammal'}.")
        self.labels = tuple((name, x) for name, x in given if not pd.isna(x) and x != "")
        self.prior, self.feature = prior, feature
        self.codes: tuple[int, ...] = ()  # each item's group, once placed
        self.anchor: int | None = None

    def validate(self) -> None:
        self.prior.validate()

    def placed(self, items: Sequence[str], features: Sequence[str] | None) -> "Known":
        """This prior with its names looked up. `features` is None in a partition of them."""
        named = [(name, items) for name, _ in self.labels]
        if self.feature is not None:
            if features is None:
                raise ProgramError("feature= in Known applies to categories, not to systems.")
            named.append((self.feature, features))
        for name, known in named:
            if name not in known:
                raise ProgramError(
                    f"Known names {name!r}, which is not among {known[0]!r}, ... "
                    f"{known[-1]!r}.{suggestion(name, known)}"
                )
        labels, groups = dict(self.labels), dict[Hashable, int]()
        placed = copy.copy(self)
        placed.codes = tuple(
            groups.setdefault(labels[item], len(groups)) if item in labels else UNKNOWN
            for item in items
        )
        if len(groups) > (self.max_groups or len(groups)):
            raise ProgramError(
                f"Known has {len(groups)} labels, but its prior allows at most {self.max_groups}."
            )
        if features is not None and self.feature is not None:
            placed.anchor = list(features).index(self.feature)
        return placed

    @property
    def sizes(self) -> np.ndarray:
        """The number of items with each label."""
        return np.bincount(np.array([code for code in self.codes if code != UNKNOWN], int))

    @property
    def max_groups(self) -> int | None:
        return self.prior.max_groups

    @property
    def has_sampled_limit(self) -> bool:
        return self.prior.has_sampled_limit

    def exchangeable(self) -> PartitionPrior | None:
        return self.prior.exchangeable()

    def likely_groups(self, n_items: int, tolerance: float, most: int) -> int:
        wanted = self.prior.likely_groups(n_items, tolerance, most)
        # A feature that is named leaves the other systems' sorts free.
        free = wanted if self.anchor is not None else self.codes.count(UNKNOWN)
        return len(self.sizes) + min(wanted, free)

    def sticks(self, index: Any) -> tuple[Any, Any]:
        """The labelled groups take the first sticks, and their members count as seen."""
        own = np.arange(len(self.sizes))
        index = np.asarray(index)[..., None]
        weights, labelled = self.join(self.sizes), index[..., 0] < len(own)
        taken, left = self.prior.sticks(index[..., 0])
        later = (weights * (own > index)).sum(-1) + self.open(len(own))
        return (
            (weights * (own == index)).sum(-1) + ~labelled * taken,
            labelled * later + ~labelled * left,
        )

    def leftover(self, n_sticks: int) -> np.ndarray:
        leftover = np.maximum(super().leftover(n_sticks), self.prior.leftover(n_sticks))
        return np.where(np.arange(n_sticks) < len(self.sizes), 1, leftover)

    def join(self, size: Any) -> Any:
        return self.prior.join(size)

    def open(self, n_groups: Any) -> Any:
        return self.prior.open(n_groups)

"""Latent sites with an entry for each stick, drawn independently, and looked up only by label.

One group's entries make one real vector. Run with that vector at every stick, the program says
what follows for such a group, however many groups there are.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

_REACH = np.arcsinh(12)  # of the nodes, which span 12 times the prior's middle half each way


@dataclass(frozen=True, eq=False)
class GroupSites:
    rows: dict[str, tuple[int, ...]]  # the shape of one group's part of each site
    sticks: tuple[int, ...]  # the shape of the axes before that
    quartiles: Float[np.ndarray, "3 values"]  # of the vector's prior
    # The sites that follow from the vector. True for one that has an entry for each item, and
    # False for one that has an entry for each stick.
    sites: dict[str, bool]

    @property
    def usual(self) -> np.ndarray:
        return self.quartiles[1]

    def by_item(self, site: str, each: Any, labels: Any) -> Any:
        """A site's value for each item, from a run with the values of each group."""
        if self.sites[site]:
            return each[labels, np.arange(len(labels))]
        return each[labels, *(0,) * len(self.sticks)]

    def log_prior(self, terms: dict[str, Any]) -> Any:
        """Of one group's values, from a run in which every stick had them."""
        return sum(terms[name] for name in self.rows) / math.prod(self.sticks)


@dataclass(frozen=True, eq=False)
class SystemSites(GroupSites):
    """They set a system's priors, and travel with it (Neal 2000, algorithm 8)."""

    # The families' parameters that follow from the vector, by their place among the leaves.
    # False for one that is the same for all of a system's features.
    parameters: dict[int, bool]
    reach_cells: Bool[np.ndarray, " values"]  # whether any of those depends on each value


@dataclass(frozen=True, eq=False)
class CategorySites(GroupSites):
    """They explain other data about the objects, and are integrated out by quadrature."""

    feature: int  # in whose system the categories are
    objects: dict[str, Int[np.ndarray, "..."]]  # for each point of each site that they explain
    nodes: tuple[int, ...]

    def grid(self, refinement: int = 0) -> tuple[Float[np.ndarray, "nodes values"], np.ndarray]:
        """The nodes, which are dense in the prior's bulk, and the log volumes of their cells."""
        counts = np.array(self.nodes) * 2**refinement
        return self.at(np.indices(counts).reshape(len(counts), -1).T + 0.0, refinement)

    def at(self, places: Float[Any, "... values"], refinement: int = 0) -> tuple[Any, Any]:
        """The same at places on the grid, which need not be whole. They may be traced."""
        step = 2 * _REACH / (np.array(self.nodes) * 2**refinement - 1)
        (low, middle, high), xp = self.quartiles, places.__array_namespace__()
        widths = (high - low) * xp.cosh(places * step - _REACH) * step
        return middle + (high - low) * xp.sinh(places * step - _REACH), xp.log(widths).sum(-1)

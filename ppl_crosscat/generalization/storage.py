"""All that a fit to trials holds, and how that is laid out for ArviZ and in its saved file."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from ppl_crosscat.data.trials import Examples, Trials
from ppl_crosscat.generalization.posterior.population import Point
from ppl_crosscat.generalization.sampling.approximation import Approximation
from ppl_crosscat.generalization.sampling.moves import TraitTuning
from ppl_crosscat.runner.result import Fit, read_record
from ppl_crosscat.runner.traces import DRAW_AXES, without_ties

_OWN, _PARTS = ("person", "trait"), ("part", "person", "trait")
# The leaves of a `TraitTuning`.
_TUNING = {
    "curvature": (*_OWN, "other_trait"),
    "pull": _OWN,
    "proposal_curvature": (*_PARTS, "other_trait"),
    "proposal_pull": _PARTS,
    "scale": ("value", "other_value"),
    "steps": ("unit",),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredTrialsFit(Fit):
    """The fields of a `TrialsFit`."""

    table: Trials
    posterior: xr.Dataset  # of the traits, by participant, and of the population
    points: Point  # the same on the unconstrained scale
    log_joint: Float[np.ndarray, "chain draw"]
    predicted: Float[np.ndarray, " trials"]  # the learner's probability, averaged over the draws
    # As in `TraitState`. For "map", the one column counts the starts that reached the maximum.
    tally: np.ndarray
    tunings: tuple[TraitTuning, ...] = ()  # of each chain. Format 1 did not keep them.

    def _for_arviz(self, scores: np.ndarray | None = None) -> xr.DataTree:
        steps = {axis: self.posterior[axis].values for axis in DRAW_AXES}
        trial, responses = {"trial": np.arange(len(self.predicted))}, self.table.frame["response"]
        groups = {
            "posterior": self.posterior,
            "sample_stats": xr.Dataset({"lp": (DRAW_AXES, self.log_joint)}, steps),
            "observed_data": xr.Dataset({"response": ("trial", responses.to_numpy())}, trial),
        }
        if scores is not None:
            pointwise = {"response": ((*DRAW_AXES, "trial"), without_ties(scores))}
            groups["log_likelihood"] = xr.Dataset(pointwise, steps | trial)
        return xr.DataTree.from_dict(groups).copy(deep=True)

    def _to_saved(self) -> tuple[xr.DataTree, dict[str, Any]]:
        tree, trials = self._for_arviz(), self.table
        # Numbered, since a heading may be no name that netCDF allows.
        columns = enumerate(x.to_numpy() for _, x in trials.frame.items())
        numbered = {f"column_{i}": ("trial", x) for i, x in columns}
        tree["trials"] = xr.Dataset({**numbered, "predicted": ("trial", self.predicted)})
        tree["sampler"] = xr.Dataset(
            {
                "traits": ((*DRAW_AXES, *_OWN), self.points.traits),
                "values": ((*DRAW_AXES, "value"), self.points.values),
                "tally": (("unit", "count"), self.tally),
            }
        )
        if self.tunings:
            leaves = map(np.stack, zip(*map(jax.tree.leaves, self.tunings), strict=True))
            stacked = zip(_TUNING.items(), leaves, strict=True)
            tree["tuning"] = xr.Dataset(
                {name: (("chain", *dims), x) for (name, dims), x in stacked}
            )
        about = {x: getattr(trials, x) for x in ("examples", "stimulus_range", "name", "remarks")}
        return tree, {"table": {**about, "columns": list(trials.frame)}}

    @classmethod
    def _from_saved(cls, tree: Any) -> dict[str, Any]:
        about, saved, sampler = read_record(tree, "table"), tree["trials"], tree["sampler"]
        headings = enumerate(about.pop("columns"))
        frame = pd.DataFrame({name: saved[f"column_{i}"].values for i, name in headings})
        examples = tuple(Examples.of(*each) for each in about.pop("examples"))
        leaves = [tree["tuning"][name].values for name in _TUNING] if "tuning" in tree else []
        return {
            "table": Trials(frame, examples, **about),
            "posterior": tree["posterior"].to_dataset(),
            "points": Point(sampler["traits"].values, sampler["values"].values),
            "log_joint": tree["sample_stats"]["lp"].values,
            "predicted": saved["predicted"].values,
            "tally": sampler["tally"].values,
            "tunings": tuple(
                TraitTuning(Approximation(*x[:2]), Approximation(*x[2:4]), *x[4:])
                for x in zip(*leaves, strict=True)
            ),
        }

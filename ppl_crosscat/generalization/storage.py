"""A fit to trials as a tree of labelled arrays, for ArviZ and for its saved file."""

import itertools
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_crosscat.data.trials import Examples, Trials
from ppl_crosscat.generalization.posterior.population import Norms
from ppl_crosscat.generalization.sampling.moves import Point
from ppl_crosscat.generalization.setup import EVERYONE, Setup
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.storage import read_record, variable_names, without_ties

if TYPE_CHECKING:
    from ppl_crosscat.generalization.result import TrialsFit

_DRAW = ("chain", "draw")
_TAKEN = ("", *_DRAW, "participant", "condition", "contrast", "r")


def named_posterior(setup: Setup, values: dict, medians: dict, norms: Norms) -> xr.Dataset:
    """From the draws of `draws.summary`."""
    pooled, traits = setup.pooling != "none", setup.learner.traits
    shared = [trait.name for trait in traits if pooled and trait.shared]
    order = dict.fromkeys([*(trait.name for trait in traits), *values])
    found = {
        n: (_DRAW, values[n][..., 0]) if n in shared else ((*_DRAW, "participant"), values[n])
        for n in order
    }
    pairs = list(itertools.combinations(range(len(setup.conditions)), 2))
    names = {
        "participant": setup.trials.participants,
        "condition": setup.conditions,
        "contrast": [" - ".join(setup.conditions[i] for i in pair) for pair in pairs],
    }
    for place, trait in enumerate(trait for trait in traits if pooled and not trait.shared):
        median = medians[trait.name]
        if trait.by_condition and setup.conditions != (EVERYONE,):
            effects = np.stack([median[..., a] - median[..., b] for a, b in pairs], -1)
            found[f"{trait.name}_median"] = (*_DRAW, "condition"), median
            found[f"{trait.name}_effect"] = (*_DRAW, "contrast"), effects
        else:
            found[f"{trait.name}_median"] = _DRAW, median[..., 0]
        found[f"{trait.name}_spread"] = _DRAW, norms.spreads[..., place]
    posterior = xr.Dataset(
        {name: found[site] for site, name in variable_names(found, _TAKEN).items()}
    )
    steps = {axis: np.arange(posterior.sizes[axis]) for axis in _DRAW}
    labels = {axis: np.array(x, object) for axis, x in names.items() if axis in posterior.dims}
    return posterior.assign_coords(steps | labels)


def for_arviz(fit: "TrialsFit", scores: np.ndarray | None = None) -> xr.DataTree:
    steps = {axis: fit.posterior[axis].values for axis in _DRAW}
    trial = {"trial": np.arange(len(fit.predicted))}
    groups = {
        "posterior": fit.posterior,
        "sample_stats": xr.Dataset({"lp": (_DRAW, fit.log_joint)}, steps),
        "observed_data": xr.Dataset(
            {"response": ("trial", fit.table.frame["response"].to_numpy())}, trial
        ),
    }
    if scores is not None:
        groups["log_likelihood"] = xr.Dataset(
            {"response": ((*_DRAW, "trial"), without_ties(scores))}, steps | trial
        )
    return xr.DataTree.from_dict(groups).copy(deep=True)


def for_saving(fit: "TrialsFit") -> xr.DataTree:
    tree, trials = for_arviz(fit), fit.table
    # Numbered, since a heading may be no name that netCDF allows.
    columns = {
        f"column_{i}": ("trial", x.to_numpy()) for i, (_, x) in enumerate(trials.frame.items())
    }
    tree["trials"] = xr.Dataset({**columns, "predicted": ("trial", fit.predicted)})
    tree["sampler"] = xr.Dataset(
        {
            "traits": ((*_DRAW, "person", "trait"), fit.points.traits),
            "values": ((*_DRAW, "value"), fit.points.values),
            "tally": (("unit", "count"), fit.tally),
        }
    )
    about = {
        name: getattr(trials, name) for name in ("examples", "stimulus_range", "name", "remarks")
    }
    record = {
        "table": {**about, "columns": list(trials.frame)},
        "settings": asdict(fit.settings),
        "seconds": fit.seconds,
    }
    tree.attrs.update({name: json.dumps(value) for name, value in record.items()})
    return tree


def from_saved(tree: Any) -> dict[str, Any]:
    """The fields of a `TrialsFit`."""
    about, saved, sampler = read_record(tree, "table"), tree["trials"], tree["sampler"]
    frame = pd.DataFrame(
        {name: saved[f"column_{i}"].values for i, name in enumerate(about.pop("columns"))}
    )
    examples = tuple(Examples.of(*each) for each in about.pop("examples"))
    return {
        "table": Trials(frame, examples, **about),
        "settings": Settings(**read_record(tree, "settings")),
        "seconds": read_record(tree, "seconds"),
        "posterior": tree["posterior"].to_dataset(),
        "points": Point(sampler["traits"].values, sampler["values"].values),
        "log_joint": tree["sample_stats"]["lp"].values,
        "predicted": saved["predicted"].values,
        "tally": sampler["tally"].values,
    }

"""The draws of people's traits by name, and the verdict on them."""

import itertools
from dataclasses import replace

import numpy as np
import xarray as xr

from ppl_crosscat.generalization.posterior.draws import TraitDraws
from ppl_crosscat.generalization.setup import EVERYONE, Setup
from ppl_crosscat.runner.diagnostics import Diagnostics, judge_sites, too_short
from ppl_crosscat.runner.traces import DRAW_AXES, Traces, labelled, variable_names

_TAKEN = (*DRAW_AXES, "participant", "condition", "contrast", "r")


def named_posterior(setup: Setup, draws: TraitDraws) -> xr.Dataset:
    values, medians = draws.values, draws.medians
    pooled, traits = setup.pooling != "none", setup.learner.traits
    shared = [trait.name for trait in traits if pooled and trait.shared]
    order = dict.fromkeys([*(trait.name for trait in traits), *values])
    found = {
        n: (DRAW_AXES, values[n][..., 0])
        if n in shared
        else ((*DRAW_AXES, "participant"), values[n])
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
            found[f"{trait.name}_median"] = (*DRAW_AXES, "condition"), median
            found[f"{trait.name}_effect"] = (*DRAW_AXES, "contrast"), effects
        else:
            found[f"{trait.name}_median"] = DRAW_AXES, median[..., 0]
        found[f"{trait.name}_spread"] = DRAW_AXES, draws.spreads[..., place]
    posterior = xr.Dataset(
        {name: found[site] for site, name in variable_names(found, _TAKEN).items()}
    )
    steps = {axis: np.arange(posterior.sizes[axis]) for axis in DRAW_AXES}
    labels = {axis: np.array(x, object) for axis, x in names.items() if axis in posterior.dims}
    return posterior.assign_coords(steps | labels)


def trait_traces(posterior: xr.Dataset) -> list[Traces]:
    """The population's come first."""
    return [
        labelled(str(name), x.values, [x[axis].values.tolist() for axis in x.dims[2:]])
        for name, x in sorted(posterior.items(), key=lambda item: "participant" in item[1].dims)
    ]


def diagnose_traits(posterior: xr.Dataset, log_joint: np.ndarray, tally: np.ndarray) -> Diagnostics:
    if (short := too_short(*log_joint.shape)) is not None:
        return short
    updates, acceptance, divergences, jumps = tally.T
    shares = divergences / np.maximum(updates, 1)
    who = [
        *(f"participant {name!r}" for name in posterior.indexes["participant"]),
        "the population",
    ]
    traces = [labelled("log_joint", log_joint), *trait_traces(posterior)]
    found = judge_sites(traces, (), shares.max(), who[shares.argmax()])
    counted = f"{divergences.sum():,.0f} of {updates.sum():,.0f} transitions of NUTS diverged."
    rates = {"nuts": acceptance.sum() / updates.sum(), "jumps": jumps.sum() / updates[:-1].sum()}
    return replace(found, verdict=f"{found.verdict} {counted}", acceptance=rates)

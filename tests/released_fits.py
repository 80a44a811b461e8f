"""The fits that pin each saved format, and the answers that they must go on giving.

A release with a new format adds its own folder, and no folder is ever rewritten. Name the fits
whose layout is new:

    python tests/released_fits.py NAME...
"""

import json
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import ppl_crosscat as cc
from ppl_crosscat.data.storage import FORMAT_VERSION
from ppl_crosscat.tables.questions import stacking

FOLDER = Path(__file__).with_name("released")
SHORT = {"chains": 2, "draws": 20, "warmup": 60}
MIXED = pd.DataFrame(
    {
        "flies": ["yes", "no", None, "yes", "no", "no", "yes", "no", "yes"],
        "diet": ["seed", "meat", "meat", "fruit", "meat", "seed", "fruit", None, "seed"],
        "mass": [0.2, 12.5, 40.0, None, 33.1, 2.5, 0.4, 18.0, 0.3],
        "young": [4, 2, 1, 6, 0, 9, 3, 2, 5],
        "tame": [1, 2, 4, 1, 2, 4, 1, 2, 4],
        "liked": ["much", "little", "little", "some", "some", "much", "much", None, "much"],
    },
    ["wren", "fox", "wolf", "bat", "lynx", "hen", "=lark", "猫", "finch"],
)


def shared(table):
    systems = cc.overlap("system", table.features, cc.IndianBuffet(1.0))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
    cc.observe("cells", table, cc.NoisyAnd(0.25), systems, categories)


def rated(table):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
    with numpyro.plate("features", len(table.features)):
        delta = numpyro.sample("delta", dist.Gamma(2, 4))
    sort = categories.assignments[systems.assignments[0]]
    numpyro.sample("similarity", dist.Normal(2.0 * (sort[0] == sort[1]), 1), obs=1.7)
    cc.observe("cells", table, cc.BetaBernoulli(delta), systems, categories)


class Drift(cc.Sampler):
    def start(self, seed, chain):
        return {"x": 0.0, "rng": np.random.default_rng([seed, chain])}

    def run(self, state, draws, thin):
        path = state["x"] + np.cumsum(state["rng"].random(draws * thin))
        return {**state, "x": path[-1]}, {"x": path[thin - 1 :: thin]}

    def label_free(self, draws):
        return draws


def by_hand(table):
    weights = numpyro.sample("weights", dist.Dirichlet(np.ones(3)))
    kind = numpyro.sample("kind", dist.Categorical(weights).expand([len(table.objects)]))
    logit = numpyro.sample("logit", dist.Normal(0, 2).expand([3, len(table.features)]))
    numpyro.sample("cells", dist.Bernoulli(logits=logit[kind]), obs=table.values)


PROGRAMS = {"general": by_hand, "overlap": shared, "observed": rated, "own_sampler": Drift()}


def fits():
    gaps = cc.read_table("bugs_3_2").to_frame()
    gaps.loc["bug1", "legs"] = None
    trials = cc.simulate_experiment("mixed_sampling", participants=2).trials
    trials = trials.where(task="one_category", block=1)
    types = {"young": "count", "liked": "little<some<much"}
    yield "mixed", cc.fit(cc.read_table(MIXED, types=types), **SHORT)
    yield "exact", cc.fit(gaps, method="exact", chains=2, draws=20)
    yield "learned", cc.fit(gaps, "hierarchical", **{**SHORT, "warmup": 200})
    yield "by_system", cc.fit(gaps, "full_crosscat", **{**SHORT, "warmup": 200})
    yield "overlap", cc.fit("bugs_3_2", shared, **SHORT)
    yield "observed", cc.fit("bugs_3_2", rated, **{**SHORT, "warmup": 200})
    yield "general", cc.fit(gaps, by_hand, **SHORT)
    yield "procedure", cc.fit("bugs_3_2", "subset_attention", chains=2, draws=20)
    yield "blocked", cc.fit(gaps, moves=cc.BLOCKED_MOVES, **SHORT)
    yield "trials_mcmc", cc.fit(trials, **SHORT)
    yield "trials_map", cc.fit(trials, method="map")
    yield "own_sampler", cc.run_sampler(Drift(), **SHORT)


def answers(fit):
    """What can be asked with no program, as JSON holds it."""
    found = {
        "settings": asdict(fit.settings),
        "converged": fit.diagnostics.converged,
        "r_hat": fit.diagnostics.quantities["r_hat"].clip(upper=1e6).tolist(),
        "learned": fit.learned()["mean"].to_dict(),
    }
    if isinstance(fit, cc.TrialsFit):
        found["traits"] = fit.traits().to_dict()
        found["predictions"] = fit.predictions().to_dict("list")
    elif isinstance(fit, cc.TableFit):
        found["cells"] = fit.table.to_frame(labels=True).astype(object).fillna("").to_dict()
        found["types"] = fit.table.types()["type"].to_dict()
        found["best"] = asdict(fit.best)
        found["log_evidence"] = fit.log_evidence
        found["same_system"] = fit.same_system().to_dict()
        found["same_category"] = fit.same_category().to_dict()
        found["top_sorts"] = fit.top_sorts(3)
    return json.loads(json.dumps(found, default=lambda x: np.asarray(x).tolist()))


def predictions(fit):
    """The chances of the first feature in a new object, which need the fit's program.

    The chains count alike, since their stacking weights are no part of what is saved.
    """
    alike = np.full(fit.settings.chains, 1 / fit.settings.chains)
    with (
        warnings.catch_warnings(action="ignore", category=cc.ConvergenceWarning),
        patch.object(stacking, "stacking_weights", return_value=alike),
    ):
        found = cc.predict(fit, {}, fit.table.features[:1]).iloc[0]
    return list(found["chances"].values())


if __name__ == "__main__":
    folder, recorded = FOLDER / f"version_{FORMAT_VERSION}", {}
    folder.mkdir()
    for name, fit in fits():
        if name not in sys.argv[1:]:
            continue
        fit.save(folder / f"{name}.nc")
        recorded[name] = answers(fit)
        if name in ("mixed", "learned", "by_system", "blocked"):
            recorded[name]["chances"] = predictions(fit)
    (folder / "answers.json").write_text(json.dumps(recorded) + "\n")

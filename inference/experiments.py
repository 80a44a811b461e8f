"""Benchmarks on experiments with simulated participants, in the design of Vong et al. (2013).

python inference/experiments.py hierarchy   time, mixing and recovery of a hierarchical fit
python inference/experiments.py recovery    whether evidence finds the learner behind a person
python inference/experiments.py power       how often the paper's analysis finds the effect
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit, softmax

import ppl_crosscat as cc
from ppl_crosscat.runner.arviz_bridge import mixing_statistics

THETA = {"strong": 0.3, "weak": -1.0}  # means on the logit scale
LEARNERS = ("weak_sampling", "strong_sampling", "mixed_sampling", "gcm")


def logit_normal(mean, spread):
    return dist.TransformedDistribution(
        dist.Normal(mean, spread), dist.transforms.SigmoidTransform()
    )


def experiment(participants, seed):
    traits = {
        "theta": {story: logit_normal(mean, 1.0) for story, mean in THETA.items()},
        "phi": dist.LogNormal(0.5, 0.4),
        "high": dist.Beta(20, 2),
        "low": dist.Beta(2, 20),
        "tau": dist.LogNormal(3.2, 0.6),
        "epsilon": 0.007,
    }
    return cc.simulate_experiment("mixed_sampling", traits, participants=participants, seed=seed)


def hierarchy(participants, seed, draws):
    trials, truth = experiment(participants, seed)
    began = time.perf_counter()
    fit = cc.fit(trials, "mixed_sampling", {"pooling": "condition"}, seed=seed, draws=draws)
    print(f"{trials!r}\n{fit.diagnostics.verdict}")
    print(
        f"{time.perf_counter() - began:.0f} s ({fit.seconds['compile']:.0f} compiling), "
        f"{fit.settings.sweeps:,} sweeps"
    )
    traces = np.concatenate(
        [x.values.reshape(*x.shape[:2], -1) for x in fit.posterior.values()], -1
    )
    print(
        f"largest R-hat of all {traces.shape[-1]:,} values: "
        f"{mixing_statistics(traces)['r_hat'].max():.4f}"
    )
    mean, _, low, high = (learned := fit.learned()).loc["theta_effect[strong - weak]"]
    true = expit(THETA["strong"]) - expit(THETA["weak"])
    print(f"effect on the median theta: {mean:.3f} ({low:.3f} to {high:.3f}), truly {true:.3f}")
    own = learned.loc[[f"theta[{name}]" for name in truth.index]].set_axis(truth.index)
    covered = truth["theta"].between(own["5%"], own["95%"]).mean()
    print(
        f"participants' theta: r = {own['mean'].corr(truth['theta']):.2f}, {covered:.0%} within "
        "their 90% intervals"
    )


def recovery(participants, seed):
    """Every trait is drawn from its prior, so the stated probabilities should be calibrated."""
    each = [
        cc.simulate_experiment(name, participants=participants, seed=seed + i).trials
        for i, name in enumerate(LEARNERS)
    ]
    frames = [
        t.frame.assign(participant=t.frame["participant"] + f" {name}")
        for t, name in zip(each, LEARNERS, strict=True)
    ]
    comparison = cc.compare(
        replace(each[0], frame=pd.concat(frames)), list(LEARNERS), seed=seed, target_error=0.3
    )
    if doubtful := [
        f"{name}: {x.note}" for name, x in comparison.evidence.items() if not x.reliable
    ]:
        raise SystemExit("\n".join(doubtful))
    scores = pd.DataFrame(
        {name: x.by_participant["log_evidence"] for name, x in comparison.evidence.items()}
    )
    truth, chance = np.repeat(LEARNERS, participants), softmax(scores, axis=1).max(1)
    print(
        pd.crosstab(truth, scores.idxmax(axis=1).to_numpy(), rownames=["truth"], colnames=["best"])
    )
    right, spread = (scores.idxmax(axis=1) == truth).sum(), np.sqrt((chance * (1 - chance)).sum())
    print(
        f"{right} of {len(truth)} right; the stated probabilities expect {chance.sum():.1f} ± "
        f"{spread:.1f}"
    )


def power(participants, seed, repeats=10):
    found = 0
    for repeat in range(repeats):
        trials = experiment(participants, seed + repeat).trials
        theta = cc.fit(trials, method="map").traits()["theta"]
        found += cc.beta_regression(theta, trials.cover_stories()).loc["weak - strong", "p"] < 0.05
    print(
        f"{found} of {repeats} experiments with {participants} simulated participants reach p < "
        "0.05"
    )


def main():
    sizes = {"hierarchy": 318, "recovery": 10, "power": 24}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=sizes)
    parser.add_argument("--participants", type=int, help="for recovery, of each learner")
    parser.add_argument("--draws", type=int, help="for hierarchy; by default, until converged")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    size = options.participants or sizes[options.benchmark]
    if options.benchmark == "hierarchy":
        hierarchy(size, options.seed, options.draws)
    else:
        {"recovery": recovery, "power": power}[options.benchmark](size, options.seed)


if __name__ == "__main__":
    main()

"""Dirichlet process or Pitman-Yor? People's chances of a new category (Navarro and Kemp 2017).

PPL_CROSSCAT_DATA=FOLDER python inference/novelty.py [--no-evidence]
"""

import argparse
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
from mixing import public
from scipy.optimize import least_squares

import ppl_crosscat as cc

# Which of alpha + discount, and the discount, each prior leaves free.
PRIORS = {
    "Dirichlet process": (True, False),
    "discount only": (False, True),
    "Pitman-Yor": (True, True),
}


def chance_of_new(counts, strength, discount):
    """`strength` is alpha + discount, which must be positive; None for an alpha of 0."""
    prior = cc.PitmanYor(0.0 if strength is None else strength - discount, discount)
    opening = prior.open((counts > 0).sum(1))
    return opening / (opening + (prior.join(counts) * (counts > 0)).sum(1))


def judgments(table, counts, free):
    strength = numpyro.sample("strength", dist.LogNormal(0, 1.5)) if free[0] else None
    discount = numpyro.sample("discount", dist.Uniform(0, 1)) if free[1] else 0.0
    noise = numpyro.sample("noise", dist.HalfNormal(0.25))
    expected = chance_of_new(counts, strength, discount)[:, None]
    numpyro.sample("judged", dist.Normal(expected, noise), obs=table.values)


def fit_by_least_squares(counts, judged, free):
    def values(x):
        return x[0] if free[0] else None, x[1] * free[1]

    bounds = (1e-6, 1e-6), (np.inf, 1 - 1e-6)
    found = least_squares(
        lambda x: chance_of_new(counts, *values(x)) - judged, (1, 0.5), bounds=bounds
    )
    strength, discount = values(found.x)
    return 0 if strength is None else strength - discount, discount, 2 * found.cost


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--no-evidence", action="store_true")
    options = parser.parse_args()
    for experiment, frame in public("navarro_kemp2017/novelty.csv").groupby("experiment"):
        counts = frame["counts"].str.split(expand=True).astype(float).fillna(0).to_numpy()
        judged = frame["p_new"].to_numpy()
        for name, free in PRIORS.items():
            figures = "alpha {:.2f}, discount {:.2f}, SSE {:.3f}".format(
                *fit_by_least_squares(counts, judged, free)
            )
            print(f"Experiment {experiment}, {name}: {figures}", flush=True)
        if not options.no_evidence:
            programs = {
                name: partial(judgments, counts=counts, free=x) for name, x in PRIORS.items()
            }
            print(cc.describe_comparison(cc.compare(judged[:, None], programs)), flush=True)


if __name__ == "__main__":
    main()

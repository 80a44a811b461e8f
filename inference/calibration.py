"""Are the stated errors, and the posterior model probabilities, calibrated?

python inference/calibration.py errors     estimates against enumeration
python inference/calibration.py recovery   tables drawn from each model's own prior
"""

import argparse

import jax
import numpy as np
import pandas as pd
from numpyro.infer import Predictive

import ppl_crosscat as cc

MODELS = {"crosscat": cc.crosscat, "single_system": cc.single_system, "independent": cc.independent}


def prior_tables(model, shape, count, seed):
    blank = cc.read_table(np.zeros(shape)).blank()
    return np.asarray(Predictive(model, num_samples=count)(jax.random.key(seed), blank)["cells"])


def errors(options):
    """Tables with structure and without, some with gaps, at random alpha and delta."""
    rng, z = np.random.default_rng(0), []
    estimator = "pinning" if options.method == "auto" else options.method
    for seed in range(options.tables or 60):
        sorts = rng.integers(0, 3, (3, options.objects))[rng.integers(0, 3, options.features)].T
        sharpness = rng.choice([0.1, 0.5, 5])
        rates = np.take_along_axis(rng.beta(sharpness, sharpness, (3, options.features)), sorts, 0)
        values = (rng.random(rates.shape) < rates).astype(float)
        values[rng.random(rates.shape) < rng.choice([0, 0.2])] = np.nan
        arguments = {"alpha": rng.choice([0.2, 0.5, 2]), "delta": rng.choice([0.1, 0.25, 1])}
        model = "single_system" if seed % 4 == 3 else "crosscat"
        exact = cc.evidence(values, model, arguments, method="exact").log_evidence
        result = cc.evidence(values, model, arguments, method=estimator, seed=seed)
        z.append((result.log_evidence - exact) / result.error if result.reliable else np.nan)
        print(f"{model} {exact:.3f}: {result.log_evidence:.3f} ± {result.error:.3f}", flush=True)
    print(
        f"{np.sum(np.abs(z) < 2)} of {len(z)} within two errors, {np.isnan(z).sum()} unreliable; "
        f"errors in standard errors: mean {np.nanmean(z):.2f}, sd {np.nanstd(z):.2f}"
    )


def recovery(options):
    """A model given probability p should be the true one in a share p of such cases."""
    each, shape, rows = (
        (options.tables or 600) // len(MODELS),
        (options.objects, options.features),
        [],
    )
    for number, (truth, model) in enumerate(MODELS.items()):
        for seed, values in enumerate(prior_tables(model, shape, each, number)):
            ranking = cc.compare(values, MODELS, method=options.method, seed=seed).ranking()
            rows.append(ranking["probability"][list(MODELS)].rename(truth))
    stated = pd.DataFrame(rows)
    print(f"{stated.isna().any(axis=1).sum()} of {len(stated)} comparisons gave no probabilities")
    stated = stated.dropna()
    actual = stated.index.to_numpy()[:, None] == stated.columns.to_numpy()
    cases = pd.DataFrame({"stated": stated.to_numpy().ravel(), "true": actual.ravel()})
    bins = pd.cut(cases["stated"], [-0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1])
    groups = cases.groupby(bins.rename("probability"), observed=True)
    print(groups.mean().assign(cases=groups.size()).round(3))

    # If calibrated, the true models look like draws from the stated probabilities.
    rng, p = np.random.default_rng(0), stated.to_numpy()
    drawn = rng.multinomial(1, p, (5000, len(p)))
    member = pd.get_dummies(bins).to_numpy(float)
    spread = np.maximum((p * (1 - p)).ravel() @ member, 1e-9)

    def miss(outcomes):
        return (((outcomes - p).reshape(len(outcomes), -1) @ member) ** 2 / spread).sum(1)

    print(f"Departure from calibration: p = {np.mean(miss(drawn) >= miss(actual[None])):.3f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["errors", "recovery"])
    parser.add_argument("--tables", type=int)
    parser.add_argument("--objects", type=int, default=8)
    parser.add_argument("--features", type=int, default=10)
    parser.add_argument("--method", default="auto", help="as in evidence; errors uses pinning")
    options = parser.parse_args()
    (errors if options.study == "errors" else recovery)(options)


if __name__ == "__main__":
    main()

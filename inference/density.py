"""Mean log probability of held-out rows, on the public splits of nltcs and plants.

    PPL_CROSSCAT_DATA=FOLDER python inference/density.py [nltcs] [plants]

Each setting is fitted to the training rows. The best on the validation rows is the only one that
is shown the test rows.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import ppl_crosscat as cc


def base_rates(table, alpha):
    """One system, in which each feature's prior is centred on its share of the training rows."""
    share = table.values.mean(0).clip(0.005, 0.995)
    systems = cc.partition("system", table.features, cc.SingleGroup())
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), systems)
    cc.observe("cells", table, cc.BetaBernoulli(share / 2, (1 - share) / 2), systems, categories)


# Chains stay in their modes, so many short ones average over more of the posterior.
MANY = {"chains": 16, "warmup": 10, "draws": 5}
SETTINGS = {
    "crosscat": (cc.crosscat, {}, {}),
    "base_rates, alpha=10": (base_rates, {"alpha": 10.0}, MANY),
    "base_rates, alpha=300": (base_rates, {"alpha": 300.0}, MANY),
}


def mean_score(fit, file):
    scores = cc.log_probability(fit, file)["log_probability"]
    return scores.mean(), scores.sem()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["nltcs", "plants"])
    parser.add_argument("--sweeps", type=int, default=40, help="crosscat's warm-up, and its draws")
    parser.add_argument("--first", action="store_true", help="try only the default setting")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cc.ConvergenceWarning)
    for name in options.tables:
        folder, tried = Path(os.environ["PPL_CROSSCAT_DATA"], name), []
        for setting in list(SETTINGS)[: 1 if options.first else None]:
            began, (model, arguments, effort) = time.perf_counter(), SETTINGS[setting]
            effort = effort or {"warmup": options.sweeps, "draws": options.sweeps}
            fit = cc.fit(folder / "train.csv", model, arguments, **effort)
            tried.append((mean_score(fit, folder / "valid.csv")[0], setting, fit))
            sizes = [len(system.categories) for system in fit.best.systems]
            print(
                f"{name}, {setting}: validation {tried[-1][0]:.3f}, categories {sizes}, "
                f"converged {fit.diagnostics.converged}, {time.perf_counter() - began:.0f} s",
                flush=True,
            )
        _, setting, fit = max(tried, key=lambda each: each[0])
        mean, error = mean_score(fit, folder / "test.csv")
        print(f"{name}, {setting}: test {mean:.3f} ± {error:.3f}", flush=True)


if __name__ == "__main__":
    main()

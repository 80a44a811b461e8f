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

SETTINGS = [("crosscat", {}), ("single_system", {"alpha": 10.0, "delta": 0.1})]


def mean_score(fit, file):
    scores = cc.log_probability(fit, file)["log_probability"]
    return scores.mean(), scores.sem()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["nltcs", "plants"])
    parser.add_argument("--sweeps", type=int, default=40, help="of warm-up, and then draws")
    parser.add_argument("--first", action="store_true", help="try only the default setting")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cc.ConvergenceWarning)
    for name in options.tables:
        folder, tried = Path(os.environ["PPL_CROSSCAT_DATA"], name), []
        for model, arguments in SETTINGS[: 1 if options.first else None]:
            began = time.perf_counter()
            fit = cc.fit(
                folder / "train.csv", model, arguments, warmup=options.sweeps, draws=options.sweeps
            )
            tried.append((mean_score(fit, folder / "valid.csv")[0], f"{model} {arguments}", fit))
            sizes = [len(system.categories) for system in fit.best.systems]
            print(
                f"{name}, {tried[-1][1]}: validation {tried[-1][0]:.3f}, categories {sizes}, "
                f"converged {fit.diagnostics.converged}, {time.perf_counter() - began:.0f} s",
                flush=True,
            )
        _, setting, fit = max(tried, key=lambda each: each[0])
        mean, error = mean_score(fit, folder / "test.csv")
        print(f"{name}, {setting}: test {mean:.3f} ± {error:.3f}", flush=True)


if __name__ == "__main__":
    main()

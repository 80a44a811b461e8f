"""How the sampler for large tables scales, on whatever device JAX has.

python inference/large_tables.py sweeps [OBJECTS...]     one chain's time a sweep
python inference/large_tables.py fit OBJECTS             a whole fit with default settings
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("speed")))

from planted import Shape, indices, plant
from timing import peak_megabytes

import ppl_crosscat as cc


def sweeps(truth, options):
    fit = cc.fit(truth.cells, moves=cc.BLOCKED_MOVES, chains=1, warmup=5, draws=1)
    sampler, run = fit.last_run()
    chain = sampler.chain(sampler.warm_up(run.states[0], 5))
    began, compiling = time.perf_counter(), chain.call.seconds
    sampler.warm_up(chain.state, options.sweeps)
    seconds = time.perf_counter() - began - (chain.call.seconds - compiling)
    lowest = indices(truth, fit.best_draw.systems, fit.best_draw.categories).min()
    print(
        f"{len(truth.cells):>9,} objects on {chain.call.device}: "
        f"{1e3 * seconds / options.sweeps:.1f} ms a sweep, lowest index {lowest:.3f}"
    )


def whole_fit(truth, options):
    fit = cc.fit(truth.cells, seed=options.seed)
    lowest = [indices(truth, last.systems, last.categories).min() for last in fit.run.draws[:, -1]]
    print(cc.describe(fit).split("\n\n")[-1])
    print(
        f"{len(truth.cells):,} objects: {sum(fit.seconds.values()):.0f} s, of which "
        f"{fit.seconds['compile']:.0f} compiling; peak {peak_megabytes():,.0f} MB; "
        f"lowest index of any chain {min(lowest):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["sweeps", "fit"])
    parser.add_argument("objects", nargs="*", type=int, default=[10**3, 10**4, 10**5, 10**6])
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--sweeps", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for n_objects in options.objects:
        truth = plant(Shape(n_objects, options.features), options.seed)
        (sweeps if options.job == "sweeps" else whole_fit)(truth, options)


if __name__ == "__main__":
    main()

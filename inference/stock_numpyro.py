"""Effective draws a second: this sampler against stock NumPyro's discrete Gibbs.

    python inference/stock_numpyro.py [TABLE]

The stock side gets every advantage: a model collapsed by hand, few sticks, and a start taken
from our posterior draws. Each side runs two chains, one to a core, and neither compiling
nor warm-up is timed.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from jax.scipy.special import betaln, gammaln
from numpyro.infer import DiscreteGibbs

import ppl_crosscat as cc

ALPHA, DELTA = 0.5, 0.25
SYSTEMS, CATEGORIES, CHAINS = 6, 8, 2
PLANTED = Path(__file__).parents[1] / "tests/reference/planted_22x106.csv"


def log_labels(counts):
    """Labelled assignments under truncated stick-breaking, with the sticks integrated out."""
    beyond = counts.sum(-1, keepdims=True) - counts.cumsum(-1)
    return (betaln(1 + counts, ALPHA + beyond) - betaln(1, ALPHA))[..., :-1].sum(-1)


def log_partition(counts):
    """The same assignments as a partition, under the Chinese restaurant process."""
    groups = jnp.where(counts > 0, jnp.log(ALPHA) + gammaln(jnp.maximum(counts, 1)), 0)
    return groups.sum(-1) + gammaln(ALPHA) - gammaln(ALPHA + counts.sum(-1))


def tally(values, system, category):
    """The sizes of systems and categories, and the log probability of the cells."""
    members = jax.nn.one_hot(category, CATEGORIES)
    ones, zeros = (jnp.einsum("fok,of->fk", members[system], values == v) for v in (1, 0))
    # Look-ups spare the stock side its gamma functions, as they do ours.
    n = np.arange(len(values) + 1)
    table = betaln(DELTA + n[:, None], DELTA + n) - betaln(DELTA, DELTA)
    cells = table[ones.astype(int), zeros.astype(int)].sum()
    return jax.nn.one_hot(system, SYSTEMS).sum(0), members.sum(1), cells


def collapsed(values):
    def labels(name, n, shape):
        return numpyro.sample(name, dist.Categorical(jnp.ones(n) / n).expand(shape))

    system = labels("system", SYSTEMS, values.shape[1:])
    category = labels("category", CATEGORIES, (SYSTEMS, len(values)))
    systems, categories, cells = tally(values, system, category)
    numpyro.factor("joint", log_labels(systems) + log_labels(categories).sum() + cells)


def log_joint(values, system, category):
    systems, categories, cells = tally(values, system, category)
    return log_partition(systems) + (log_partition(categories) * (systems > 0)).sum() + cells


def run_stock(values, start, sweeps):
    kernel = DiscreteGibbs(collapsed)
    states = []
    for chain in range(CHAINS):
        rows = start.categories[chain, :SYSTEMS].clip(0, CATEGORIES - 1)
        initial = {
            "system": start.systems[chain].clip(0, SYSTEMS - 1).astype(int),
            "category": np.pad(rows, ((0, SYSTEMS - len(rows)), (0, 0))).astype(int),
        }
        states.append(kernel.init(jax.random.key(chain), 0, initial, (values,), {}))

    def step(state, _):
        state = kernel.sample(state, (values,), {})
        return state, log_joint(values, **state.z)

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=sweeps)[1])
    compiled = run.lower(states[0]).compile()
    began = time.perf_counter()
    with ThreadPoolExecutor(CHAINS) as pool:
        trace = np.array(list(pool.map(lambda state: np.asarray(compiled(state)), states)))
    return trace, time.perf_counter() - began


def report(name, trace, seconds):
    ess = float(az.ess(xr.Dataset({"x": (("chain", "draw"), trace)}))["x"])
    print(
        f"{name:14} {1e3 * seconds / trace.shape[1]:7.2f} ms a sweep, mean log joint "
        f"{trace.mean():.1f}, ESS {ess:6.0f} in {seconds:5.1f} s: {ess / seconds:7.1f} a second"
    )
    return ess / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default=PLANTED)
    parser.add_argument("--sweeps", type=int, default=2000, help="ours makes ten times as many")
    options = parser.parse_args()
    numpyro.enable_x64()
    ours = {}
    for name, moves in (("local moves", cc.DEFAULT_MOVES[:3]), ("default moves", None)):
        warm = cc.fit(options.table, chains=CHAINS, draws=1, thin=1, moves=moves)
        fit = warm.extend(10 * options.sweeps)
        seconds = fit.seconds["sampling"] - warm.seconds["sampling"]
        ours[name] = report(name, fit.run.draws.log_joint, seconds)
    start = fit.run.draws[:, -1]
    stock = report("stock NumPyro", *run_stock(fit.table.values, start, options.sweeps))
    for name, rate in ours.items():
        print(f"Effective draws a second, {name} over stock: {rate / stock:.0f}")


if __name__ == "__main__":
    main()

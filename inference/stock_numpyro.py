"""Effective draws a second: this sampler against stock NumPyro's discrete Gibbs.

    python inference/stock_numpyro.py [TABLE]

The stock side gets every advantage: a model collapsed by hand, few sticks, and a start taken
from our posterior draws. Each side runs two chains, one to a core, and neither compiling
nor warm-up is timed. The sides take turns, so that a change in the machine's speed affects both.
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
from ppl_crosscat.runner.chains import Chains

ALPHA, DELTA = 0.5, 0.25
SYSTEMS, CATEGORIES, CHAINS, TURNS = 6, 8, 2, 10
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


def stock_sampler(values, start, sweeps, seed):
    """A function that makes that many more sweeps, and gives the chains' log joints."""
    kernel = DiscreteGibbs(collapsed)
    states = []
    for chain in range(CHAINS):
        rows = start.categories[chain, :SYSTEMS].clip(0, CATEGORIES - 1)
        initial = {
            "system": start.systems[chain].clip(0, SYSTEMS - 1).astype(int),
            "category": np.pad(rows, ((0, SYSTEMS - len(rows)), (0, 0))).astype(int),
        }
        states.append(kernel.init(jax.random.key(CHAINS * seed + chain), 0, initial, (values,), {}))

    def step(state, _):
        state = kernel.sample(state, (values,), {})
        return state, log_joint(values, **state.z)

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=sweeps))
    compiled = run.lower(states[0]).compile()

    def advance(chain):
        states[chain], trace = compiled(states[chain])
        return np.asarray(trace)

    def sample():
        with ThreadPoolExecutor(CHAINS) as pool:
            return np.array(list(pool.map(advance, range(CHAINS))))

    return sample


def report(name, trace, seconds):
    ess = float(az.ess(xr.Dataset({"x": (("chain", "draw"), trace)}))["x"])
    print(
        f"{name:14} {1e3 * seconds / trace.size:7.2f} ms a sweep, mean log joint "
        f"{trace.mean():.1f}, ESS {ess:6.0f} in {seconds:5.1f} s: {ess / seconds:7.1f} a second"
    )
    return ess / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default=PLANTED)
    parser.add_argument("--sweeps", type=int, default=300, help="ours makes ten times as many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    numpyro.enable_x64()
    fit, sweeps = (
        cc.fit(options.table, chains=CHAINS, draws=1, thin=1, seed=options.seed),
        options.sweeps // TURNS,
    )
    sampler, run = fit.last_run()
    chains = Chains(sampler, run.states)
    sampler.sample(chains, 1, 1)
    sides = {
        "default moves": lambda: sampler.sample(chains, 10 * sweeps, 1).log_joint,
        "stock NumPyro": stock_sampler(
            fit.table.values, fit.run.draws[:, -1], sweeps, options.seed
        ),
    }
    traces, seconds = {name: [] for name in sides}, dict.fromkeys(sides, 0.0)
    for name, sample in [*sides.items()] * TURNS:
        began = time.process_time()
        traces[name].append(sample())
        seconds[name] += time.process_time() - began
    ours, stock = (report(name, np.hstack(traces[name]), seconds[name]) for name in sides)
    print(f"Effective draws a second, over stock: {ours / stock:.0f}")


if __name__ == "__main__":
    main()

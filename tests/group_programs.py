"""Programs with values for each system or category, each with its log joints by plain sums."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
from general_programs import (
    CELLS,
    STICKS,
    TABLE,
    cells_given,
    cross_cut,
    delta_by_system,
    mean_by_category,
    partitions,
    plain_system,
    with_delta,
    with_times,
)
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

import ppl_crosscat as cc

NUMBERS = cc.read_table(
    [[0.1, 0.3, 3.0], [0.3, 0.2, -2.5], [1.9, None, 0.4], [2.2, 1.7, 5.1]],
    types=dict.fromkeys(TABLE.features, "number"),
)
SHOWN, TIMES = np.array([0, 0, 1, 3, 2, 3]), np.array([1.3, 1.0, 0.8, -0.4, -1.0, -0.7])


def nodes(distribution, count=60):
    """Gauss-Legendre nodes over its quantiles, and their log weights."""
    places, weights = np.polynomial.legendre.leggauss(count)
    return distribution.ppf((places + 1) / 2), np.log(weights / 2)


def both_by_system(table):
    with numpyro.plate("systems", STICKS):
        alpha = numpyro.sample("alpha", dist.Gamma(1, 1))
        delta = numpyro.sample("delta", dist.Gamma(2, 4))
    systems, categories = partitions(table, alpha)
    cc.observe("cells", table, cc.BetaBernoulli(delta[systems.assignments]), systems, categories)


def mixed_crp(sort, prior, power=0):
    """With `power`, the expectation of alpha to that power is taken along."""
    alphas, weights = nodes(prior)
    return logsumexp([oracle.log_crp(sort, x) for x in alphas] + weights, b=alphas**power)


def with_both(sort, features):
    return mixed_crp(sort, stats.gamma(1)) + with_delta(sort, features) - oracle.log_crp(sort, 0.5)


def alpha_around_a_mean(table):
    centre = numpyro.sample("centre", dist.Normal(0, 1))
    offset = numpyro.sample("offset", dist.Normal(0, 1).expand([STICKS]))
    alpha = numpyro.deterministic("alpha", jnp.exp(centre + 0.7 * offset))
    cc.observe("cells", table, cc.BetaBernoulli(0.25), *partitions(table, alpha))


def around_a_mean():
    centres, weights = nodes(stats.norm(), 24)

    @functools.cache
    def prior(sort):
        return np.array([mixed_crp(sort, stats.lognorm(0.7, scale=np.exp(x))) for x in centres])

    scores = cross_cut(lambda sort, features: prior(sort) + cells_given(sort, features))
    return {key: logsumexp(x + weights) for key, x in scores.items()}


def noise_by_system(table):
    """The statistics of its cells depend on the system's value."""
    systems, categories = partitions(table)
    noise = numpyro.sample("noise", dist.LogNormal(0, 1).expand([STICKS]))
    cc.observe("cells", table, cc.Normal(1, noise[systems.assignments]), systems, categories)


def with_noise(sort, features):
    scales, total = nodes(stats.lognorm(1))
    for j, k in itertools.product(features, set(sort)):
        own = NUMBERS.values[np.equal(sort, k), j]
        if n := len(own := own[~np.isnan(own)]):
            shape = np.eye(n) + 1
            total = total + [
                stats.multivariate_t(np.ones(n), x**2 * shape, 3).logpdf(own) for x in scales
            ]
    return oracle.log_crp(sort, 0.5) + logsumexp(total)


def counted(table, each=False):
    count = 1 + numpyro.sample("extra", dist.Poisson(1.0).expand([STICKS] if each else []))
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5), sticks=STICKS)
    prior = cc.FiniteDirichlet(count, 1.0 * count)
    categories = cc.partition("category", table.objects, prior, systems, sticks=STICKS)
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)


def with_counts(sort, features):
    """For 1 to 14 categories, whose weights are uniform."""
    counts, sizes = np.arange(1, 15), np.bincount(sort)
    labellings = np.where(
        counts >= len(sizes), gammaln(counts + 1) - gammaln(abs(counts - len(sizes)) + 1), -np.inf
    )
    prior = labellings + gammaln(counts) - gammaln(counts + len(sort)) + gammaln(sizes + 1).sum()
    return prior + cells_given(sort, features)


COUNTS = stats.poisson(1).logpmf(range(14))


def trials_by_category(table):
    """Several times for some objects, in the last feature's system, with learned noise."""
    systems, categories = partitions(table)
    noise = numpyro.sample("noise", dist.LogNormal(-1, 0.5))
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([STICKS, STICKS]))
    system = systems.assignments[-1]
    expected = mean[system, categories.assignments[system]][SHOWN]
    numpyro.sample("times", dist.Normal(expected, noise), obs=TIMES)
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)


def with_trials(sort, features):
    if 2 not in features:
        return plain_system(sort, features)
    (noises, weights), own = nodes(stats.lognorm(0.5, scale=np.exp(-1))), np.array(sort)[SHOWN]
    covariances = (np.equal.outer(own, own) + x**2 * np.eye(len(own)) for x in noises)
    times = [stats.multivariate_normal(cov=x).logpdf(TIMES) for x in covariances]
    return plain_system(sort, features) + logsumexp(times + weights)


def in_full():
    scales, weights = nodes(stats.lognorm(1))

    def feature(j, sort):
        total, deltas = weights, scales / 4
        for k in set(sort):
            ones, zeros = ((CELLS[np.equal(sort, k), j] == x).sum() for x in (1, 0))
            total = total + betaln(deltas + ones, deltas + zeros) - betaln(deltas, deltas)
        return logsumexp(total)

    def system(sort, features):
        return mixed_crp(sort, stats.gamma(1)) + sum(feature(j, sort) for j in features)

    return {
        key: x - oracle.log_crp(key[0], 0.5) + mixed_crp(key[0], stats.gamma(1))
        for key, x in cross_cut(system).items()
    }


# Each program, its table, and a function that gives the log joint of every (systems, sorts).
CASES = {
    "delta_by_system": (delta_by_system, TABLE, lambda: cross_cut(with_delta)),
    "both_by_system": (both_by_system, TABLE, lambda: cross_cut(with_both)),
    "alpha_around_a_mean": (alpha_around_a_mean, TABLE, around_a_mean),
    "noise_by_system": (noise_by_system, NUMBERS, lambda: cross_cut(with_noise)),
    "one_count": (
        counted,
        TABLE,
        lambda: {key: logsumexp(x + COUNTS) for key, x in cross_cut(with_counts).items()},
    ),
    "count_by_system": (
        functools.partial(counted, each=True),
        TABLE,
        lambda: cross_cut(lambda *system: logsumexp(with_counts(*system) + COUNTS)),
    ),
    "mean_by_category": (mean_by_category, TABLE, lambda: cross_cut(with_times)),
    "trials_by_category": (trials_by_category, TABLE, lambda: cross_cut(with_trials)),
    "full_crosscat": (cc.full_crosscat, TABLE, in_full),
}

"""Programs for the general sampler, each with the log joint of its solutions by plain sums."""

import functools
import itertools
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
from folders import ROOT
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import ppl_crosscat as cc

TABLE = cc.read_table([[1, 1, 0], [1, 1, 1], [0, None, 0], [0, 0, 1]])
CELLS, SORTS = TABLE.values, oracle.partitions(4)
PLACES, TIMES = np.array([0.0, 2.0, 0.3, 1.5]), np.array([1.3, 0.8, -1.0, -0.7])
STICKS = 9


def example(name):
    return str(ROOT / "models" / f"{name}.py")


def partitions(table, alpha=0.5):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5), sticks=STICKS)
    prior = cc.DirichletProcess(alpha)
    return systems, cc.partition("category", table.objects, prior, systems, sticks=STICKS)


def delta_by_system(table):
    systems, categories = partitions(table)
    delta = numpyro.sample("delta", dist.Gamma(2, 4).expand([STICKS]))
    cc.observe("cells", table, cc.BetaBernoulli(delta[systems.assignments]), systems, categories)


def mean_by_category(table):
    systems, categories = partitions(table)
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([STICKS]))
    sort = categories.assignments[systems.assignments[0]]
    numpyro.sample("times", dist.Normal(mean[sort], 0.5), obs=TIMES)
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)


def delta_by_size(table):
    systems, categories = partitions(table)
    sizes = (systems.assignments == systems.assignments[:, None]).sum(1)
    cc.observe("cells", table, cc.BetaBernoulli(1 / sizes**2), systems, categories)


def linked(table):
    """Each object links to one nearby, and those that are connected form a category."""
    n = len(PLACES)
    link = numpyro.sample("link", dist.Categorical(logits=-abs(PLACES[:, None] - PLACES)))
    edges = jnp.eye(n) + jax.nn.one_hot(link, n)
    category = (jnp.linalg.matrix_power(edges + edges.T, n) > 0).argmax(1)
    rate = numpyro.sample("rate", dist.Beta(0.25, 0.25).expand([n, table.shape[1]]))
    numpyro.sample("cells", dist.Bernoulli(rate[category]), obs=table.values)


def mixture(table, groups=3, cells=dist.Bernoulli):
    """With sticks, and the rates looked up by a matrix product."""
    f = table.shape[1]
    z = cc.partition("z", table.objects, cc.DirichletProcess(1.5), sticks=groups).assignments
    rate = numpyro.sample("rate", dist.Beta(0.4, 0.7).expand([groups, f]))
    numpyro.sample("cells", cells(jax.nn.one_hot(z, groups) @ rate), obs=table.values)


def log_mixture(z, cells=CELLS, groups=3):
    """Of the labels themselves, and not only of their partition."""
    z, total = np.array(z), 0.0
    for k in range(groups - 1):
        taken, later = (z == k).sum(), (z > k).sum()
        total += stats.betabinom(taken + later, 1, 1.5).logpmf(taken) - _log_choose(taken, later)
    for k, column in itertools.product(range(groups), cells.T):
        ones, zeros = (column[z == k] == 1).sum(), (column[z == k] == 0).sum()
        total += stats.betabinom(ones + zeros, 0.4, 0.7).logpmf(ones) - _log_choose(ones, zeros)
    return total


def _log_choose(a, b):
    return stats.binom(a + b, 0.5).logpmf(a) + (a + b) * np.log(2)


def cells_given(sort, features=range(3), delta=0.25):
    return sum(oracle.log_feature(CELLS[:, j], sort, delta) for j in features)


def cross_cut(log_system):
    """From the log probability of a system's sort and cells, or an array of those."""
    log_system, scores = functools.cache(log_system), {}
    for systems in oracle.partitions(3):
        own = [tuple(np.flatnonzero(np.equal(systems, s))) for s in range(max(systems) + 1)]
        for sorts in itertools.product(SORTS, repeat=len(own)):
            scores[systems, sorts] = oracle.log_crp(systems, 0.5) + sum(map(log_system, sorts, own))
    return scores


def plain_system(sort, features):
    return oracle.log_crp(sort, 0.5) + cells_given(sort, features)


def with_delta(sort, features):
    deltas = stats.gamma(2, scale=1 / 4).ppf((np.arange(200) + 0.5) / 200)
    cells = logsumexp([cells_given(sort, features, x) for x in deltas], b=1 / 200)
    return oracle.log_crp(sort, 0.5) + cells


def with_times(sort, features):
    covariance = np.equal.outer(sort, sort) + 0.25 * np.eye(4)
    times = stats.multivariate_normal(cov=covariance).logpdf(TIMES)
    return plain_system(sort, features) + (0 in features) * times


def normal_grid(points, axes):
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    places = np.array(list(itertools.product(range(points), repeat=axes)))
    return nodes[places], (weights / weights.sum())[places].prod(1)


def biased():
    (bias, weights), (logit, own_weights) = normal_grid(5, 4), normal_grid(30, 1)
    chance = expit(bias[:, :, None] + 2 * logit[:, 0])

    def system(sort, features):
        total = oracle.log_crp(sort, 0.5)
        for j, k in itertools.product(features, set(sort)):
            each = np.where(CELLS[:, j, None] == 1, chance, 1 - chance)
            members = np.equal(sort, k) & ~np.isnan(CELLS[:, j])
            total = total + np.log(each[:, members].prod(1) @ own_weights)
        return total

    return {key: logsumexp(x, b=weights) for key, x in cross_cut(system).items()}


def one_system(pairs):
    """From sorts with log joints, which may repeat."""
    scores = defaultdict(lambda: -np.inf)
    for labels, score in pairs:
        key = (0, 0, 0), (oracle.renumbered(labels),)
        scores[key] = np.logaddexp(scores[key], score)
    return scores


def by_covariate():
    slopes, weights = normal_grid(9, 4)
    chances = softmax(np.linspace(-1, 1, 4)[:, None] * 2 * slopes[:, None], -1)
    for z in itertools.product(range(4), repeat=4):
        yield z, np.log(chances[:, range(4), z].prod(1) @ weights) + cells_given(z)


def by_links():
    chances = softmax(-abs(PLACES[:, None] - PLACES), 1)
    for links in itertools.product(range(4), repeat=4):
        labels = np.arange(4)
        for one, other in enumerate(links):
            labels[labels == labels[one]] = labels[other]
        yield labels, np.log(chances[range(4), links]).sum() + cells_given(labels)


def by_blocks():
    for kinds, clusters in itertools.product(SORTS, oracle.partitions(3)):
        blocks = np.add.outer(3 * np.array(kinds), clusters).ravel()
        prior = oracle.log_crp(kinds, 0.5) + oracle.log_crp(clusters, 0.5)
        yield kinds, prior + oracle.log_feature(CELLS.ravel(), blocks, 0.25)


def by_levels():
    scores = defaultdict(lambda: -np.inf)
    for broad, narrow in itertools.product(SORTS, SORTS):
        if len(set(zip(broad, narrow, strict=True))) > len(set(narrow)):
            continue
        within = [np.array(narrow)[np.equal(broad, k)] for k in set(broad)]
        prior = sum(oracle.log_crp(x, 0.5) for x in (broad, *within)) + 3 * np.log(0.5)
        for specific in itertools.product((0, 1), repeat=3):
            key = oracle.solution(specific, (broad, narrow))
            cells = sum(cells_given((broad, narrow)[x], [j]) for j, x in enumerate(specific))
            scores[key] = np.logaddexp(scores[key], prior + cells)
    return scores


# Each program, and a function that gives the log joint of every (systems, sorts).
CASES = {
    "by_hand": (example("by_hand"), lambda: oracle.joint(CELLS)),
    "delta_by_system": (delta_by_system, lambda: cross_cut(with_delta)),
    "delta_by_size": (
        delta_by_size,
        lambda: cross_cut(
            lambda w, own: oracle.log_crp(w, 0.5) + cells_given(w, own, len(own) ** -2)
        ),
    ),
    "mean_by_category": (mean_by_category, lambda: cross_cut(with_times)),
    "object_bias": (example("object_bias"), biased),
    "covariate": (example("covariate"), lambda: one_system(by_covariate())),
    "linked": (linked, lambda: one_system(by_links())),
    "relational": (example("relational"), lambda: one_system(by_blocks())),
    "nested": (example("nested"), by_levels),
}


def answers(scores):
    """The log evidence, `same_system`, and `same_category` in the first feature's system."""
    total = logsumexp(list(scores.values()))
    features = sum(np.exp(x - total) * np.equal.outer(s, s) for (s, _), x in scores.items())
    objects = sum(np.exp(x - total) * np.equal.outer(c[0], c[0]) for (_, c), x in scores.items())
    return total, features, objects


def assert_posterior(fit, features, objects):
    # The pairs that mix worst have the largest error.
    error = 4.5 * max(fit.diagnostics.quantities["mcse"].filter(like="same_").max(), 0.008)
    assert fit.diagnostics.converged, fit.diagnostics.verdict
    np.testing.assert_allclose(fit.same_system(), features, atol=error)
    np.testing.assert_allclose(fit.same_category("feature1"), objects, atol=error)

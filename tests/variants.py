"""Edited programs, each beside its probabilities worked out with SciPy and no code of ours."""

import itertools
import math
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
from formulas import (
    BERNOULLI,
    CRP,
    beta_binomial,
    categorical,
    finite,
    log_column,
    logit_normal,
    normal,
    ordinal,
    pitman_yor,
    poisson,
    student_with_unknown_scale,
)
from scipy import special, stats

import ppl_crosscat as cc

nan = np.nan
BINARY = np.array([[1, 1, 0], [1, nan, 0], [0, 1, 1], [0, 0, 1]])
COUNTS = np.array([[9, 7, 1], [8, nan, 2], [4, 8, 5], [5, 3, 3]])
MEASURES = np.array([[0.3, 1.9, -1], [0.8, nan, 2.5], [-2, 1.1, 2], [-1.4, -0.7, -0.6]])
RATINGS = np.array([[4, 3, 0], [3, nan, 1], [0, 1, 4], [1, 1, 4]])
MIXED = np.array([[2, 3.5, 0, 1], [2, nan, 4, 1], [0, 7.25, 5, 0]])


def solutions(shape):
    for systems in oracle.partitions(shape[1]):
        for sorts in itertools.product(oracle.partitions(shape[0]), repeat=max(systems) + 1):
            yield systems, sorts


def both(log_prob):
    return lambda systems, sorts: log_prob(systems) + sum(map(log_prob, sorts))


def each(*marginals):
    """The log probability of a feature given a sort, with one marginal for all or for each."""
    return lambda f, column, sort: log_column(marginals[f % len(marginals)], column, sort)


class Variant(NamedTuple):
    program: Any
    values: np.ndarray
    log_prior: Any  # of (systems, sorts), up to a constant
    log_feature: Any
    tolerance: float = 1e-8  # of the engine's scores


@cache
def truth(name):
    """The log evidence, and each solution's posterior probability."""
    variant = VARIANTS[name]
    fit = cache(lambda f, sort: variant.log_feature(f, variant.values[:, f], sort))
    priors = {
        solution: variant.log_prior(*solution) for solution in solutions(variant.values.shape)
    }
    scores = {
        (systems, sorts): prior + sum(fit(f, sorts[s]) for f, s in enumerate(systems))
        for (systems, sorts), prior in priors.items()
        if prior > -math.inf
    }
    total = special.logsumexp(list(scores.values()))
    posterior = {solution: math.exp(score - total) for solution, score in scores.items()}
    return total - special.logsumexp(list(priors.values())), posterior


def assert_follows(draws, posterior):
    """The likeliest solutions one by one, and all of them by their numbers of groups."""
    found = list(map(oracle.solution, draws.flat().systems, draws.flat().categories))
    assert set(found) <= set(posterior)
    events = [lambda s, top=top: s == top for top in sorted(posterior, key=posterior.get)[-8:]]
    events += [lambda s: len(s[1]), lambda s: sum(map(max, s[1])), lambda s: s[0][0] == s[0][1]]
    traces = np.array([[event(s) for event in events] for s in found], float)
    expected = [sum(p * event(s) for s, p in posterior.items()) for event in events]
    traces = traces.reshape(*draws.log_joint.shape, -1)
    assert np.abs(oracle.z_scores(traces, np.round(expected, 9), batches=20)).max() < 4.5


def edit(family=None, systems=None, categories=None, sticks=None):
    def program(table):
        first = cc.partition(
            "system", table.features, systems or cc.DirichletProcess(0.5), sticks=sticks
        )
        prior = categories or systems or cc.DirichletProcess(0.5)
        second = cc.partition("category", table.objects, prior, within=first, sticks=sticks)
        cc.observe("cells", table, family or cc.BetaBernoulli(0.25), first, second)

    return program


class LogitNormal(cc.CellFamily):
    def __init__(self, mean, scale):
        self.mean, self.scale = mean, scale

    def prior(self):
        return {"logit": dist.Normal(self.mean, self.scale)}

    def likelihood(self, logit):
        return dist.Bernoulli(logits=logit)


class Student(cc.CellFamily):
    def prior(self):
        return {"centre": dist.Normal(0.0, 2.0), "scale": dist.Gamma(4.0, 4.0)}

    def likelihood(self, centre, scale):
        return dist.StudentT(4.0, centre, scale)


class OtherPrior(cc.BetaBernoulli):
    """The marginal that it inherits no longer holds."""

    def prior(self):
        return {"rate": dist.Beta(0.4, 2.0)}


def mixed(table):
    prior, (kind, size, count, flag) = cc.FiniteDirichlet(2, 1.5), table.features
    systems = cc.partition("system", table.features, cc.FiniteDirichlet(3, 2.0))
    categories = cc.partition("category", table.objects, prior, within=systems)
    cc.observe("flag", table, cc.BetaBernoulli(0.3, 1.2), systems, categories, [flag])
    cc.observe("size", table, cc.Normal(5, 2, 0.5, 4), systems, categories, [size])
    cc.observe("kind", table, cc.DirichletCategorical(3, 0.4), systems, categories, [kind])
    cc.observe("count", table, cc.GammaPoisson(2, 0.7), systems, categories, [count])


OBJECT_LABELS = {"object1": "a", "object2": None, "object3": "b", "object4": "a"}


def _as_labelled(sort):
    return sort[0] == sort[3] != sort[2]


def _known_in_one_system(systems, sorts):
    allowed = systems[0] != systems[2] and _as_labelled(sorts[systems[1]])
    return both(pitman_yor(0.8, 0.2))(systems, sorts) if allowed else -math.inf


def _known_in_every_system(systems, sorts):
    if systems[1] != systems[2] or not all(map(_as_labelled, sorts)):
        return -math.inf
    known = special.logsumexp([CRP(sort) for sort in oracle.partitions(4) if _as_labelled(sort)])
    return both(CRP)(systems, sorts) - len(sorts) * known


def learned(table):
    prior = cc.DirichletProcess(numpyro.sample("alpha", dist.Gamma(2.0, 2.0)))
    with numpyro.plate("features", 3):
        delta = numpyro.sample("delta", dist.LogNormal(-1.0, 1.0))
        lopsided = numpyro.sample("lopsided", dist.Bernoulli(0.3))
    numpyro.deterministic("twice", 2 * delta)
    family = cc.BetaBernoulli(delta, jnp.where(lopsided, 5.0, delta))
    systems = cc.partition("system", table.features, prior, sticks=30)
    categories = cc.partition("category", table.objects, prior, systems, sticks=30)
    cc.observe("cells", table, family, systems, categories)


def _expectation(distribution, function, n=48):
    nodes, weights = special.roots_legendre(n)
    # Bunched at the ends, where the quantile function is steep.
    quantiles, slope = (1 + np.sin(np.pi / 2 * nodes)) / 2, np.pi / 4 * np.cos(np.pi / 2 * nodes)
    return sum(
        w * function(x) for x, w in zip(distribution.ppf(quantiles), weights * slope, strict=True)
    )


@cache
def over_alpha(sizes, power=0):
    """log E[alpha^power p(partitions | alpha)], which depends on them only by their sizes."""
    labels = [np.repeat(np.arange(len(own)), own).tolist() for own in sizes]
    density = lambda a: a**power * math.exp(sum(oracle.log_crp(x, a) for x in labels))  # noqa: E731
    return math.log(_expectation(stats.gamma(2, scale=0.5), density))


def sizes_of(systems, sorts):
    return tuple(sorted(tuple(sorted(Counter(labels).values())) for labels in (systems, *sorts)))


def _over_delta(f, column, sort):
    def density(delta):
        both_ways = (log_column(beta_binomial(1, delta, b), column, sort) for b in (delta, 5))
        return np.exp([*both_ways]) @ [0.7, 0.3]

    return math.log(_expectation(stats.lognorm(1, scale=math.exp(-1)), density, 24))


def moving(table):
    """The statistics themselves depend on a learned value."""
    edit(cc.Normal(numpyro.sample("mean", dist.Normal(jnp.zeros(3), 1.5)), 0.8, 2.0))(table)


def _over_mean(f, column, sort):
    density = lambda mean: math.exp(log_column(normal(mean, 0.8, 2, 3), column, sort))  # noqa: E731
    return math.log(_expectation(stats.norm(0, 1.5), density))


def weighed(table):
    """A hard constraint, a factor on both levels, and an observed site with a learned slope."""
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), within=systems)
    z, sorts = systems.assignments, categories.assignments
    numpyro.factor("apart", jnp.where(sorts[z[0], 0] == sorts[z[0], 3], -jnp.inf, 0.0))
    numpyro.factor("crossed", 1.5 * (z[1] != z[2]) * (sorts[z[2], 1] == sorts[z[2], 2]))
    slope = numpyro.sample("slope", dist.Normal(0.0, 2.0))
    numpyro.sample("rating", dist.Normal(slope * (z[0] != z[1]), 1.0), obs=2.5)
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)


def _with_factors(z, sorts):
    if sorts[z[0]][0] == sorts[z[0]][3]:
        return -math.inf
    return both(CRP)(z, sorts) + 1.5 * (z[1] != z[2]) * (sorts[z[2]][1] == sorts[z[2]][2])


def _tilted_prior(z, sorts):
    variance = 1 + 4 * (z[0] != z[1])
    return _with_factors(z, sorts) - 2.5**2 / 2 / variance - math.log(2 * math.pi * variance) / 2


def log_rating():
    """Its probability under the prior with the factors, which `truth` divides out."""
    weights = [[f(*s) for s in solutions(BINARY.shape)] for f in (_tilted_prior, _with_factors)]
    return np.subtract(*special.logsumexp(weights, axis=1))


_PY = cc.PitmanYor(0.8, 0.2)
FIXED = {
    "Pitman-Yor": Variant(
        edit(systems=cc.PitmanYor(0.5, 0.5)), BINARY, both(pitman_yor(0.5, 0.5)), each(BERNOULLI)
    ),
    "ten trials": Variant(
        edit(cc.BetaBinomial(10, 0.25)), COUNTS, both(CRP), each(beta_binomial(10, 0.25, 0.25))
    ),
    "mixed and finite": Variant(
        mixed,
        MIXED,
        lambda systems, sorts: finite(3, 2.0)(systems) + sum(map(finite(2, 1.5), sorts)),
        each(
            categorical(3, 0.4), normal(5, 2, 0.5, 4), poisson(2, 0.7), beta_binomial(1, 0.3, 1.2)
        ),
        1e-6,
    ),
    "known in one system, logit-normal": Variant(
        edit(
            LogitNormal(0.5, 3.0),
            cc.Known({"feature1": 1, "feature3": 2}, _PY),
            cc.Known(OBJECT_LABELS, _PY, feature="feature2"),
            sticks=20,
        ),
        BINARY,
        _known_in_one_system,
        each(logit_normal(0.5, 3)),
        2e-3,
    ),
    "known in every system, Student t": Variant(
        edit(
            Student(),
            cc.Known({"feature2": "x", "feature3": "x"}, cc.DirichletProcess(0.5)),
            cc.Known(OBJECT_LABELS, cc.DirichletProcess(0.5)),
        ),
        MEASURES,
        _known_in_every_system,
        each(student_with_unknown_scale),
        2e-3,
    ),
}
# The moves see these only through their scores, which the sampled variants cover.
SCORED = {
    "Poisson": Variant(
        edit(cc.GammaPoisson(2, 0.7)), COUNTS, both(CRP), each(poisson(2, 0.7)), 1e-6
    ),
    "normal for each feature": Variant(
        edit(cc.Normal([0, 1, -1], [1, 2, 0.5], [1, 0.2, 3], [3, 1, 8])),
        MEASURES,
        both(CRP),
        each(normal(0, 1, 1, 3), normal(1, 2, 0.2, 1), normal(-1, 0.5, 3, 8)),
    ),
    "categorical for each feature": Variant(
        edit(cc.DirichletCategorical(10, [0.1, 1, 3])),
        COUNTS,
        both(CRP),
        each(*(categorical(10, delta) for delta in (0.1, 1, 3))),
    ),
    "values of their own": Variant(
        edit(cc.DirichletCategorical([[7, -2], [0, 1, 5, 9], [3]], [0.3, 0.1, 1])),
        np.array([[7, 9, 3], [7, 9, np.nan], [-2, 0, 3], [np.nan, 5, 3]]),
        both(CRP),
        each(categorical(2, 0.3), categorical(4, 0.1), categorical(1, 1)),
    ),
    "ratings on one scale": Variant(
        edit(cc.Ordinal(5, 0.25)), RATINGS, both(CRP), each(ordinal(range(5), 0.25))
    ),
    "ratings on several scales": Variant(
        edit(cc.Ordinal([range(5), [1, 2, 3], range(-2, 5)], [0.25, 1, 0.1])),
        RATINGS,
        both(CRP),
        each(ordinal(range(5), 0.25), ordinal([1, 2, 3], 1), ordinal(range(-2, 5), 0.1)),
    ),
    "trials for each feature": Variant(
        edit(cc.BetaBinomial([9, 12, 5], 2, 0.5)),
        COUNTS,
        both(CRP),
        each(*(beta_binomial(n, 2, 0.5) for n in (9, 12, 5))),
    ),
    "another prior on a built-in family": Variant(
        edit(OtherPrior(0.25)), BINARY, both(CRP), each(beta_binomial(1, 0.4, 2)), 2e-3
    ),
}
GENERAL = {
    "learned": Variant(learned, BINARY, lambda *s: over_alpha(sizes_of(*s)), _over_delta),
    "moving": Variant(moving, MEASURES, both(CRP), _over_mean),
    "weighed": Variant(weighed, BINARY, _tilted_prior, each(BERNOULLI)),
}
VARIANTS = FIXED | SCORED | GENERAL

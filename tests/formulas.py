"""Partition priors and cell marginals by SciPy, sharing no code with the engine."""

import math
from collections import Counter
from functools import cache

import numpy as np
from scipy import integrate, special, stats


def pitman_yor(alpha, discount):
    def log_prob(labels):
        total, sizes = 0.0, Counter()
        for i, label in enumerate(labels):
            weight = sizes[label] - discount if label in sizes else alpha + len(sizes) * discount
            total += math.log(weight / (i + alpha))
            sizes[label] += 1
        return total

    return log_prob


def finite(groups, alpha):
    def log_prob(labels):
        """The probability of one labelling, times the number of labellings."""
        sizes = np.bincount(labels, minlength=groups)
        if len(sizes) > groups:
            return -math.inf
        rising = special.poch(alpha / groups, sizes).prod() / special.poch(alpha, len(labels))
        return math.log(rising * math.perm(groups, max(labels) + 1))

    return log_prob


CRP = pitman_yor(0.5, 0)


def by_integral(prior, likelihood, low, high):
    """The marginal of some cells under a prior on one number."""

    @cache
    def log_prob(cells):
        density = lambda x: prior(x) * np.prod(likelihood(np.array(cells), x))  # noqa: E731
        return math.log(integrate.quad(density, low, high, epsabs=0, epsrel=1e-9, limit=200)[0])

    return log_prob


def beta_binomial(trials, a, b):
    def log_prob(cells):
        ones = np.cumsum([0, *cells])[:-1]
        zeros = trials * np.arange(len(cells)) - ones
        return stats.betabinom.logpmf(cells, trials, a + ones, b + zeros).sum()

    return cache(log_prob)


def categorical(n_values, delta):
    return lambda cells: sum(
        math.log((cells[:i].count(x) + delta) / (i + n_values * delta)) for i, x in enumerate(cells)
    )


def ordinal(levels, delta):
    def given_typical(cells, typical):
        steps = np.abs(np.arange(len(levels)) - typical)
        weights = 4 * delta / 81 ** (steps / (len(levels) - 1))
        return math.prod(
            (cells[:i].count(x) + weights[levels.index(x)]) / (i + weights.sum())
            for i, x in enumerate(cells)
        )

    return lambda cells: math.log(np.mean([given_typical(cells, m) for m in range(len(levels))]))


def normal(mean, scale, weight, dof):
    def log_prob(cells):
        shape = scale**2 * (np.eye(len(cells)) + 1 / weight)
        return stats.multivariate_t(np.full(len(cells), mean), shape, dof).logpdf(cells)

    return cache(log_prob)


def poisson(shape, rate):
    return by_integral(stats.gamma(shape, scale=1 / rate).pdf, stats.poisson.pmf, 0, 200)


def logit_normal(mean, scale):
    likelihood = lambda cells, logit: special.expit((2 * cells - 1) * logit)  # noqa: E731
    return by_integral(stats.norm(mean, scale).pdf, likelihood, -60, 60)


@cache
def student_with_unknown_scale(cells):
    """Location Normal(0, 2), scale Gamma(4, 4), 4 degrees of freedom; by Simpson's rule."""
    centre, scale = np.linspace(-12, 12, 1201)[:, None], np.linspace(0.01, 6, 301)
    density = stats.norm(0, 2).pdf(centre) * stats.gamma(4, scale=0.25).pdf(scale)
    for cell in cells:
        density = density * 0.375 / scale * (1 + ((cell - centre) / scale) ** 2 / 4) ** -2.5
    return math.log(integrate.simpson(integrate.simpson(density, x=scale), x=centre[:, 0]))


BERNOULLI = beta_binomial(1, 0.25, 0.25)


def log_column(marginal, column, sort):
    groups = [column[(np.array(sort) == k) & ~np.isnan(column)] for k in set(sort)]
    return sum(marginal(tuple(cells)) for cells in groups if len(cells))

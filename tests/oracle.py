"""The paper's equations in plain Python, sharing no code with the package."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
from scipy import stats


def partitions(n):
    if n == 0:
        return [()]
    return [(*p, k) for p in partitions(n - 1) for k in range(max(p, default=-1) + 2)]


def renumbered(labels):
    seen = {}
    return tuple(seen.setdefault(int(label), len(seen)) for label in labels)


def log_crp(labels, alpha):
    """Equation 3, one customer at a time. An alpha of 0 stands for a single group."""
    total, sizes = 0.0, Counter()
    for i, label in enumerate(labels):
        weight = sizes[label] or alpha
        if i:
            total += math.log(weight / (i + alpha)) if weight else -math.inf
        sizes[label] += 1
    return total


def log_feature(column, sort, delta):
    """Equation 4, one cell at a time."""
    total, counts = 0.0, defaultdict(Counter)
    for value, category in zip(column, sort, strict=True):
        if not math.isnan(value):
            seen = counts[category]
            total += math.log((seen[value] + delta) / (seen.total() + 2 * delta))
            seen[value] += 1
    return total


def log_joint(values, systems, sorts, alpha_systems=0.5, alpha_categories=0.5, delta=0.25):
    """Equation 8."""
    deltas = np.broadcast_to(delta, len(systems))
    return (
        log_crp(systems, alpha_systems)
        + sum(log_crp(sort, alpha_categories) for sort in sorts)
        + sum(log_feature(values[:, f], sorts[s], deltas[f]) for f, s in enumerate(systems))
    )


def joint(values, **parameters):
    """Every possible solution's log joint, keyed by (systems, sorts)."""
    n_objects, n_features = values.shape
    scores = {
        (systems, sorts): log_joint(values, systems, sorts, **parameters)
        for systems in partitions(n_features)
        for sorts in itertools.product(partitions(n_objects), repeat=max(systems) + 1)
    }
    return {solution: score for solution, score in scores.items() if score > -math.inf}


def posterior(values, **parameters):
    scores = joint(values, **parameters)
    evidence = np.logaddexp.reduce(list(scores.values()))
    return {solution: math.exp(score - evidence) for solution, score in scores.items()}


def solution(systems, categories):
    """The key of `joint` for any labelling."""
    order = dict.fromkeys(int(system) for system in systems)
    return renumbered(systems), tuple(renumbered(categories[system]) for system in order)


def goodness_of_fit(outcomes, probabilities):
    """The chi-squared p-value of independent outcomes; rare ones are pooled by likelihood."""
    counts = Counter(outcomes)
    assert set(counts) <= set(probabilities)
    cells = [[0, 0.0]]
    for outcome in sorted(probabilities, key=probabilities.get):
        if cells[-1][1] >= 50:
            cells.append([0, 0.0])
        cells[-1][0] += counts[outcome]
        cells[-1][1] += probabilities[outcome] * counts.total()
    return stats.chisquare(*np.transpose(cells)).pvalue


def by_counts(outcomes, probabilities):
    """`goodness_of_fit` of the numbers of groups, which shows a small bias sooner."""

    def counts(solution):
        return len(solution[1]), sum(map(max, solution[1]))

    pooled = Counter()
    for each, probability in probabilities.items():
        pooled[counts(each)] += probability
    return goodness_of_fit(map(counts, outcomes), pooled)


def z_scores(traces, expected, batches=10):
    """Errors of the means of (chain, draw, ...) in standard errors from batch means."""
    means = traces.reshape(len(traces) * batches, -1, *traces.shape[2:]).mean(1)
    error = means.std(0, ddof=1) / math.sqrt(len(means))
    return (means.mean(0) - expected) / np.maximum(error, 1e-12)

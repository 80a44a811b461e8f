"""The paper's rival accounts in plain Python, sharing no code with the package.

Each returns its outcomes as {(subset of each system, features of each system): probability}.
"""

import itertools
import math
from collections import Counter, defaultdict
from functools import cache

import numpy as np
import oracle
from scipy.special import logsumexp, softmax

TENTHS = [k / 10 for k in range(1, 10)]


class Brute:
    def __init__(self, values, alpha=0.5, delta=0.25):
        self.values, self.alpha, self.delta = values, alpha, delta
        self.sorts, self.features = oracle.partitions(len(values)), range(values.shape[1])
        self.prior = np.array([oracle.log_crp(sort, alpha) for sort in self.sorts])
        self.fits = np.array(
            [[oracle.log_feature(c, w, delta) for c in values.T] for w in self.sorts]
        )
        sizes = range(1, len(self.features) + 1)
        self.subsets = [s for n in sizes for s in itertools.combinations(self.features, n)]

    def scores(self, subset):
        return self.prior + self.fits[:, list(subset)].sum(1)

    def best(self, subset):
        return np.flatnonzero(np.isclose(self.scores(subset), self.scores(subset).max(), 0, 1e-9))

    def weight(self, subset):
        return math.exp(oracle.log_crp([f in subset for f in self.features], self.alpha))

    def sort_probability(self, outcomes, feature=None):
        total = 0
        for (subsets, homes), p in outcomes.items():
            own = [s for s, home in zip(subsets, homes, strict=True) if feature in (None, *home)]
            total += sum(p * softmax(self.scores(subset)) / len(own) for subset in own)
        return total / total.sum()

    def same_system(self, outcomes):
        same = np.zeros((len(self.features),) * 2)
        for (_, homes), p in outcomes.items():
            for home in homes:
                same[np.ix_(home, home)] += p
        return np.maximum(same, np.eye(len(same)))

    def subset_attention(self, weighting="subset", max_size=10):
        extra = {
            "subset": lambda s: 1,
            "size": lambda s: 1 / math.comb(len(self.features), len(s)),
            "joint": lambda s: math.exp(logsumexp(self.scores(s))),
        }[weighting]
        return _attending(
            {s: self.weight(s) * extra(s) for s in self.subsets if len(s) <= max_size}
        )

    def complete_attention(self):
        """The log joint of every subset and sort."""
        total = sum(map(self.weight, self.subsets))
        rest = [sum(self.fits[0, f] for f in self.features if f not in s) for s in self.subsets]
        own = [self.scores(s) + math.log(self.weight(s) / total) for s in self.subsets]
        return np.array(own) + np.array(rest)[:, None]

    def subset_search(
        self, index="adjusted_rand", linkage="average", stop="threshold", choice="deterministic"
    ):
        link = np.mean if linkage == "average" else max
        alike = cache(lambda f, g: similarity(index, self.values[:, f], self.values[:, g]))
        found = defaultdict(float)

        def step(chosen, p, limit):
            close = {
                f: link([alike(f, g) for g in chosen]) for f in self.features if f not in chosen
            }
            top = max(close.values(), default=-math.inf)
            if len(chosen) == limit if stop == "size" else top < limit - 1e-9:
                found[tuple(sorted(chosen))] += p * (1 if stop == "size" else self.weight(chosen))
                return
            odds = {f: x > top - 1e-9 for f, x in close.items()}
            if choice == "stochastic":
                odds = {f: max(x, 0) if top > 1e-9 else 1 for f, x in close.items()}
            for f in filter(odds.get, odds):
                step([*chosen, f], p * odds[f] / sum(odds.values()), limit)

        sizes = Counter()
        for subset in self.subsets:
            sizes[len(subset)] += self.weight(subset)
        for limit, p in (sizes if stop == "size" else dict.fromkeys(TENTHS, 1)).items():
            for first in self.features:
                step([first], p, limit)
        return _attending(found)

    def recategorization(self, cutoffs=TENTHS):
        found = defaultdict(float)

        def step(left, subsets, homes, p, cutoff):
            if not left:
                found[subsets, homes] += p
                return
            for sort in (tops := self.best(left)):
                chance = {f: math.exp(self.fits[sort, f]) for f in left}
                bad = tuple(f for f in left if chance[f] / max(chance.values()) < cutoff - 1e-9)
                good = tuple(f for f in left if f not in bad)
                step(bad, (*subsets, left), (*homes, good), p / len(tops), cutoff)

        for cutoff in cutoffs:
            step(tuple(self.features), (), (), 1 / len(cutoffs), cutoff)
        return found

    def features_first(self):
        flipped = Brute(self.values.T, self.alpha, self.delta)
        tops, found = flipped.best(flipped.features), {}
        for labels in (flipped.sorts[top] for top in tops):
            groups = tuple(tuple(f for f in self.features if labels[f] == k) for k in set(labels))
            found[groups, groups] = 1 / len(tops)
        return found

    def relaxed_importance(self):
        return _attending({tuple(self.features): 1})


def _attending(weights):
    return {((s,), (s,)): w / sum(weights.values()) for s, w in weights.items()}


def similarity(index, x, y):
    seen = [(a, b) for a, b in zip(x, y, strict=True) if not math.isnan(a + b)]
    kinds = Counter((p[0] == q[0], p[1] == q[1]) for p, q in itertools.combinations(seen, 2))
    a, b, c, d = (kinds[kind] for kind in itertools.product([True, False], repeat=2))
    above, below = {
        "rand": (a + d, a + b + c + d),
        "adjusted_rand": (2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d)),
        "wallace": (a, math.sqrt((a + b) * (a + c))),
    }[index]
    return above / below if below else float(len(seen) > 1 and b == c)


def simplicity_bits(points, labels, ties):
    pairs = list(itertools.combinations(range(len(points)), 2))
    distances = {(i, j): round(math.dist(points[i], points[j]), 9) for i, j in pairs}
    within = [distances[i, j] for i, j in pairs if labels[i] == labels[j]]
    between = [distances[i, j] for i, j in pairs if labels[i] != labels[j]]
    u = len(within) * len(between)
    e = sum(w > b or (w == b and ties == "error") for w in within for b in between)
    ways = sum(max(p) == max(labels) for p in oracle.partitions(len(points)))
    errors = math.log2(u + 1) + (math.log2(math.comb(u, e)) if 2 * e <= u else u)
    return math.comb(len(pairs), 2) - u + math.log2((len(points) + 1) * ways) + errors

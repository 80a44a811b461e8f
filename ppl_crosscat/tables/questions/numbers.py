"""Answers about cells whose values cannot be listed, from their density on a grid."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy

from ppl_crosscat.tables.posterior.forecasting import SAMPLES, Forecast

_SAMPLES = 4000  # of a cell in each category, to place the nodes
_TROUGH = 0.5  # of a peak's height, below which the density has left its hump
_LEAST_HUMP = 0.05  # of the probability
_LEVEL = 0.1  # humps whose probabilities differ by less are taken in order, so no seed decides


class Imputed(NamedTuple):
    value: float
    low: float
    high: float
    humps: dict[float, float]  # the median and the probability of each, if there are several


def lay_nodes(best: Forecast, count: int, even: float, rng: np.random.Generator) -> np.ndarray:
    """(nodes, features): quantiles of a new cell, filled up with NaN, as are listed features.

    The share `even` of them is spread over the categories alike, whatever their sizes.
    """
    listed = best.shared.listed
    nodes = np.full((count, len(listed)), np.nan)
    if listed.all():
        return nodes
    samples = np.concatenate([best.samples(rng) for _ in range(0, _SAMPLES, SAMPLES)])
    used = best.new_seats > 0
    weights = (1 - even) * best.new_seats + even * used / used.sum(1, keepdims=True)
    # Closer together in the tails, where small categories lie.
    shares = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    for j in np.flatnonzero(~listed):
        system = best.systems[j]
        cells = samples[:, used[system], j]
        own = np.broadcast_to(weights[system, used[system]], cells.shape)
        found = np.unique(np.quantile(cells, shares, method="inverted_cdf", weights=own))
        nodes[: len(found), j] = found
    return nodes


def widths_of(nodes: np.ndarray) -> np.ndarray:
    """How much of one feature's line each of its nodes stands for."""
    return np.gradient(nodes) if len(nodes) > 1 else np.ones(len(nodes))


def estimate(nodes: np.ndarray, density: np.ndarray, whole: bool) -> Imputed:
    """The median and the 90% interval. A median between two humps gives way to the heavier's."""
    nodes, density = nodes[~np.isnan(nodes)], density[~np.isnan(nodes)]
    widths = widths_of(nodes)
    edges = np.cumsum([nodes[0] - widths[0] / 2, *widths])
    below = np.cumsum([0, *(density * widths)])
    below /= below[-1]

    def quantile(share: float) -> float:
        value = float(np.clip(np.interp(share, below, edges), nodes[0], nodes[-1]))
        return float(round(value)) if whole else value

    value, cuts = quantile(0.5), _cuts(density, below)
    if len(cuts) == 2:
        return Imputed(value, quantile(0.05), quantile(0.95), {})
    masses = np.diff(below[cuts])
    medians = [quantile(share) for share in below[cuts[:-1]] + masses / 2]
    home = np.searchsorted(below[cuts], 0.5) - 1
    if np.interp(value, nodes, density) < _TROUGH * density[cuts[home] : cuts[home + 1]].max():
        value = medians[np.argmax(masses > masses.max() - _LEVEL)]
    humps = dict(zip(medians, masses.tolist(), strict=True))
    return Imputed(value, quantile(0.05), quantile(0.95), humps)


def _cuts(density: np.ndarray, below: np.ndarray) -> list[int]:
    """The places among the edges at which humps begin and end."""
    heights = np.log(np.maximum(np.pad(density, 1), np.finfo(float).tiny))
    peaks = scipy.signal.find_peaks(heights, prominence=-np.log(_TROUGH))[0] - 1
    cuts = [0]
    for left, right in itertools.pairwise(peaks):
        trough = int(left + density[left:right].argmin())
        if min(below[trough] - below[cuts[-1]], 1 - below[trough]) >= _LEAST_HUMP:
            cuts.append(trough)
    return [*cuts, len(density)]

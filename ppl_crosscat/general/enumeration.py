"""Exact answers, where the discrete sites can be listed and the rest are integrated out."""

import math
from dataclasses import replace

import numpy as np
from jax import Array, lax
from scipy.special import logsumexp

from ppl_crosscat.errors import InputError
from ppl_crosscat.general.draws import GeneralDraws, as_draws, require_sound
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Data, Values
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import ABSENT, together

_MOST_STATES, _MOST_TERMS = 70_000, 3e7  # a few seconds
_AT_ONCE = 1024


def obstacle_to_listing(model: GeneralModel) -> str:
    if model.continuous:
        return f"site {model.continuous[0]!r} is continuous and cannot be integrated out"
    for name in model.discrete:
        if not model.sites[name].listed:
            return f"site {name!r} has too many values to list"
    count = _n_states(model)
    n_terms = model.n_terms([name for name, about in model.sites.items() if about.role])
    if count > _MOST_STATES or count * n_terms > _MOST_TERMS:
        return f"its discrete sites have about 10^{math.log10(count):.0f} values together"
    return ""


def _n_states(model: GeneralModel) -> int:
    return math.prod(
        model.sites[x].n_options ** math.prod(model.sites[x].shape) for x in model.discrete
    )


class Listing:
    """Every state, with its log joint."""

    def __init__(self, sampler: GeneralSampler) -> None:
        if reason := obstacle_to_listing(model := sampler.model):
            raise InputError(f"This program cannot be enumerated, as {reason}. Sample it instead.")
        self.sampler, self.numbers = sampler, np.arange(_n_states(model))
        firsts = range(0, len(self.numbers), _AT_ONCE)
        parts = (self._states(np.arange(first, first + _AT_ONCE)) for first in firsts)
        scores = [
            sampler.call(_log_joints, np.zeros(_AT_ONCE), x, sampler.data, model=model)
            for x in parts
        ]
        self.log_joint = np.concatenate(scores)[: len(self.numbers)]
        if not self.log_joint.max() > RULED_OUT / 2:
            raise InputError("The program rules out every solution.")

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_joint))

    def _states(self, numbers: np.ndarray) -> Values:
        states, model = {}, self.sampler.model
        for name in model.discrete:
            about = model.sites[name]
            size = math.prod(about.shape)
            digits = numbers[:, None] // about.n_options ** np.arange(size) % about.n_options
            states[name] = about.lowest + digits.reshape(len(numbers), *about.shape)
            numbers = numbers // about.n_options**size
        return states

    def draws(self, numbers: np.ndarray, seed: int = 0) -> GeneralDraws:
        states, places = self._states(numbers), np.arange(len(numbers))
        found = self.sampler.describe(states, np.column_stack([0 * places, places]), seed)
        require_sound(self.sampler.model, found)
        return as_draws(self.sampler.model, states, found)

    def sample(self, seed: int, chains: int, draws: int) -> GeneralDraws:
        chances = np.exp(self.log_joint - self.log_evidence)
        picked = np.random.default_rng(seed).choice(self.numbers, chains * draws, p=chances)
        return self.draws(picked, seed)[np.arange(chains * draws).reshape(chains, draws)]

    def summary(self) -> tuple[Exact, GeneralDraws, list[float]]:
        """The probabilities, the likeliest solution, and how often each last stick is used."""
        possible = self.numbers[self.log_joint > RULED_OUT / 2]
        every, weights = self.draws(possible), np.exp(self.log_joint[possible] - self.log_evidence)
        state, system = np.nonzero(every.categories[..., 0] != ABSENT)
        sorts, which = np.unique(every.categories[state, system], axis=0, return_inverse=True)

        def by_sort(shares: np.ndarray) -> np.ndarray:
            return np.bincount(which.ravel(), weights[state] * shares, len(sorts))

        exact = Exact(
            self.log_evidence,
            np.bincount(every.n_systems, weights)[1:],
            together(every.systems, weights),
            sorts,
            by_sort(1 / every.n_systems[state]),
            np.array([by_sort(own[state] == system) for own in every.systems.T]),
        )
        whole = np.hstack([every.systems, every.categories.reshape(len(weights), -1)])
        _, firsts, which = np.unique(whole, axis=0, return_index=True, return_inverse=True)
        masses = np.bincount(which.ravel(), weights)
        log_joint = np.asarray(np.log(masses.max()) + self.log_evidence)
        best = replace(every[firsts[masses.argmax()]].bare(), log_joint=log_joint)
        return (
            exact,
            best,
            [] if every.last_sticks is None else (weights @ every.last_sticks).tolist(),
        )


def _log_joints(rows: Array, states: Values, data: Data, model: GeneralModel) -> Array:
    return lax.map(lambda row: GeneralTarget(model, data).log_joint(row[1]), (rows, states))

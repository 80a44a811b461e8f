"""The strengths of many inductive arguments, under any assumption about their premises."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from ppl_crosscat.data.table import positions
from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.questions import new_feature
from ppl_crosscat.tables.questions.average import Average
from ppl_crosscat.tables.questions.new_feature import Categories, Homes, sampling_weights
from ppl_crosscat.tables.questions.predictive import Predictive, in_parts
from ppl_crosscat.tables.questions.stacking import batch_factors
from ppl_crosscat.tables.result import TableFit

Names = str | Sequence[str]

_MOST_ARGUMENTS = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class ArgumentStrengths:
    """What `argument_strengths` found. Call it with `theta` for an array, which JAX can trace."""

    arguments: pd.MultiIndex
    n_premises: Int[np.ndarray, " arguments"]
    # The weight of the premises, and of them with the conclusion, if so many were sampled strongly.
    moments: Float[np.ndarray, "batches 2 arguments strong"]
    mixed: bool  # whether the fit's chains agree

    def __call__(self, theta: Any) -> Any:
        """The probability of each conclusion, given its premises."""
        premises, both = self._weights(theta, self.moments.sum(0))
        return both / premises

    def at(self, theta: float = 0.0) -> pd.DataFrame:
        """The same as a `probability`, with its Monte Carlo `error`."""
        found = Average(len(self.moments), len(self.arguments), mixed=self.mixed)
        for batch, moments in enumerate(self.moments):
            premises, both = self._weights(new_feature.checked_theta(theta), moments)
            if premises.all():  # or stacking gave its chain no weight
                found.add(batch, both / premises, np.log(premises))
        return pd.DataFrame(
            dict(zip(("probability", "error"), found.mean(), strict=True)), self.arguments
        )

    def _weights(self, theta: Any, moments: np.ndarray) -> Any:
        return (sampling_weights(theta, self.n_premises, moments.shape[-1] - 1) * moments).sum(-1)

    def __repr__(self) -> str:
        return repr(pd.DataFrame({f"theta={x:g}": self(x) for x in (0, 0.5, 1)}, self.arguments))


def argument_strengths(
    fit: TableFit,
    arguments: Iterable[tuple[Names, Names]],
    groups: Mapping[str, Sequence[str]] | None = None,
    *,
    delta: float | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> ArgumentStrengths:
    """For each (premises, conclusion), the probability that a new feature extends so far.

    Args:
        arguments: The premises are objects that have the feature. The conclusion is an object,
            several, or the name of a group, and holds if all of those have it.
        groups: The objects in each, as in {"all birds": ["robin", "ostrich"]}.
        delta, draws: As in `induce`.
    """
    predictive, names = Predictive(fit, draws, seed), fit.table.objects
    pairs = _pairs(arguments)
    sets = [
        [_objects(x, names, own) for x, own in zip(pair, ({}, groups or {}), strict=True)]
        for pair in pairs
    ]
    for premises, _ in sets:
        new_feature.check_premises(predictive, premises, np.zeros(0, int))
    n_premises = np.array([len(premises) for premises, _ in sets])
    rows = [*(x for x, _ in sets), *(np.union1d(*pair) for pair in sets)]
    ends = np.cumsum([0, *map(len, rows)])
    members = sparse.csr_array(
        (np.ones(ends[-1]), np.concatenate(rows), ends), (len(rows), len(names))
    )
    most, factors = int(n_premises.max()), batch_factors(predictive)
    moments = np.zeros((predictive.n_batches, len(rows), most + 1))
    for batch, forecast, categories in new_feature.forecasts(
        predictive, delta, (0, 0), most, 4000 * len(rows)
    ):
        homes = new_feature.homes_of(forecast, predictive.rng, draw_new=True)
        moments[batch] += _moments(homes, categories, members) * (
            1 if factors is None else factors[batch]
        )
    index = pd.MultiIndex.from_tuples(
        [tuple(map(", ".join, x)) for x in pairs], names=["premises", "conclusion"]
    )
    halves = moments.reshape(len(moments), 2, len(pairs), -1)
    return ArgumentStrengths(index, n_premises, halves, fit.diagnostics.converged)


def _pairs(arguments: Iterable[Any]) -> list[list[list[str]]]:
    pairs = list(
        arguments.itertuples(index=False) if isinstance(arguments, pd.DataFrame) else arguments
    )
    if not 0 < len(pairs) <= _MOST_ARGUMENTS:
        raise InputError(f"Give from 1 to {_MOST_ARGUMENTS:,} arguments.")
    for pair in pairs:
        if not (
            isinstance(pair, tuple | list)
            and len(pair) == 2
            and all(isinstance(x, Iterable) and len(list(x)) for x in pair)
        ):
            raise InputError(
                "Each argument must be (premises, conclusion), as in (['cat', 'dog'], 'wolf'), "
                f"and not {pair!r}."
            )
    return [[[x] if isinstance(x, str) else list(map(str, x)) for x in pair] for pair in pairs]


def _objects(
    wanted: list[str], names: tuple[str, ...], groups: Mapping[str, Sequence[str]]
) -> np.ndarray:
    each = (positions(groups.get(name, [name]), names, "object") for name in wanted)
    found = np.unique(np.concatenate(list(each))).astype(int)
    if not len(found):
        raise InputError(f"The group {wanted[0]!r} has no objects.")
    return found


def _moments(homes: Homes, categories: Categories, members: Any) -> np.ndarray:
    """(sets, strong): the mean of each power of N / M, over the features that a whole set has."""
    n_sets, total = members.shape[0], 0
    n_slots = int(homes.sorts.max()) + 1
    for some in in_parts(len(homes.sorts), n_sets * (n_slots + len(categories.nodes))):
        sorts = homes.sorts[some]
        inside = (sorts.T[..., None] == np.arange(n_slots)).reshape(sorts.shape[1], -1).astype(int)
        logs, kinds = categories.terms(inside.sum(0), (members @ inside).astype(int), 0)
        ends = np.arange(0, kinds.size + 1, n_slots)
        by_sort = sparse.csr_array(
            (np.ones(kinds.size), kinds.ravel(), ends), (len(ends) - 1, len(logs))
        )
        chances = np.exp(by_sort @ logs).reshape(n_sets, len(sorts), -1)
        total += (homes.joining + homes.opening)[some] @ chances
    return total @ categories.to_moments

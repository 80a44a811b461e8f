"""How features depend on each other, and which objects are alike."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from ppl_crosscat.data.table import position, positions
from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.exact.forecasting import ExactForecast
from ppl_crosscat.tables.posterior.forecasting import Forecast
from ppl_crosscat.tables.questions.numbers import lay_nodes, widths_of
from ppl_crosscat.tables.questions.predictive import Predictive, check_fit
from ppl_crosscat.tables.questions.spread import error_between_chains
from ppl_crosscat.tables.result import TableFit

_NODES = 96  # for a number
_NEGLIGIBLE = 1e-12  # a sort's probability
_MAX_OUTCOMES = 4000


def dependence(
    fit: TableFit, features: Sequence[str] | None = None, *, draws: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """For each pair of features, the probability of the `same_system` and the `bits` they share.

    `bits` is the posterior mean of the mutual information between their values in a new object,
    with its Monte Carlo `error`. It is 0 in a solution that has them in different systems.
    `same_system_error` comes from the spread between the chains.
    """
    predictive = Predictive(fit, draws, seed)
    predictive.require_open("a new object")
    shared, chosen = predictive.forecaster, positions(features, fit.table.features, "feature")
    if len(chosen) < 2:
        raise InputError("Dependence needs at least two features.")
    nodes, log_widths = _nodes(predictive)
    present = np.where(shared.listed, _stacked(shared.levels, len(nodes)), nodes)[:, chosen]
    owner, place = np.nonzero(~np.isnan(present.T))
    if len(owner) > _MAX_OUTCOMES:
        raise InputError(
            f"These features have {len(owner):,} values in all, counting {_NODES} for a number, "
            f"and the limit is {_MAX_OUTCOMES:,}. Name fewer, or use same_system()."
        )
    first, second = np.triu_indices(len(chosen), 1)
    starts = np.unique(owner, return_index=True)[1]

    def chances_of(forecast: Forecast) -> np.ndarray:
        """(outcomes, slots)."""
        chances = _stacked(forecast.chances, len(nodes))
        if not shared.listed.all():
            on_nodes = softmax(forecast.log_density(nodes) + log_widths[:, None], axis=0)
            chances = np.where(shared.listed, chances, on_nodes)
        return chances[place, :, chosen[owner]]

    if exact := predictive.exact:
        likely = np.flatnonzero(exact.exact.sort_probability > _NEGLIGIBLE)
        exact = predictive.exact_within(len(likely) * (len(owner) ** 2 + 3000))
    average, work = predictive.average(len(first)), 4 * len(owner) ** 2
    for batch, forecast in predictive.forecasts(work):
        chances, bits = chances_of(forecast), np.zeros((len(chosen), len(chosen)))
        if exact:
            bits = _over_sorts(exact, likely, chances, chosen, starts)
        else:
            for system in np.unique(forecast.systems[chosen]):
                own = forecast.systems[chosen[owner]] == system
                members, own_starts = np.unique(owner[own], return_index=True)
                found = _information(chances[own], forecast.new_seats[system], own_starts)
                bits[np.ix_(members, members)] = found
        average.add(batch, bits[first, second])
    names, (mean, error) = np.array(fit.table.features, object)[chosen], average.mean()
    pairs = chosen[first], chosen[second]
    frame = pd.DataFrame(
        {"same_system": fit.same_system().to_numpy()[pairs]},
        pd.MultiIndex.from_arrays([names[first], names[second]], names=["feature", "other"]),
    )
    spread = error_between_chains(fit, TableFit.same_system).to_numpy()[pairs]
    frame = frame.assign(bits=mean, error=error, same_system_error=spread)
    return frame.sort_values("bits", ascending=False, kind="stable")


def _information(chances: np.ndarray, seats: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Between features whose rows of (outcomes, slots) begin at `starts`."""
    alone = np.add.reduceat(entr(chances @ seats), starts)
    joint = np.add.reduceat(np.add.reduceat(entr(chances * seats @ chances.T), starts), starts, 1)
    return np.maximum(alone[:, None] + alone - joint, 0) / np.log(2)


def _over_sorts(
    exact: ExactForecast,
    sorts: np.ndarray,
    chances: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """Weighs each sort by the probability that a pair is together in a system that has it."""
    whole = exact.enumeration
    holds, is_system = whole.subsets.T, whole.system_probabilities(whole.sums)[1].sum(0)
    both = (holds[:, None] * holds * is_system).reshape(-1, len(is_system))
    weights = whole.mix_sorts(both).T.reshape(-1, len(holds), len(holds))
    pairs, bits = np.ix_(*[exact.systems[features]] * 2), np.zeros((len(features), len(features)))
    for sort in sorts:
        found = _information(chances[:, exact.which[sort]], exact.sort_seats[sort], starts)
        bits += weights[sort][pairs] * found
    return bits


def _nodes(predictive: Predictive) -> tuple[np.ndarray, np.ndarray]:
    """For features that are not listed, nodes and the logs of the widths that they stand for."""
    shared = predictive.forecaster
    nodes = lay_nodes(predictive.best, 0 if shared.listed.all() else _NODES, 0.0, predictive.rng)
    nodes = _stacked(nodes, max(len(nodes), len(shared.levels)))
    log_widths = np.where(shared.listed, 0, np.full(nodes.shape, -np.inf))
    for j in np.flatnonzero(~shared.listed):
        own = nodes[~np.isnan(nodes[:, j]), j]
        log_widths[: len(own), j] = np.log(widths_of(own))
    return nodes, log_widths


def _stacked(array: np.ndarray, n_rows: int) -> np.ndarray:
    spare = np.full((n_rows - len(array), *array.shape[1:]), np.nan)
    return np.concatenate([array, spare])


def similar_to(fit: TableFit, name: str, feature: str | None = None) -> pd.Series:
    """Each other object's probability of sharing a category with `name`, in `feature`'s system.

    With no feature, the system is taken at random from those of each solution.
    """
    check_fit(fit)
    index = position(name, fit.table.objects, "object")
    total = sum(
        weight * (sort == sort[index]) for sort, weight in zip(*fit.sorts(feature), strict=True)
    )
    found = pd.Series(
        np.minimum(total, 1), pd.Index(fit.table.objects, name="object"), name="probability"
    )
    return found.drop(str(name)).sort_values(ascending=False, kind="stable")

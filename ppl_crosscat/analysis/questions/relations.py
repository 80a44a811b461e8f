"""How features depend on each other, and which objects are alike."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from ppl_crosscat.analysis.questions.survey import Average, Survey, check_fit, choose
from ppl_crosscat.analysis.table_fit import TableFit
from ppl_crosscat.data.table import position, positions
from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.forecasting import SAMPLES

_NODES = 96  # for a number
_NODE_SAMPLES = 4000
_MAX_OUTCOMES = 4000


def dependence(
    fit: TableFit, features: Sequence[str] | None = None, *, draws: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """For each pair of features, the probability of the `same_system` and the `bits` they share.

    `bits` is the posterior mean of the mutual information between their values in a new object,
    with its Monte Carlo `error`. It is 0 in a solution that has them in different systems.
    """
    survey = Survey(fit, draws, seed)
    survey.require_open("a new object")
    shared, chosen = survey.forecaster, positions(features, fit.table.features, "feature")
    if len(chosen) < 2:
        raise InputError("Dependence needs at least two features.")
    nodes, log_widths = _nodes(survey)
    present = np.where(shared.listed, _stacked(shared.levels, len(nodes)), nodes)[:, chosen]
    owner, place = np.nonzero(~np.isnan(present.T))
    if len(owner) > _MAX_OUTCOMES:
        raise InputError(
            f"These features have {len(owner):,} values in all, counting {_NODES} for a number, "
            f"and the limit is {_MAX_OUTCOMES:,}. Name fewer, or use same_system()."
        )
    first, second = np.triu_indices(len(chosen), 1)
    average, work = Average(survey.n_batches, len(first)), 4 * len(owner) ** 2
    for batch, forecast in survey.forecasts(work):
        chances = _stacked(forecast.chances, len(nodes))
        if not shared.listed.all():
            on_nodes = softmax(forecast.log_density(nodes) + log_widths[:, None], axis=0)
            chances = np.where(shared.listed, chances, on_nodes)
        chances, bits = chances[place, :, chosen[owner]], np.zeros((len(chosen), len(chosen)))
        for system in np.unique(forecast.systems[chosen]):
            own = forecast.systems[chosen[owner]] == system
            members, starts = np.unique(owner[own], return_index=True)
            found = _information(chances[own], forecast.new_seats[system], starts)
            bits[np.ix_(members, members)] = found
        average.add(batch, bits[first, second])
    names, (mean, error) = np.array(fit.table.features, object)[chosen], average.mean()
    frame = pd.DataFrame(
        {"same_system": fit.same_system().to_numpy()[chosen[first], chosen[second]]},
        pd.MultiIndex.from_arrays([names[first], names[second]], names=["feature", "other"]),
    )
    return frame.assign(bits=mean, error=error).sort_values("bits", ascending=False, kind="stable")


def _information(chances: np.ndarray, seats: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Between features whose rows of (outcomes, slots) begin at `starts`."""
    alone = np.add.reduceat(entr(chances @ seats), starts)
    joint = np.add.reduceat(np.add.reduceat(entr(chances * seats @ chances.T), starts), starts, 1)
    return np.maximum(alone[:, None] + alone - joint, 0) / np.log(2)


def _nodes(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """For features that are not listed, quantiles of a new cell and the widths they stand for."""
    shared, best, rng = survey.forecaster, survey.best, survey.rng
    listed, features = shared.listed, np.arange(len(shared.listed))
    nodes = np.full(
        (len(shared.levels) if listed.all() else max(_NODES, len(shared.levels)), len(listed)),
        np.nan,
    )
    log_widths = np.where(listed, 0, np.full(nodes.shape, -np.inf))
    if listed.all():
        return nodes, log_widths
    samples = np.concatenate([best.samples(rng) for _ in range(0, _NODE_SAMPLES, SAMPLES)])
    slots = choose(best.new_seats, rng.random((len(samples), len(best.sorts))))[:, best.systems]
    cells = samples[np.arange(len(samples))[:, None], slots, features]
    # Closer together in the tails, where small categories lie.
    shares = (1 - np.cos(np.pi * (np.arange(_NODES) + 0.5) / _NODES)) / 2
    for j in features[~listed]:
        own = np.unique(np.quantile(cells[:, j], shares, method="inverted_cdf"))
        nodes[: len(own), j] = own
        log_widths[: len(own), j] = np.log(np.gradient(own)) if len(own) > 1 else 0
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

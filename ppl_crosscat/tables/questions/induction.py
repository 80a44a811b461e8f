"""Property induction: who else has a feature that the table lacks?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import positions
from ppl_crosscat.display import as_html
from ppl_crosscat.tables.exact.forecasting import ExactForecast
from ppl_crosscat.tables.posterior.forecasting import Forecast
from ppl_crosscat.tables.questions import new_feature
from ppl_crosscat.tables.questions.new_feature import Categories, Homes, counts_in
from ppl_crosscat.tables.questions.predictive import Predictive
from ppl_crosscat.tables.questions.reasons import numbers
from ppl_crosscat.tables.questions.stacking import batch_factors
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import telling_features


@dataclass(frozen=True, eq=False, repr=False)
class Induction:
    """What `induce` found. Each frame has a `probability` and its Monte Carlo `error`."""

    objects: pd.DataFrame  # that each has the new feature
    systems: pd.DataFrame  # that it follows a system like each of the best solution's, or its own
    features: pd.DataFrame  # that it shares a system with each

    def __repr__(self) -> str:
        return f"{self.objects}\n\n{self.systems}"

    def _repr_html_(self) -> str:
        return as_html("Who has it:", self.objects, "By which system:", self.systems)


def induce(
    fit: TableFit,
    has: Sequence[str] = (),
    lacks: Sequence[str] = (),
    *,
    theta: float = 0.0,
    delta: float | None = None,
    draws: int | None = None,
) -> Induction:
    """Generalize a new binary feature from the objects that are known to have or lack it.

    It joins a system or opens one, as if it were one more column. Its prior is that of the
    program's binary features or, given `delta`, BetaBernoulli(delta). Each object in `has` was
    picked from those that have the feature with the probability `theta`, and else from them all.
    """
    predictive, table = Predictive(fit, draws), fit.table
    yes, no = (positions(names, table.objects, "object") for names in (has, lacks))
    new_feature.check_premises(predictive, yes, no)
    most_strong = len(yes) * (new_feature.checked_theta(theta) > 0)
    best, (n_objects, n_features) = predictive.best, table.shape
    homes = np.eye(len(best.sorts))[numbers(np.bincount(best.systems))[best.systems] - 1]
    # Who has it is a prediction. Where it belongs is structure, for which chains count alike.
    having = predictive.average(n_objects, batch_factors(predictive))
    belonging, known = predictive.average(homes.shape[1] + 1 + n_features), (len(yes) + 1, len(no))
    for batch, forecast, categories in new_feature.forecasts(predictive, delta, known, most_strong):
        places = new_feature.homes_of(forecast, predictive.rng, most_strong > 0)
        weights = categories.to_moments @ new_feature.sampling_weights(theta, len(yes), most_strong)
        total, shares, members, chances = _generalize(
            forecast, places, categories, weights, yes, no
        )
        common = members @ homes
        nearest = (common / (members.sum(1)[:, None] + homes.sum(0) - common)).argmax(1)
        like = np.bincount(nearest, shares[:-1], homes.shape[1])
        having.add(batch, chances, total)
        belonging.add(batch, np.hstack([like, shares[-1], shares[:-1] @ members]), total)
    found = pd.DataFrame(np.hstack([having.mean(), belonging.mean()]).T)
    found = found.set_axis(["probability", "error"], axis=1)
    objects = found[:n_objects].set_axis(pd.Index(table.objects, name="object"))
    objects = objects.drop(objects.index[[*yes, *no]])
    features = found[-n_features:].set_axis(pd.Index(table.features, name="feature"))
    names = [*map(str, range(1, homes.shape[1] + 1)), "its own"]
    telling = [", ".join(telling_features(system, table).index[:5]) for system in fit.best.systems]
    systems = found[n_objects:-n_features].set_axis(pd.Index(names, name="system"))
    frames = objects, systems.assign(features=[*telling, ""]), features
    return Induction(
        *(x.sort_values("probability", ascending=False, kind="stable") for x in frames)
    )


def _generalize(
    forecast: Forecast,
    homes: Homes,
    categories: Categories,
    weights: np.ndarray,
    yes: np.ndarray,
    no: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The log probability of the premises, and its shares by system, with a new one last. Then
    the systems' features as a mask, and every object's chance. `weights` are the nodes'."""
    sizes, ones, zeros = (counts_in(homes.sorts, some) for some in (slice(None), yes, no))
    logs, (kinds, with_one) = categories.terms(sizes, np.stack([ones, ones + 1]), zeros)
    whole = reduce(np.add, (logs[column] for column in kinds.T))
    top = whole.max()
    premises = np.exp(whole - top) @ weights  # in each sort
    each = zip(kinds.T, with_one.T, strict=True)
    further = np.column_stack([np.exp(whole - top - logs[a] + logs[b]) @ weights for a, b in each])
    having = (homes.joining + homes.opening) @ np.take_along_axis(further, homes.sorts, 1)
    alone = homes.opening @ premises
    if homes.unlisted:
        alone, also = (
            homes.unlisted * categories.under_new_sort(homes.prior)[-2:, -1] * np.exp(-top)
        )
        having += also
    if isinstance(forecast, ExactForecast):
        members = forecast.enumeration.subsets[1:, forecast.systems]
        old = (new_feature.subset_seats(forecast) * forecast.enumeration.mean_over_sorts(premises))[
            1:
        ]
    else:
        members = np.eye(len(forecast.sorts))[:, forecast.systems]
        old = (homes.joining * premises)[: len(members)]
    total = old.sum() + alone
    return top + np.log(total), np.append(old, alone) / total, members, having / total

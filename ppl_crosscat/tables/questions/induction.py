"""Property induction: who else has a feature that the table lacks?"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import factorial, logsumexp, softmax

from ppl_crosscat.data.table import positions
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.known import Known
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.exact.forecasting import ExactForecast
from ppl_crosscat.tables.posterior.forecasting import Forecast
from ppl_crosscat.tables.questions.predictive import Predictive
from ppl_crosscat.tables.questions.reasons import numbers
from ppl_crosscat.tables.questions.stacking import batch_factors
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import telling_features

MAX_PREMISES = 60
_USUAL_DELTA = 0.25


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
    delta: float | None = None,
    draws: int | None = None,
) -> Induction:
    """Generalize a new binary feature from the objects that are known to have or lack it.

    It joins a system or opens one, as if it were one more column. Its prior is that of the
    program's binary features or, given `delta`, BetaBernoulli(delta).
    """
    predictive, table = Predictive(fit, draws), fit.table
    predictive.require_open("a new feature")
    yes, no = (positions(names, table.objects, "object") for names in (has, lacks))
    _check_premises(predictive, yes, no)
    source, best, (n_objects, n_features) = _family(predictive, delta), predictive.best, table.shape
    homes = np.eye(len(best.sorts))[numbers(np.bincount(best.systems))[best.systems] - 1]
    # Who has it is a prediction. Where it belongs is structure, for which chains count alike.
    having = predictive.average(n_objects, batch_factors(predictive))
    belonging, tables = predictive.average(homes.shape[1] + 1 + n_features), None
    for batch, forecast in predictive.forecasts():
        if tables is None or predictive.model.has_values:
            family = forecast.families[source] if isinstance(source, int) else source
            fits = np.asarray(
                forecast.call(_log_marginals, family, shape=(len(yes) + 2, len(no) + 1))
            )
            tables = fits, _under_new_sort(forecast.new_prior(predictive.rng), np.exp(fits))
        if isinstance(forecast, ExactForecast):
            log_weights, members, chances = _by_subset(forecast, yes, no, *tables)
        else:
            log_weights, members, chances = _by_system(forecast, yes, no, *tables)
        total, shares = logsumexp(log_weights), softmax(log_weights)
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


def _check_premises(predictive: Predictive, yes: np.ndarray, no: np.ndarray) -> None:
    if both := set(yes) & set(no):
        raise InputError(f"{predictive.table.objects[min(both)]!r} cannot both have and lack it.")
    if not 0 < len(yes) + len(no) <= MAX_PREMISES:
        raise InputError(
            f"Name from 1 to {MAX_PREMISES} objects that have or lack the feature. With more, add "
            "it to the table as a column, fit that, and impute."
        )
    prior = predictive.model.parts.categories
    if isinstance(prior, Known) and prior.anchor is None:
        raise ProgramError(
            f"Site {predictive.model.categories.site!r} has known labels in every system, so add "
            "the feature to the table as a column, fit that, and impute."
        )


def _family(predictive: Predictive, delta: float | None) -> int | CellFamily:
    """The block whose family the new feature shares, or else a family."""
    shared = predictive.forecaster
    coins = np.isin(shared.levels, [0, 1]).sum(0) == np.maximum(
        2, (shared.levels >= -np.inf).sum(0)
    )
    binary = [
        index
        for index, block in enumerate(shared.blocks)
        if coins[block.columns].all()
        and not hasattr(predictive.model.parts.families[index], "levels")
    ]
    if delta is not None or not binary:
        return BetaBernoulli(
            predictive.fit.settings.arguments.get("delta", _USUAL_DELTA) if delta is None else delta
        )
    if len(binary) > 1 or any(map(np.ndim, jax.tree.leaves(predictive.best.families[binary[0]]))):
        raise InputError("The binary features have priors of their own. Give the new one a delta.")
    return binary[0]


def _log_marginals(family: CellFamily, shape: tuple[int, int]) -> Array:
    """Of one category, by its numbers of ones and zeros."""
    cells, counts = jnp.array([[1.0], [0.0]]), jnp.indices(shape, float).reshape(2, -1)
    constants = family.log_constant(cells)
    totals = jnp.einsum("scf,cn->snf", family.statistics(cells).astype(float), counts)
    scores = family.log_marginal(totals)[:, 0]
    return (scores + (0 if constants is None else constants[:, 0] @ counts)).reshape(shape)


def _by_system(
    forecast: Forecast, yes: np.ndarray, no: np.ndarray, fits: np.ndarray, fresh: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each system and, last, a new one: log p(it, the premises). Then the systems' features
    as a mask, and every object's chance."""
    prior, n_slots = forecast.parts.systems, forecast.shared.n_slots
    seats = np.append(
        prior.join(np.bincount(forecast.systems)), max(prior.open(len(forecast.sorts)), 0)
    )
    scores, chances = [], []
    for sort in forecast.sorts:
        ones, zeros = (np.bincount(sort[some], minlength=n_slots) for some in (yes, no))
        scores.append(fits[ones, zeros].sum())
        chances.append(np.exp(fits[ones + 1, zeros] - fits[ones, zeros])[sort])
    chances.append(np.full(forecast.sorts.shape[1], fresh[-1, -1] / fresh[-2, -1]))
    with np.errstate(divide="ignore"):
        log_weights = np.log(seats / seats.sum()) + np.append(scores, np.log(fresh[-2, -1]))
    members = np.eye(len(forecast.sorts))[:, forecast.systems]
    return log_weights, members, softmax(log_weights) @ np.array(chances)


def _by_subset(
    forecast: ExactForecast, yes: np.ndarray, no: np.ndarray, fits: np.ndarray, fresh: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same over the whole posterior, with a row for each set of features."""
    prior, whole = forecast.parts.systems, forecast.enumeration
    members = whole.subsets[1:, forecast.systems]
    is_system = whole.system_probabilities(whole.sums)[1].sum(0)
    seats = is_system * np.append(0, prior.join(members.sum(1)))
    counts = np.arange(1, len(forecast.exact.n_systems) + 1)
    opening = np.maximum(prior.open(counts), 0) * (counts != forecast.max_systems)
    alone = forecast.exact.n_systems @ opening * fresh[-2, -1]
    ones, zeros = (forecast.members[:, some].sum(1) for some in (yes, no))
    premises = np.exp(fits[ones, zeros][forecast.which].sum(1))  # in each sort
    weights = np.append((seats * whole.mean_over_sorts(premises))[1:], alone)
    categories = whole.mix_sorts(seats[None])[0] * premises @ forecast.by_slot(forecast.which > 0)
    chances = categories * np.exp(fits[ones + 1, zeros] - fits[ones, zeros]) @ forecast.members
    chances += alone * fresh[-1, -1] / fresh[-2, -1]
    with np.errstate(divide="ignore"):
        return np.log(weights), members, chances / weights.sum()


def _under_new_sort(prior: PartitionPrior, marginals: np.ndarray) -> np.ndarray:
    """p(so many ones and zeros), summed over every sort of those objects from the prior.

    A sort's probability is a product over its categories, so the sum over the sorts with k of
    them is a coefficient of the k-th power of one category's exponential generating function.
    """
    ones, zeros = (counts.ravel() for counts in np.indices(marginals.shape))
    sizes, count = ones + zeros, np.arange(1.0, ones[-1] + zeros[-1])
    unit = prior.join(1.0) + prior.open(1.0)  # keeps the products in range

    def products(terms: np.ndarray) -> np.ndarray:
        """Entry n has the first n - 1 terms."""
        return np.cumprod(np.append([1.0, 1.0], terms / unit + 0 * count))

    arrangements = factorial(ones) * factorial(zeros)
    category = products(prior.join(count))[sizes] * marginals.ravel() / arrangements * (sizes > 0)
    fits = (ones[:, None] >= ones) & (zeros[:, None] >= zeros)
    times = fits * category[np.abs(np.subtract.outer(*[np.arange(len(sizes))] * 2))]
    power, total = (sizes == 0) + 0.0, (sizes == 0) + 0.0
    for k, opening in enumerate(products(np.maximum(prior.open(count), 0))[1:], 1):
        power = times @ power / k
        total += opening * power
    normalisers = products(prior.join(count) + prior.open(1.0))[sizes]
    return (total * arrangements / normalisers).reshape(marginals.shape)

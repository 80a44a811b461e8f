"""A binary feature that the table lacks: where it may belong, and what it then is.

If M of the N objects have it, a premise that one of them does is chosen with the probability
theta / M + (1 - theta) / N (Navarro, Dry and Lee 2012). M ties the categories together, but
M^-l is an integral of exp(-t M) over t, and that is a product over the categories.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy.special import comb, factorial, gammaln, softmax

from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.known import Known
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.exact.forecasting import ExactForecast
from ppl_crosscat.tables.posterior.forecasting import Forecast
from ppl_crosscat.tables.posterior.seating import tabulate_prior
from ppl_crosscat.tables.questions.predictive import Predictive

MAX_PREMISES = 60
MAX_COUNTED = 1000  # objects, where it matters how many have the feature
_USUAL_DELTA = 0.25
_NEW_SORTS = 4  # from the prior, for each draw
_LEAST = 1e-300


def check_premises(predictive: Predictive, yes: np.ndarray, no: np.ndarray) -> None:
    if both := set(yes) & set(no):
        raise InputError(f"{predictive.table.objects[min(both)]!r} cannot both have and lack it.")
    if not 0 < len(yes) + len(no) <= MAX_PREMISES:
        raise InputError(
            f"Name from 1 to {MAX_PREMISES} objects that have or lack the feature. With more, add "
            "it to the table as a column, fit that, and impute."
        )


def checked_theta(theta: Any) -> float:
    if isinstance(theta, bool) or not (isinstance(theta, int | float) and 0 <= theta <= 1):
        raise InputError(f"theta must be from 0 (weak sampling) to 1 (strong), not {theta!r}.")
    return float(theta)


def sampling_weights(theta: Any, n_premises: Any, most: int) -> Any:
    """(..., most + 1): the chance that so many of the premises were sampled strongly."""
    strong, n = np.arange(most + 1), np.asarray(n_premises)[..., None]
    return comb(n, strong) * theta**strong * (1 - theta) ** np.maximum(n - strong, 0)


class Categories:
    """What each category contributes, at each node t of the integral. The first node is 0."""

    def __init__(self, log_marginals: np.ndarray, n_objects: int, most_strong: int) -> None:
        """`log_marginals` are of one category's cells, by their numbers of ones and zeros."""
        self.log_marginals, self._known = log_marginals, dict[int, np.ndarray]()
        self._fresh: tuple[PartitionPrior, np.ndarray] | None = None
        self._base, step = n_objects + 2, min(0.3, 0.7 / max(most_strong, 1) ** 0.5)
        logs = np.arange(np.log(1e-10 / n_objects), np.log(2 * most_strong + 40), step)
        logs, powers = logs[: len(logs) * (most_strong > 0), None], np.arange(1, most_strong + 1)
        self.nodes = np.append(0, np.exp(logs))
        # From the mean of exp(-t M) at the nodes, to that of each power of N / M.
        self.to_moments = np.zeros((len(self.nodes), most_strong + 1))
        self.to_moments[0, 0] = 1
        self.to_moments[1:, 1:] = step * np.exp(
            powers * (logs + np.log(n_objects)) - gammaln(powers)
        )

    def terms(self, sizes: Any, ones: Any, zeros: Any) -> tuple[np.ndarray, np.ndarray]:
        """For categories of these sizes, in which so many are known to have and to lack it.

        Returns the distinct logs, as (kinds, nodes), and each category's kind.
        """
        sizes = sizes * (len(self.nodes) > 1)  # which weak sampling ignores
        codes = (sizes * self._base + ones) * self._base + zeros
        kinds, which = np.unique(codes, return_inverse=True)
        for code in set(kinds.tolist()) - set(self._known):
            rest, lacking = divmod(code, self._base)
            self._known[code] = self._term(rest // self._base, rest % self._base, lacking)
        return np.array([self._known[code] for code in kinds.tolist()]), which.reshape(codes.shape)

    def under_new_sort(self, prior: PartitionPrior) -> np.ndarray:
        """For weak sampling. It is kept, as the prior seldom changes from draw to draw."""
        if self._fresh is None or self._fresh[0] is not prior:
            self._fresh = prior, under_new_sort(prior, np.exp(self.log_marginals))
        return self._fresh[1]

    def _term(self, size: int, ones: int, zeros: int) -> np.ndarray:
        if len(self.nodes) == 1:
            return self.log_marginals[ones, zeros, None]
        others = np.arange((free := max(size - ones - zeros, 0)) + 1)
        logs = gammaln(free + 1) - gammaln(others + 1) - gammaln(free - others + 1)
        logs += self.log_marginals[ones + others, zeros + free - others]
        sums = np.exp(logs - logs.max()) @ np.exp(-np.outer(ones + others, self.nodes))
        return logs.max() + np.log(np.maximum(sums, _LEAST))


class Homes(NamedTuple):
    """The sorts that the feature may follow, by one forecast."""

    sorts: Int[np.ndarray, "sorts objects"]
    joining: Float[np.ndarray, " sorts"]  # its chance of joining a system with each
    opening: Float[np.ndarray, " sorts"]  # and of opening one
    unlisted: float  # the chance of opening one, if the sorts of that are left out
    prior: Any  # of a new system's sort


def homes_of(forecast: Forecast, rng: np.random.Generator, draw_new: bool) -> Homes:
    over_features, prior = forecast.parts.systems, forecast.new_prior(rng)
    if isinstance(forecast, ExactForecast):
        counts, whole = np.arange(1, len(forecast.exact.n_systems) + 1), forecast.enumeration
        opening = np.maximum(over_features.open(counts), 0) * (counts != forecast.max_systems)
        new = forecast.exact.n_systems @ opening * softmax(whole.sort_prior)
        return Homes(whole.sorts, whole.mix_sorts(subset_seats(forecast)[None])[0], new, 0, prior)
    sorts, joining = forecast.sorts, over_features.join(np.bincount(forecast.systems))
    opening = max(over_features.open(len(sorts)), 0)
    joining, opening = joining / (joining.sum() + opening), opening / (joining.sum() + opening)
    if not draw_new:
        return Homes(sorts, joining, 0 * joining, opening, prior)
    drawn = forecast.call(_from_prior, prior, rng.random((_NEW_SORTS, sorts.shape[1])))
    shares = np.append(0 * joining, np.full(_NEW_SORTS, opening / _NEW_SORTS))
    return Homes(np.vstack([sorts, drawn]), np.pad(joining, (0, _NEW_SORTS)), shares, 0, prior)


def subset_seats(forecast: ExactForecast) -> np.ndarray:
    """For each set of features, the weight of joining it times the chance that it is a system."""
    whole = forecast.enumeration
    sizes = whole.subsets[1:, forecast.systems].sum(1)
    return whole.system_probabilities(whole.sums)[1].sum(0) * np.append(
        0, forecast.parts.systems.join(sizes)
    )


def _from_prior(prior: PartitionPrior, uniforms: Array) -> Array:
    n_objects = uniforms.shape[1]
    seating = tabulate_prior(prior, n_objects)[0]
    return jax.vmap(lambda own: seating.draw(own, n_objects)[0])(uniforms)


def counts_in(sorts: np.ndarray, objects: Any) -> np.ndarray:
    """(sorts, slots): how many of some objects each category has."""
    n_slots = int(sorts.max()) + 1
    places = sorts[:, objects] + n_slots * np.arange(len(sorts))[:, None]
    return np.bincount(places.ravel(), minlength=len(sorts) * n_slots).reshape(-1, n_slots)


def forecasts(
    predictive: Predictive,
    delta: float | None,
    known: tuple[int, int],
    most_strong: int,
    work: float = 0,
) -> Iterator[tuple[int, Forecast, Categories]]:
    """`known` has the most ones and zeros that a question supposes."""
    predictive.require_open("a new feature")
    prior, n_objects = predictive.model.parts.categories, len(predictive.table.objects)
    if isinstance(prior, Known) and prior.anchor is None:
        raise ProgramError(
            f"Site {predictive.model.categories.site!r} has known labels in every system, so add "
            "the feature to the table as a column, fit that, and impute."
        )
    if most_strong and n_objects > MAX_COUNTED:
        raise InputError(f"Strong sampling is limited to tables of {MAX_COUNTED:,} objects.")
    source, categories = _family(predictive, delta), None
    shape = (n_objects + 2, n_objects + 1) if most_strong else (known[0] + 1, known[1] + 1)
    for batch, forecast in predictive.forecasts(work):
        if categories is None or (isinstance(source, int) and predictive.model.learns):
            family = forecast.families[source] if isinstance(source, int) else source
            logs = np.asarray(forecast.call(_log_marginals, family, shape=shape))
            categories = Categories(logs, n_objects, most_strong)
        yield batch, forecast, categories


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


def under_new_sort(prior: PartitionPrior, marginals: np.ndarray) -> np.ndarray:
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

"""Integrating out Beta, Dirichlet and Gamma sites.

The program is run with a different "tag" as the value of each such parameter. Where a
distribution's probability or rate is then a tag, that point reads that parameter, however the
program looked it up. Its term becomes a constant and some "uses", which add to the parameter's
counts. `reading/conjugates.py` establishes that the program has this form.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import Float, Int

from ppl_crosscat.arrays import look_up
from ppl_crosscat.general.tracing import Site

CONJUGATE = (dist.Beta, dist.Dirichlet, dist.Gamma)

Link = Literal["prior", "coin", "coins", "die", "dice", "sticks", "rate"]
# How counts are scored: shares of a total that grow by 1 or by any amount, or a shape and a rate.
Counting = Literal["unit", "shares", "rate"]

# For each distribution, the successes and failures of a value.
_COINS: dict[type, Any] = {
    **dict.fromkeys((dist.BinomialProbs, dist.BinomialLogits), lambda d, x: (x, d.total_count - x)),
    **dict.fromkeys((dist.GeometricProbs, dist.GeometricLogits), lambda d, x: (1, x)),
}
# Its rate or precision, and what a value adds to that one's shape and, per unit, to its rate.
_RATES: dict[type, Any] = {
    dist.Poisson: lambda d, x: (d.rate, x, 1),
    dist.Exponential: lambda d, x: (d.rate, 1, x),
    dist.Normal: lambda d, x: (jnp.asarray(d.scale, float) ** -2, 0.5, (x - d.loc) ** 2 / 2),
}
_LOWEST_TAG, _TAG_RANGE = 0.02, 0.08  # so that many sticks leave some length
_LEAST_USUAL = 0.2
_ROUNDING, _STICKS_ROUNDING = 1e-14, 1e-11
# The constant of a term that was thought always to read a tag, and does not. It draws the chain
# to that state, where the check of each draw then fails.
_LURE = 1e6


class Parameter(NamedTuple):
    """A site that is integrated out."""

    family: type
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return {dist.Beta: 2, dist.Gamma: 1}.get(self.family) or self.shape[-1]

    @property
    def points(self) -> tuple[int, ...]:
        return self.shape[:-1] if self.family is dist.Dirichlet else self.shape


class Form(NamedTuple):
    """How a site bears on the parameters."""

    link: Link
    counting: Counting
    mixed: bool = False  # whether some of its points read none


class Uses(NamedTuple):
    """Each adds `amount` to the count at `place`, and `addition` to that at `total`.

    All are 0 for a point that reads no parameter.
    """

    place: Int[Any, "*shape uses"]
    total: Int[Any, "*shape uses"]
    amount: Float[Any, "*shape uses"]
    addition: Float[Any, "*shape uses"]


class Terms(NamedTuple):
    """Of one site, with its points on one axis."""

    constant: Float[Any, "*shape points"]
    uses: Uses | None = None


def form_of(kind: type | None, read: list[Parameter]) -> Form | None:
    """The form that a distribution needs, if it can have one with all that it reads."""
    gammas = [x.family is dist.Gamma for x in read]
    if any(gammas):
        return Form("rate", "rate") if all(gammas) and kind in _RATES else None
    if kind in (dist.BernoulliProbs, dist.BernoulliLogits):
        return Form("coin", "unit")
    if kind in (dist.CategoricalProbs, dist.CategoricalLogits):
        whole = any(x.family is dist.Dirichlet for x in read)
        return Form("die" if whole else "sticks", "unit")
    if kind in (dist.MultinomialProbs, dist.MultinomialLogits):
        return Form("dice", "shares")
    return Form("coins", "shares") if kind in _COINS else None


@dataclass(frozen=True, eq=False)
class Conjugates:
    """One array of counts serves them all.

    A Beta or Dirichlet value has a count for each outcome and then their total. A Gamma value has
    its shape and then its rate.
    """

    parameters: Mapping[str, Parameter]

    def each_point(self, of: Mapping[str, Any]) -> np.ndarray:
        counts = [math.prod(x.points) for x in self.parameters.values()]
        return np.repeat(np.array([of[name] for name in self.parameters], int), counts)

    @cached_property
    def widths(self) -> np.ndarray:
        return self.each_point({name: x.width for name, x in self.parameters.items()})

    @cached_property
    def firsts(self) -> np.ndarray:
        """The place of each point's first count."""
        return (np.cumsum(self.widths + 1) - self.widths - 1).astype(np.int32)

    @property
    def size(self) -> int:
        return int((self.widths + 1).sum())

    @cached_property
    def _tags(self) -> np.ndarray:
        """Jittered, so that no sum or product of tags is another."""
        n = len(self.widths)
        jitter = np.random.default_rng(0).uniform(0.1, 0.9, n)
        return _LOWEST_TAG + _TAG_RANGE * (np.arange(n) + jitter) / n

    def _slices(self) -> dict[str, tuple[slice, slice]]:
        """Each site's points, and its counts."""
        found, point, place = {}, 0, 0
        for name, parameter in self.parameters.items():
            n = math.prod(parameter.points)
            found[name] = slice(point, point + n), slice(place, place + n * (parameter.width + 1))
            point, place = (each.stop for each in found[name])
        return found

    def counts_of(self, name: str, counts: Any) -> Float[Any, "points width_and_total"]:
        return counts[self._slices()[name][1]].reshape(-1, self.parameters[name].width + 1)

    def tagged(self, unit_rates: bool = False) -> dict[str, np.ndarray]:
        found = {}
        for name, (points, _) in self._slices().items():
            parameter, tags = self.parameters[name], self._tags[points]
            if parameter.family is dist.Dirichlet:
                rest = np.outer(1 - tags, np.ones(parameter.width - 1) / (parameter.width - 1))
                tags = np.column_stack([tags, rest])
            elif parameter.family is dist.Gamma and unit_rates:
                tags = np.ones_like(tags)
            found[name] = tags.reshape(parameter.shape)
        return found

    def values_from(self, logs: Any) -> tuple[dict[str, Any], Any]:
        """From the log of a weight at each count: the sites' values, and their log at each count.

        It works on NumPy and JAX arrays alike.
        """
        values, pieces, xp = {}, [logs[:0]], logs.__array_namespace__()
        for name, parameter in self.parameters.items():
            own = self.counts_of(name, logs)
            if parameter.family is dist.Gamma:
                own = own - own[:, 1:]
            else:
                own = own - own[:, :-1].max(1, keepdims=True)
                own = own - xp.log(xp.exp(own[:, :-1]).sum(1, keepdims=True))
            kept = own[:, :-1] if parameter.family is dist.Dirichlet else own[:, 0]
            values[name] = xp.exp(kept).reshape(parameter.shape)
            pieces.append(own.ravel())
        return values, xp.concatenate(pieces)

    @cached_property
    def _is_rate(self) -> np.ndarray:
        return np.isin(np.arange(self.size), self.firsts[self.widths == 1] + 1)

    def log_weights(self, key: Array, counts: Array) -> Array:
        """For `values_from`, so that its values are drawn from their posterior."""
        return jnp.where(self._is_rate, jnp.log(counts), jax.random.loggamma(key, counts))

    def usual_log_weights(self, counts: Array) -> Array:
        """The same for values near their posterior means, but never so small that they round."""
        return jnp.log(jnp.where(self._is_rate, counts, jnp.maximum(counts, _LEAST_USUAL)))

    def counts(self, terms: Mapping[str, Terms]) -> Array:
        counts = jnp.zeros(self.size)
        for name, (_, uses) in terms.items():
            if uses is not None and name in self.parameters:
                own = jnp.column_stack([uses.amount, uses.addition.sum(-1)])
                counts = counts.at[self._slices()[name][1]].add(own.ravel())
            elif uses is not None:
                counts = with_uses(counts, uses)
        return counts

    def log_integral(self, name: str, counts: Array) -> Array:
        own = self.counts_of(name, counts)
        if self.parameters[name].family is dist.Gamma:
            return (gammaln(own[:, 0]) - own[:, 0] * jnp.log(own[:, 1])).sum()
        logs = gammaln(own)
        return logs.sum() - 2 * logs[:, -1].sum()

    def terms(self, name: str, form: Form, site: Site, at_unit_rates: Site | None) -> Terms:
        """Of a site in a run with the tags, and in one with a rate of 1 for each Gamma tag."""
        shape = site.log_density.shape
        if form.link == "prior":
            return self._prior(name, site)
        if at_unit_rates is not None and form.link == "rate":
            found, uses = self._rates(site, at_unit_rates)
            constant = at_unit_rates.log_density + uses.addition[..., 0]
        else:
            found, uses = self._shares(form.link, site)
            constant = jnp.zeros(shape)
            if form.counting != "unit":
                logs = self._log_tags(uses)
                constant = site.log_density - (uses.amount * logs).sum(-1)
            elif site.role == "latent":
                constant = jnp.where(site.distribution.support(site.value), 0.0, -jnp.inf)
        constant = jnp.where(found, constant, site.log_density if form.mixed else _LURE)
        used = (found & site.counted & (constant > -jnp.inf))[..., None]
        uses = Uses(*(x * found[..., None] for x in uses[:2]), *(x * used for x in uses[2:]))
        width = jnp.broadcast_shapes(*map(jnp.shape, uses))[-1]
        flat = (jnp.broadcast_to(x, (*shape, width)).reshape(-1, width) for x in uses)
        return Terms(jnp.where(site.counted, constant, jnp.zeros(shape)).ravel(), Uses(*flat))

    def _prior(self, name: str, site: Site) -> Terms:
        parameter, prior = self.parameters[name], site.distribution
        if parameter.family is dist.Beta:
            weights = jnp.stack(
                jnp.broadcast_arrays(prior.concentration1, prior.concentration0), -1
            )
        else:
            weights = jnp.asarray(prior.concentration)
        weights = weights.astype(float)
        if parameter.family is dist.Gamma:
            constant = weights * jnp.log(prior.rate) - gammaln(weights)
            weights, additions = weights[..., None], jnp.asarray(prior.rate, float)[..., None]
        else:
            constant, additions = gammaln(weights.sum(-1)) - gammaln(weights).sum(-1), weights
        width, firsts = parameter.width, self.firsts[self._slices()[name][0], None]
        amounts = (jnp.broadcast_to(x, (*parameter.points, width)) for x in (weights, additions))
        places = firsts + np.arange(width, dtype=np.int32), (firsts + width).repeat(width, 1)
        uses = Uses(*map(jnp.asarray, places), *(x.reshape(-1, width) for x in amounts))
        return Terms(jnp.broadcast_to(constant, parameter.points).ravel(), uses)

    def _find(self, tag: Array, width: int, rounding: float = _ROUNDING) -> tuple[Array, Array]:
        """Whether it is the tag of a point of that width, and the point's first count."""
        point = jnp.clip((tag - _LOWEST_TAG) * (len(self._tags) / _TAG_RANGE), 0, None)
        tags = jnp.asarray(np.where(self.widths == width, self._tags, np.nan))
        found = jnp.abs(look_up(tags, point) - tag) < rounding
        return found, jnp.where(found, look_up(jnp.asarray(self.firsts), point), 0)

    def _coin(self, chance: Array, rounding: float = _ROUNDING) -> tuple[Array, Array, Array]:
        """Whether it is a tag or its complement, the first count, and whether the complement."""
        flipped = chance > 0.5
        return *self._find(jnp.where(flipped, 1 - chance, chance), 2, rounding), flipped

    def _shares(self, link: Link, site: Site) -> tuple[Array, Uses]:
        chances, value = jnp.asarray(site.distribution.probs, float), site.value
        amount: Any = jnp.ones(1)
        if link in ("die", "dice"):
            width = chances.shape[-1]
            found, first = self._find(chances[..., 0], width)
            first, outcome = first[..., None], value[..., None]
            if link == "dice":
                outcome, amount = jnp.arange(width), value
        elif link == "sticks":
            width, stick = 2, jnp.arange(chances.shape[-1] - 1)
            left = jnp.cumsum(chances[..., ::-1], -1)[..., ::-1]
            found, first, flipped = self._coin((chances / left)[..., :-1], _STICKS_ROUNDING)
            found, outcome = found.all(-1), flipped ^ (stick != value[..., None])
            amount = stick <= value[..., None]
        else:
            width, (found, first, flipped) = 2, self._coin(chances)
            first, outcome = first[..., None], (flipped ^ (value == 0))[..., None]
            if link == "coins":
                outcome = flipped[..., None] ^ jnp.array([False, True])
                both = _COINS[type(site.distribution)](site.distribution, value)
                amount = jnp.stack(jnp.broadcast_arrays(*both), -1)
        place, amount = first + outcome.astype(jnp.int32).clip(0, width - 1), amount.astype(float)
        return found, Uses(place, first + width, amount, amount)

    def _log_tags(self, uses: Uses) -> Array:
        logs = np.repeat(
            np.log1p(-self._tags) - np.log(np.maximum(self.widths - 1, 1)), self.widths + 1
        )
        logs[self.firsts] = np.log(self._tags)
        return look_up(jnp.asarray(logs), uses.place)

    def _rates(self, site: Site, at_unit_rates: Site) -> tuple[Array, Uses]:
        describe = _RATES[type(site.distribution)]
        exposure, amount, per_unit = describe(at_unit_rates.distribution, site.value)
        found, first = self._find(describe(site.distribution, site.value)[0] / exposure, 1)
        parts = (
            first,
            first + 1,
            jnp.asarray(amount, float),
            jnp.asarray(exposure * per_unit, float),
        )
        return found, Uses(*(x[..., None] for x in parts))


def with_uses(counts: Array, uses: Uses) -> Array:
    counts = counts.at[uses.place.ravel()].add(uses.amount.ravel(), mode="promise_in_bounds")
    return counts.at[uses.total.ravel()].add(uses.addition.ravel(), mode="promise_in_bounds")


def given_the_others(scored: Terms, counted: Terms, form: Form | None, counts: Array) -> Array:
    """Each point's log density, with the parameters integrated out given the other points.

    `counts` include the `counted` terms, which are the `scored` ones or, at a gap, nothing.
    """
    if form is None or scored.uses is None or counted.uses is None:
        return scored.constant
    place, total, amount, addition = scored.uses
    own = counted.uses.addition
    if form.link != "sticks":  # its uses all have one total
        total, addition, own = total[:, :1], *(x.sum(1, keepdims=True) for x in (addition, own))
    part, whole = look_up(counts, place) - counted.uses.amount, look_up(counts, total) - own
    if form.counting == "rate":
        below = (part + amount) * jnp.log(whole + addition) - part * jnp.log(whole)
    else:
        below = gammaln(whole + addition) - gammaln(whole)
    return scored.constant + (gammaln(part + amount) - gammaln(part)).sum(1) - below.sum(1)


def log_density_at(terms: Terms, form: Form | None, logs: Array) -> Array:
    """What the terms say that each point's log density is, from the log value at each count."""
    if terms.uses is None or form is None:
        return terms.constant
    own = look_up(logs, terms.uses.place)
    total = (terms.uses.amount - (form.link == "prior")) * own
    if form.counting == "rate":
        total -= terms.uses.addition * jnp.exp(own)
    return terms.constant + total.sum(-1)

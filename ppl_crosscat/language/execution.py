"""Run a program with the engine, and not chance, supplying the value of every site."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import NeedsGeneralSampler, ProgramError, TruncationWarning, blaming
from ppl_crosscat.language.families.base import CellFamily
from ppl_crosscat.language.observing import GivenTypes, Observation
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.sites import Plates, is_factor, layers, observed_values, plates_of
from ppl_crosscat.language.statements import (
    ONE_PROGRAM_AT_A_TIME,
    STATEMENT,
    HiddenSite,
    Message,
    is_as_written,
    is_owned,
)

Program = Callable[..., Any]
Assign = Callable[[Partition], Array]
# (a site's name, its distribution, the shape wanted) -> its value on the unconstrained scale
Choose = Callable[[str, dist.Distribution, tuple[int, ...]], Array]

MOST_COUNTED = 200  # values of a latent count that has no upper bound


class Parts(NamedTuple):
    systems: Any
    categories: Any  # in the first system, if they differ
    families: tuple[CellFamily, ...]


class Evaluation(NamedTuple):
    """One run of a program. "Own" sites are those that no primitive made."""

    parts: Parts
    terms: dict[str, Array]  # each own site's log density, on the unconstrained scale
    values: dict[str, Array]  # of the own sites that are latent or deterministic


def program_name(program: Program) -> str:
    program = program.func if isinstance(program, partial) else program
    return getattr(program, "__name__", type(program).__name__)


class Execution(Messenger):
    """`assign` gives a partition's labels, and `choose` the value of an own latent site.

    What the engine integrates out (sticks, cell parameters, missing cells) is set to `hidden`.
    `omitted` masks the data points that are not to count, and the program is handed other
    values than the real ones from the observed sites that are `altered`.
    """

    outcome: Evaluation

    def __init__(
        self,
        assign: Assign,
        choose: Choose,
        hidden: Any = 0.0,
        omitted: Mapping[str, Any] | None = None,
        altered: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.assign, self.choose, self.hidden = assign, choose, hidden
        self.omitted, self.altered = omitted or {}, altered
        self.plates: dict[str, Plates] = {}
        self.observed: dict[str, Message] = {}  # with `obs=`; factors are not data
        self.pointwise: dict[str, Array] = {}
        self.partitions: list[Partition] = []
        self.observations: list[Observation] = []
        self.given_types = GivenTypes()
        self.names: set[str] = set()
        self.terms: dict[str, Array] = {}
        self.values: dict[str, Array] = {}
        self.unlisted: dict[str, Array] = {}  # the chance of the values that a site cannot take

    def run(self, program: Program, table: Table, arguments: Mapping[str, Any]) -> Evaluation:
        with blaming(program_name(program)), ONE_PROGRAM_AT_A_TIME, self, warnings.catch_warnings():
            warnings.simplefilter("ignore", TruncationWarning)
            program(table, **arguments)
        if not self.observations:
            raise NeedsGeneralSampler("the program does not call observe()")
        first = self.observations[0]
        families = tuple(observation.family for observation in self.observations)
        parts = Parts(first.systems.prior, first.categories.first_prior, families)
        self.outcome = Evaluation(parts, self.terms, self.values)
        return self.outcome

    def process_message(self, msg: Message) -> None:
        if msg["type"] == STATEMENT:
            self._statement(msg)
        elif msg["type"] in ("sample", "deterministic"):
            if msg["name"] in self.names:
                raise ProgramError(f"Two sites are named {msg['name']!r}; rename one.")
            self.names.add(msg["name"])
            self._stand_in(msg) if is_owned(msg) else self._own_site(msg)
        elif msg["type"] != "plate" or msg["args"][1] not in (None, msg["args"][0]):
            raise unrunnable(msg)

    def _statement(self, msg: Message) -> None:
        statement = msg["value"]
        if isinstance(statement, HiddenSite):
            raise _changed(statement)
        if isinstance(statement, GivenTypes):
            self.given_types = statement
        elif isinstance(statement, Partition):
            msg["value"] = replace(statement, assignments=self.assign(statement))
            self.partitions.append(msg["value"])
        else:
            self.observations.append(statement)

    def _stand_in(self, msg: Message) -> None:
        if not is_as_written(msg):
            raise _changed(msg["name"])
        if msg["value"] is None:
            dtype = int if msg["fn"].support.is_discrete else float
            msg["value"] = jnp.full(msg["fn"].shape(), self.hidden).astype(dtype)

    def _own_site(self, msg: Message) -> None:
        name, scale = msg["name"], msg.get("scale")
        if msg["type"] == "deterministic":
            self.values[name] = jnp.asarray(msg["value"])
        elif msg["value"] is not None:
            self._observed(msg)
        else:
            if isinstance(msg["fn"], dist.MaskedDistribution):  # as by obs_mask
                raise NeedsGeneralSampler(f"site {name!r} is masked")
            require_proper(name, msg["fn"], scale)
            prior = msg["fn"].expand_by(msg["kwargs"]["sample_shape"])
            fill = self._discrete if prior.support.is_discrete else self._continuous
            self.values[name], self.terms[name] = fill(name, prior)
            msg["value"] = self.values[name]
        if name in self.values:
            self.plates[name] = plates_of(msg, self.values[name].shape)

    def _observed(self, msg: Message) -> None:
        name, scale = msg["name"], msg.get("scale")
        if _needs_mending(msg):
            raise NeedsGeneralSampler(f"site {name!r} observes missing values, or labels as floats")
        terms = msg["fn"].log_prob(msg["value"])
        self.pointwise[name] = terms = terms if scale is None else scale * terms
        if name in self.omitted:
            terms = jnp.where(self.omitted[name], 0, terms)
        self.terms[name] = jnp.sum(terms)
        if not is_factor(msg):
            self.observed[name] = {**msg, "data": observed_values(msg)}
            self.plates[name] = plates_of(msg, self.observed[name]["data"].shape)
        if name in self.altered:
            msg["value"] = jax.tree.map(lambda x: (x == 0) + x // 2, msg["value"])

    def _continuous(self, name: str, prior: dist.Distribution) -> tuple[Array, Array]:
        transform = biject_to(prior.support)
        free = self.choose(name, prior, transform.inverse_shape(prior.shape()))
        value = transform(free)
        return value, prior.log_prob(value).sum() + transform.log_abs_det_jacobian(
            free, value
        ).sum()

    def _discrete(self, name: str, prior: dist.Distribution) -> tuple[Array, Array]:
        """A standard normal picks the value by its quantile, so all free values are real."""
        free, options = self.choose(name, prior, prior.shape()), _options(name, prior)
        below = jnp.cumsum(jnp.exp(prior.log_prob(options)), axis=0)
        self.unlisted[name], below = 1 - below[-1].min(), below[:-1]
        value = jnp.take_along_axis(options, (below < ndtr(free)).sum(0, keepdims=True), 0)[0]
        return value, dist.Normal().log_prob(free).sum()


def _options(name: str, prior: dist.Distribution) -> Array:
    if prior.has_enumerate_support and not prior.event_shape:
        return prior.enumerate_support()
    if prior.event_shape or not hasattr(prior.support, "lower_bound"):
        raise NeedsGeneralSampler(f"site {name!r} has values that cannot be listed")
    counts = jnp.arange(MOST_COUNTED).reshape(-1, *(1,) * len(prior.shape()))
    return counts + prior.support.lower_bound + jnp.zeros(prior.shape(), int)


def _needs_mending(msg: Message) -> bool:
    """Whether it observes something like `table.values`, which NumPyro cannot take as it is."""
    value, (*outer, base) = msg["value"], layers(msg["fn"])
    if isinstance(base, dist.CategoricalProbs | dist.CategoricalLogits):
        return jnp.issubdtype(jnp.result_type(value), jnp.floating)
    masked = any(isinstance(layer, dist.MaskedDistribution) for layer in outer)
    return isinstance(value, np.ndarray) and not masked and bool(np.isnan(value).any())


def unrunnable(msg: Message) -> ProgramError:
    kind = "subsampled plate" if msg["type"] == "plate" else msg["type"]
    advice = "Use numpyro.sample for an unknown value, and an argument for a known one."
    if kind == "control_flow":
        kind, advice = "scan or cond", "Write the loop in Python, and choose with jnp.where."
    return ProgramError(
        f"Site {msg.get('name', kind)!r} is a {kind}, which the engine cannot run. {advice}"
    )


def require_proper(name: str, prior: Any, scale: Any) -> None:
    improper = dist.MaskedDistribution | dist.ImproperUniform
    if scale is not None or any(isinstance(layer, improper) for layer in layers(prior)):
        raise ProgramError(
            f"Site {name!r} has an improper, masked or scaled prior, under which there is no "
            "evidence. Give it an ordinary distribution."
        )


def _changed(site: str) -> ProgramError:
    return NeedsGeneralSampler(f"site {site!r} is changed by a handler or plate around it")

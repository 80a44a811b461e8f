"""Run a plain NumPyro program at given values, or forward, and keep every site."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.primitives import Messenger

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import ProgramError, TruncationWarning, blaming
from ppl_crosscat.general.unconstrained import constrain, draw_free
from ppl_crosscat.language.execution import Program, program_name, require_proper, unrunnable
from ppl_crosscat.language.observing import Observation
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.language.sites import is_factor, layers, observed_values
from ppl_crosscat.language.statements import (
    ONE_PROGRAM_AT_A_TIME,
    STATEMENT,
    HiddenSite,
    Message,
)

# Of the latent sites: whole numbers, or real ones on an unconstrained scale.
Values = dict[str, Any]
# Of the observed sites: floats, with NaN for a point that is missing.
Data = dict[str, Any]
Role = Literal["latent", "data", "factor"]
# (a site's name, its distribution, its shape) -> its value
Choose = Callable[[str, dist.Distribution, tuple[int, ...]], Array]

# The two sites that `obs_mask` makes of one.
_SEEN, _UNSEEN = "_observed", "_unobserved"


class Site(NamedTuple):
    """A "term" is the log density of one of its points: one element, or one event."""

    role: Role
    distribution: dist.Distribution  # without what only expands, masks or regroups it
    value: Array
    counted: Any  # whether each point has a term
    log_density: Array  # of each point
    message: Message


class Trace(NamedTuple):
    sites: dict[str, Site]
    deterministic: dict[str, Message]
    free: Values  # as they were chosen
    partitions: list[Partition]
    observations: list[Observation]

    def in_range(self) -> dict[tuple[str, str], Array]:
        """Of each parameter of each site. NumPyro does not check those that are computed."""
        found = {}
        for name, (role, own, *_) in self.sites.items():
            for parameter, value in own.get_args().items() if role != "factor" else ():
                if not constraints.is_dependent(rule := own.arg_constraints[parameter]):
                    if parameter == "logits":  # of which -inf rules an outcome out
                        value = jnp.maximum(value, -1e30)
                    rounded = value * (1 - 1e-12) + 1e-300
                    found[name, parameter] = jnp.all(rule(value) | rule(rounded))
        return found


@dataclass(frozen=True, eq=False)
class Script:
    """A program with its table and arguments."""

    program: Program
    table: Table
    arguments: Mapping[str, Any]

    def run(
        self,
        choose: Choose,
        data: Data | Choose | None,
        fixed: Mapping[str, Array] | None = None,
        unseen: Any = 0.0,
    ) -> Trace:
        """With `data` of None, sites observe what the program says.

        Sites that are `fixed` take those values, on their own scale. `unseen` is added to the
        stand-ins for missing points.
        """
        replay = _Replay(choose, data, fixed or {}, unseen)
        with (
            blaming(program_name(self.program)),
            ONE_PROGRAM_AT_A_TIME,
            replay,
            warnings.catch_warnings(action="ignore", category=TruncationWarning),
            np.errstate(invalid="ignore"),  # as missing cells may be cast to whole numbers
        ):
            self.program(self.table, **self.arguments)
        return replay.trace

    def at(self, values: Values, data: Data | Choose | None, **more: Any) -> Trace:
        return self.run(lambda name, *_: values[name], data, **more)

    def forward(self, key: Array, data: Data | None = None) -> Trace:
        """A draw from the prior. Without `data`, that is drawn too."""
        keys = _keys(jax.random.fold_in(key, 2**31))  # apart from any sweep's

        def choose(_: str, prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
            return draw_free(keys(), prior, shape)

        return self.run(choose, drawing(keys()) if data is None else data)


def drawing(key: Array, known: Data | None = None) -> Choose:
    """In place of the data; or only of the gaps in what is `known`."""
    keys = _keys(key)

    def draw(name: str, likelihood: dist.Distribution, shape: tuple[int, ...]) -> Array:
        new = likelihood.expand(_points(likelihood, shape)).sample(keys())
        own = (known or {}).get(name, np.nan)
        return jnp.where(jnp.isnan(own), new, own)

    return draw


def key_of(seed: Array, numbers: Any) -> Array:
    """From a seed and two numbers, such as a chain's and a sweep's."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), numbers[0]), numbers[1])


def _keys(key: Array) -> Callable[[], Array]:
    numbers = iter(range(2**31))
    return lambda: jax.random.fold_in(key, next(numbers))


def _points(distribution: dist.Distribution, shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[: len(shape) - distribution.event_dim]


class _Replay(Messenger):
    def __init__(
        self, choose: Choose, data: Data | Choose | None, fixed: Mapping[str, Array], unseen: Any
    ) -> None:
        super().__init__()
        self.choose, self.data, self.fixed, self.unseen = choose, data, fixed, unseen
        self.trace = Trace({}, {}, {}, [], [])
        self.masked: str | None = None  # the site whose other half comes next

    def process_message(self, msg: Message) -> None:
        if msg["type"] == STATEMENT:
            self._statement(msg["value"])
        elif msg["type"] == "deterministic":
            if msg["name"] != self.masked:
                self.trace.deterministic[self._new(msg["name"])] = msg
        elif msg["type"] == "sample":
            self._sample(msg)
        elif msg["type"] != "plate" or msg["args"][1] not in (None, msg["args"][0]):
            raise unrunnable(msg)

    def _statement(self, statement: object) -> None:
        if isinstance(statement, HiddenSite):
            raise ProgramError(
                f"Site {statement!r} is hidden by a handler around it, and would be ignored. "
                "Remove the handler. To fix some labels, use the prior Known."
            )
        if isinstance(statement, Partition):
            self.trace.partitions.append(statement)
        if isinstance(statement, Observation):
            self.trace.observations.append(statement)

    def _new(self, name: str) -> str:
        if name in self.trace.sites or name in self.trace.deterministic:
            raise ProgramError(f"Two sites are named {name!r}; rename one.")
        return name

    def _sample(self, msg: Message) -> None:
        name, *_, base = msg["name"], *layers(msg["fn"])
        if msg["value"] is None and name == f"{self.masked}{_UNSEEN}":
            msg["value"] = self.trace.sites[str(self.masked)].value
        elif msg["value"] is None:
            self.trace.sites[self._new(name)] = self._latent(name, base, msg)
        elif is_factor(msg):
            terms = msg["fn"].log_prob(msg["value"]) * _scale(msg)
            self.trace.sites[self._new(name)] = Site("factor", base, terms, True, terms, msg)
        else:
            if isinstance(msg["fn"], dist.MaskedDistribution) and name.endswith(_SEEN):
                name = self.masked = name.removesuffix(_SEEN)
            self.trace.sites[self._new(name)] = self._observed(name, base, msg)

    def _latent(self, name: str, prior: dist.Distribution, msg: Message) -> Site:
        require_proper(name, msg["fn"], msg.get("scale"))
        shape = (*msg["kwargs"]["sample_shape"], *msg["fn"].shape())
        if name in self.fixed:
            value, terms = self.fixed[name], prior.log_prob(self.fixed[name])
        else:
            free = self.trace.free[name] = self.choose(name, prior, shape)
            value, terms = constrain(prior, free)
        msg["value"] = value
        terms = jnp.broadcast_to(terms, _points(prior, shape))
        return Site("latent", prior, value, True, terms, msg)

    def _observed(self, name: str, likelihood: dist.Distribution, msg: Message) -> Site:
        stated = observed_values(msg)
        if callable(self.data):
            data = jnp.asarray(self.data(name, likelihood, stated.shape), float)
        else:
            data = stated if self.data is None else self.data.get(name, stated)
        gaps, support = jnp.isnan(data), likelihood.support
        value = jnp.where(gaps, support.feasible_like(jnp.zeros(data.shape)), data)
        allowed = support(value)
        if support.is_discrete and not hasattr(support, "levels"):
            value = value.astype(int)
        counted = ~gaps.any(tuple(range(-likelihood.event_dim, 0)))
        terms = jnp.where(allowed, likelihood.log_prob(value), -jnp.inf) * _scale(msg)
        record = {**msg, "stated": stated}
        msg["value"] = jnp.where(gaps, value + self.unseen, value).astype(value.dtype)
        return Site("data", likelihood, value, counted, jnp.where(counted, terms, 0), record)


def _scale(msg: Message) -> Any:
    return 1 if msg.get("scale") is None else msg["scale"]

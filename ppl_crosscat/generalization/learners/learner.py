"""Run a learner's program with the engine supplying its traits: the sites that it samples."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Float
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from ppl_crosscat.errors import ProgramError, blaming
from ppl_crosscat.generalization.learners.beliefs import UNSEEN, Exemplars, Region
from ppl_crosscat.generalization.learners.distributions import Respond, ratings
from ppl_crosscat.language.execution import Program, program_name, require_proper
from ppl_crosscat.language.statements import ONE_PROGRAM_AT_A_TIME, STATEMENT, Message

# (a site's place among the free traits, its message) -> its value on the unconstrained scale
Pick = Callable[[int, Message], Array]


def is_learner(program: Program) -> bool:
    return next(iter(inspect.signature(program).parameters), None) == "examples"


class Trait(NamedTuple):
    name: str
    shared: bool  # by everyone, in a hierarchical fit
    by_condition: bool


class Individual(NamedTuple):
    """One run of a learner."""

    belief: Region | Exemplars
    respond: Respond
    values: dict[str, Array]  # of the free traits and the deterministic sites
    free: Float[Array, " traits"]  # on the unconstrained scale, as are the next two
    log_prior: Array
    log_jacobian: Array
    sites: dict[str, Message]  # fixed traits included
    believing: tuple[str, ...]  # those before the belief; later ones shape only the responses


class _Running(Messenger):
    def __init__(self, fixed: Mapping[str, Any], pick: Pick) -> None:
        super().__init__()
        self.fixed, self.pick = fixed, pick
        self.beliefs: list[Any] = []
        self.sites: dict[str, Message] = {}
        self.values: dict[str, Array] = {}
        self.terms: list[tuple[Array, Array, Array]] = []

    def process_message(self, msg: Message) -> None:
        if msg["type"] == STATEMENT:
            self.beliefs.append(msg["value"])
            self.believing = tuple(self.sites)
            return
        name = str(msg.get("name", msg["type"]))
        if name in (*self.sites, *self.values):
            raise ProgramError(f"Two sites are named {name!r}; rename one.")
        if msg["type"] == "deterministic" and not jnp.shape(msg["value"]):
            self.values[name] = jnp.asarray(msg["value"], float)
            return
        latent = msg["type"] == "sample" and msg["value"] is None
        if not latent or msg["fn"].shape(msg["kwargs"]["sample_shape"]) or msg["fn"].is_discrete:
            raise ProgramError(
                f"Site {name!r} cannot be run in a learner, whose own sites must each be one "
                "continuous, unobserved number."
            )
        require_proper(name, msg["fn"], msg.get("scale"))
        self.sites[name], prior = msg, msg["fn"]
        if name in self.fixed:
            msg["value"] = jnp.asarray(self.fixed[name], float)
            return
        free, transform = self.pick(len(self.terms), msg), biject_to(prior.support)
        msg["value"] = self.values[name] = value = transform(free)
        self.terms.append(
            (free, prior.log_prob(value), transform.log_abs_det_jacobian(free, value))
        )


@dataclass(frozen=True)
class Learner:
    """Equal learners share compiled code. Made by `read_learner`."""

    identity: object
    program: Program = field(compare=False)
    arguments: dict[str, Any] = field(compare=False)
    fixed: dict[str, Any] = field(compare=False)
    traits: tuple[Trait, ...] = field(compare=False, default=())
    two: str | None = field(compare=False, default=None)  # None for an exemplar model
    discrete: bool = field(compare=False, default=False)  # whether its responses are

    def run(self, pick: Pick, fixed: Mapping[str, Any] | None = None) -> Individual:
        name, running = program_name(self.program), _Running({**self.fixed, **(fixed or {})}, pick)
        with blaming(name), ONE_PROGRAM_AT_A_TIME, running:
            respond = self.program(UNSEEN, **self.arguments) or ratings()
        beliefs = running.beliefs
        if len(beliefs) != 1 or not isinstance(beliefs[0], Region | Exemplars):
            raise ProgramError(f"{name} must pass its examples to one region() or exemplars().")
        if not callable(respond) or isinstance(respond, dist.Distribution):
            raise ProgramError(
                f"{name} must return ratings(), or a function from a probability to the "
                "distribution of a response."
            )
        free, log_prior, log_jacobian = jnp.array(running.terms).reshape(-1, 3).T
        return Individual(
            beliefs[0],
            respond,
            running.values,
            free,
            log_prior,
            log_jacobian,
            running.sites,
            running.believing,
        )

    def at(self, free: Array) -> Individual:
        return self.run(lambda place, _: free[place])

    def draw(self, key: Array, fixed: Mapping[str, Any] | None = None) -> Individual:
        def pick(place: int, site: Message) -> Array:
            return unconstrained(site, site["fn"].sample(jax.random.fold_in(key, place)))

        return self.run(pick, fixed)


def unconstrained(site: Message, value: Any) -> Array:
    return biject_to(site["fn"].support).inv(jnp.asarray(value, float))

"""Read a learner's program. What the engine cannot run is refused by the name of its site."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ppl_crosscat.devices import computing
from ppl_crosscat.errors import ProgramError, blaming, suggestion
from ppl_crosscat.generalization.learners.beliefs import Region
from ppl_crosscat.generalization.learners.learner import Individual, Learner, Trait, is_learner
from ppl_crosscat.language.arguments import bind_arguments, parameters_of
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import Program, program_name


def settable(program: Program) -> list[str]:
    """A learner's arguments, and its traits under their defaults."""
    return [*parameters_of(program)[0], *trait_priors(read_learner(program, {}))]


def trait_priors(learner: Learner, wanted: Iterable[str] = ()) -> dict[str, dist.Distribution]:
    """Refuses any of `wanted` that is not a trait."""
    priors = {name: site["fn"] for name, site in _trial_run(learner).sites.items()}
    known = [*parameters_of(learner.program)[0], *priors]
    for name in wanted:
        if name not in priors:
            raise ProgramError(
                f"{program_name(learner.program)} has no argument or trait {name!r}."
                f"{suggestion(name, known)} It has: {', '.join(known)}."
            )
    return priors


def read_learner(program: Program, given: Mapping[str, Any]) -> Learner:
    """Each of `given` is an argument of the program, or else fixes the trait of that name."""
    name, named = program_name(program), parameters_of(program)[0]
    if not is_learner(program):
        raise ProgramError(
            f"{name} is not a learner, whose first argument is named examples. Try mixed_sampling."
        )
    arguments = {key: value for key, value in given.items() if key in named}
    fixed = {key: value for key, value in given.items() if key not in named}
    bind_arguments(program, arguments)
    identity: object = program, tuple(sorted(given.items()))
    if not (is_built_in(program) and all(map(np.isscalar, given.values()))):
        identity = object()
    priors = trait_priors(Learner(identity, program, arguments, {}), fixed)
    for key, value in fixed.items():
        require_allowed(key, value, priors[key])
    learner = Learner(identity, program, arguments, fixed)
    individual = _trial_run(learner)
    # One trait's range may end at another that is fixed.
    for key, site in individual.sites.items():
        if key in fixed:
            require_allowed(key, fixed[key], site["fn"])
    traits = tuple(
        Trait(key, *(bool(site["infer"].get(flag)) for flag in Trait._fields[1:]))
        for key, site in individual.sites.items()
        if key not in fixed
    )
    with computing(), blaming(name):
        response = individual.respond(jnp.full(2, 0.5))
        if isinstance(individual.belief, Region):
            for free in (-0.8, 0.6):
                _require_size_alone(learner.at(jnp.full(len(traits), free)).belief)
    if not isinstance(response, dist.Distribution):
        raise ProgramError(f"The function that {name} returns must give a distribution.")
    two = individual.belief.two if isinstance(individual.belief, Region) else None
    return replace(learner, traits=traits, two=two, discrete=bool(response.support.is_discrete))


def require_allowed(name: str, value: Any, prior: dist.Distribution) -> None:
    values = np.ravel(np.array(value, dtype=object))
    numbers = all(isinstance(x, Real) and not isinstance(x, bool) for x in values)
    with computing():
        allowed = (
            numbers and np.isfinite(x := values.astype(float)).all() and prior.support(x).all()
        )
        if not allowed or (np.ndim(value) and not isinstance(value, np.ndarray)):
            ends = (getattr(prior.support, f"{end}_bound", None) for end in ("lower", "upper"))
            words = zip(("from", "to"), ends, strict=True)
            limits = "".join(f" {word} {float(end):g}" for word, end in words if end is not None)
            shown = "some that were drawn" if isinstance(value, np.ndarray) else repr(value)
            raise ProgramError(
                f"{name} must be a number in its prior's range{limits}, not {shown}."
            )


def _trial_run(learner: Learner) -> Individual:
    """Near the top of each range, so that a range which ends at another trait is at its widest."""
    with computing():
        return learner.run(lambda _, site: jnp.asarray(30.0 * _bounded(site["fn"].support)))


def _bounded(support: Any) -> bool:
    return hasattr(support, "lower_bound") and hasattr(support, "upper_bound")


def _require_size_alone(belief: Any) -> None:
    left, share = np.array([0.0, 0.05, 0.3, 0.55]), np.array([0.5, 0.1, 0.35, 0.95])
    scores = belief.log_likelihood(left, jnp.asarray(left + 0.4), jnp.asarray(left + 0.4 * share))
    if not np.ptp(np.asarray(scores)) < 1e-13:
        raise ProgramError(
            f"Site {belief.name!r}: within an interval, the density of an example must depend on "
            "the interval's size alone, and not on where it or the example lies."
        )

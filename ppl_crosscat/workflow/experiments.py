"""Whole experiments with simulated participants, for parameter recovery and power."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array

from ppl_crosscat.data import design as paper
from ppl_crosscat.data.read_trials import read_trials
from ppl_crosscat.data.trials import MAX_PARTICIPANTS, SIMULATED, Trials
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, checked_seed, whole_number
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.learners.reading import read_learner, require_allowed, trait_priors
from ppl_crosscat.generalization.posterior.likelihood import People, arrange, by_trial, predict
from ppl_crosscat.language.arguments import parameters_of
from ppl_crosscat.models.lookup import ModelLike, find_model
from ppl_crosscat.runner.compiling import Compiler

_REFINEMENT = 2


class Experiment(NamedTuple):
    """Simulated trials, and the traits behind them."""

    trials: Trials
    truth: pd.DataFrame  # each simulated participant's traits


def simulate_experiment(
    learner: ModelLike = "mixed_sampling",
    arguments: Mapping[str, Any] | None = None,
    *,
    participants: int | None = None,
    design: Trials | None = None,
    seed: int = 0,
) -> Experiment:
    """Simulate a learner's responses to the design of Vong et al. (2013), or to your own.

    Args:
        arguments: The program's arguments, and its traits. A trait is a number, a distribution
            over participants, or a dict of either by condition. Others are drawn from their prior.
        participants: 318 by default, or as many as `design` has, whose own are taken in turn.
        design: Trials, of which all but the responses is used.
    """
    program, given = find_model(learner), dict(arguments or {})
    seed = checked_seed(seed)
    named = parameters_of(program)[0]
    read = read_learner(program, {key: given.pop(key) for key in list(given) if key in named})
    if participants is None:
        participants = 318 if design is None else len(design.participants)
    trials = _blank(design, whole_number("participants", participants, 1, MAX_PARTICIPANTS))
    priors = trait_priors(read, given)
    with computing():
        keys = jax.random.split(jax.random.key(seed), len(priors) + 1)
        fixed = {}
        for key, (name, prior) in zip(keys, priors.items(), strict=False):
            if name in given:
                fixed[name] = _each(key, name, given[name], prior, trials)
        people = arrange(trials, read.two, _REFINEMENT)
        responses, truth = Compiler()(
            _respond, jax.random.key_data(keys[-1]), people, fixed, learner=read
        )
    responses = by_trial(trials, np.asarray(responses, float))
    if not ((responses >= 0) & (responses <= 1)).all():
        raise InputError("With these traits the learner gives responses outside 0 to 1, or NaN.")
    index = pd.Index(trials.participants, name="participant")
    traits = pd.DataFrame({name: np.asarray(truth[name]) for name in priors}, index)
    if outside := list(traits.columns[traits.isna().any()]):
        raise InputError(
            f"For some simulated participants, {outside[0]} is outside the range that their other "
            "traits allow. Set those too, as with high beside low."
        )
    return Experiment(replace(trials, frame=trials.frame.assign(response=responses)), traits)


def _blank(design: Trials | None, count: int) -> Trials:
    names = [f"{SIMULATED}_{number + 1:0{len(str(count))}}" for number in range(count)]
    if design is None:
        design = read_trials(paper.design_trials(names).assign(response=0.5), paper.NAME)
        return replace(design, name=f"{SIMULATED} {paper.NAME}")
    own = [frame for _, frame in design.frame.groupby("participant", sort=False)]
    frames = [own[i % len(own)].assign(participant=name) for i, name in enumerate(names)]
    return replace(
        design,
        frame=pd.concat(frames, ignore_index=True),
        name=f"{SIMULATED} {design.name}",
        remarks=(),
    )


def _each(
    key: Array, name: str, value: Any, prior: dist.Distribution, trials: Trials
) -> np.ndarray:
    count = len(trials.participants)
    if isinstance(value, Mapping):
        stories = trials.cover_stories()
        if set(stories) - set(value):
            raise InputError(f"{name} needs a value for each of {', '.join(stories.unique())}.")
        return sum(
            (stories == story).to_numpy() * _each(key, name, value[story], prior, trials)
            for story in stories.unique()
        )  # type: ignore[return-value]
    if isinstance(value, dist.Distribution):
        value = np.asarray(value.sample(key, (count,)))
    require_allowed(name, value, prior)
    return np.broadcast_to(np.asarray(value, float), count)


def _respond(key: Array, people: People, fixed: dict, learner: Learner) -> tuple[Array, dict]:
    def one(key: Array, person: People, own: dict) -> tuple[Array, dict]:
        traits_key, responses_key = jax.random.split(key)
        individual = learner.draw(traits_key, own)
        values = {
            name: jnp.where(site["fn"].support(site["value"]), site["value"], jnp.nan)
            for name, site in individual.sites.items()
        }
        return individual.respond(predict(individual, person)).sample(responses_key), values

    return jax.vmap(one)(
        jax.random.split(jax.random.wrap_key_data(key), len(people.real)), people, fixed
    )

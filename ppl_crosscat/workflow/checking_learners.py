"""Testing the engine on a learner: against its own generative sites, and against its prior."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from scipy.special import softmax

from ppl_crosscat.data.trials import Examples, Trials
from ppl_crosscat.devices import computing
from ppl_crosscat.finding import LIMIT, Finding
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.posterior.likelihood import People, trial_scores
from ppl_crosscat.generalization.posterior.population import prior_draws
from ppl_crosscat.generalization.sampling.sampler import TraitSampler
from ppl_crosscat.generalization.setup import Setup
from ppl_crosscat.runner.rounds import plain_draws
from ppl_crosscat.workflow.experiments import simulate_experiment
from ppl_crosscat.workflow.generalizing import generalize

_CASES = {
    "one category": Examples((0.35, 0.4, 0.55)),
    "two categories": Examples((0.2, 0.3, 0.4), (0.65, 0.8)),
}
_AT = np.array([0.1, 0.38, 0.45, 0.6, 0.7, 0.9])
_DRAWS, _BATCHES = 200_000, 40
_TRIALS = [0, 7, 12, 50, 70, 93]  # of the paper's 99; few, so that the prior covers the posterior


def check_gradients(learner: Learner) -> list[Finding]:
    """At the traits' defaults, against importance sampling on the program's own sites."""
    findings, given = [], {**learner.arguments, **learner.fixed}
    for case, examples in _CASES.items():
        ours = generalize(examples.target, _AT, learner.program, given, other=examples.other)
        found, error = simulated_gradient(learner, ours.settings, examples, _AT)
        gaps = np.abs(found - ours.probability)
        passed = bool((gaps < LIMIT * error + 1e-3).all() and error.max() < 0.05)
        verb = "matches" if passed else "does not match"
        detail = (
            f"{verb} Monte Carlo on the program (largest gap {gaps.max():.3f}, error "
            f"{error.max():.3f})."
        )
        findings.append(Finding(f"The gradient with {case}", passed, detail))
    return findings


def simulated_gradient(
    learner: Learner, traits: dict, examples: Examples, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and its standard error, with no use of the engine's maths."""
    with computing():
        name = learner.draw(jax.random.key(0)).belief.name
        values = {k: v for k, v in traits.items() if k not in learner.arguments}
        program = handlers.substitute(learner.program, values)

        def run(key: Array) -> tuple[Array, Array]:
            """For each category and point, whether it is a member; and the log weights."""
            trace = handlers.trace(handlers.seed(program, key)).get_trace(
                examples, **learner.arguments
            )
            if learner.two is None:
                return jnp.broadcast_to(trace[name]["value"], (1, len(at))), trace[
                    f"{name}_stimulus"
                ]["fn"].log_prob(at)
            seen = [site for site in trace.values() if site.get("is_observed") and "fn" in site]
            weight = sum(
                (
                    site["fn"].log_prob(site["value"])
                    * (1 if site["scale"] is None else site["scale"])
                ).sum()
                for site in seen
            )
            sides = [name, f"{name}_other"][
                : 1 + bool(examples.other and learner.two == "independent")
            ]
            ends = jnp.stack([trace[side]["value"] for side in sides])
            return (ends[:, :1] <= at) & (at <= ends[:, 1:]), jnp.full(len(at), weight)

        members, logs = map(
            np.asarray, jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), _DRAWS))
        )
    weights = softmax(np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf), axis=0)[:, None]
    sums = [x.reshape(_BATCHES, -1, *x.shape[1:]).sum(1) for x in (members * weights, weights)]
    # The jackknife over batches, after the estimate from all of them.
    totals = [np.concatenate([x.sum(0, keepdims=True), x.sum(0) - x]) for x in sums]
    chances = totals[0] / totals[1]
    if chances.shape[1] == 2:
        chances = chances * (1 + np.array(list(map(len, examples))))[:, None]
        chances /= np.maximum(chances.sum(1, keepdims=True), 1e-300)
    return chances[0, 0], chances[1:, 0].std(0) * np.sqrt(_BATCHES - 1)


def tiny_trials(learner: Learner, seed: int) -> Trials:
    given = {**learner.arguments, **learner.fixed}
    trials = simulate_experiment(learner.program, given, participants=1, seed=seed).trials
    return trials.keeping(np.isin(np.arange(len(trials.frame)), _TRIALS))


def check_sampler(setup: Setup, seed: int) -> Finding:
    """The chains' mean of each trait's prior rank, against draws from the prior, weighted."""
    sampler = TraitSampler(setup)
    population, call = sampler.population, sampler.call
    drawn = plain_draws(sampler, seed, 4, warmup=300, draws=2000).points.traits[:, :, 0]
    prior = prior_draws(setup.learner, _DRAWS)
    person = jax.tree.map(lambda x: x[0], population.people)
    weights = softmax(np.asarray(call(_log_likelihoods, prior, person, learner=setup.learner)))
    gaps = []
    for own, theirs in zip(drawn.reshape(-1, prior.shape[1]).T, prior.T, strict=True):
        ours, ranks = (np.searchsorted(np.sort(theirs), x) / _DRAWS for x in (own, theirs))
        batches, expected = ours.reshape(_BATCHES, -1).mean(1), weights @ ranks
        variance = batches.var(ddof=1) / _BATCHES + weights**2 @ (ranks - expected) ** 2
        gaps.append(abs(batches.mean() - expected) / np.sqrt(variance))
    passed, worst = bool(max(gaps) < LIMIT), setup.learner.traits[int(np.argmax(gaps))].name
    detail = (
        f"{'matches' if passed else 'does not match'} weighted draws from the prior (largest gap "
        f"{max(gaps):.1f} standard errors, in {worst})."
    )
    return Finding("The sampler", passed, detail)


def _log_likelihoods(traits: Array, person: People, learner: Learner) -> Array:
    return jax.lax.map(
        lambda own: trial_scores(learner.at(own), person).sum(), traits, batch_size=500
    )

"""Tests of the general sampler on one program, with tables that are drawn from it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jax import Array

from ppl_crosscat.finding import LIMIT, Finding
from ppl_crosscat.general.annealing import POWERS, anneal, is_allowed
from ppl_crosscat.general.draws import as_draws, require_sound
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.sampling.sampler import GeneralSampler, GeneralState
from ppl_crosscat.general.target import GeneralTarget, floored
from ppl_crosscat.general.tracing import Data, Values
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.tables.checking.geweke import judge_drift

_SWEEPS = 4
_WORK = 1e8
_ITEMS = 12  # of each site, that are looked at
_PATHS, _STEPS = 150, 2
_NEAR = 1.0  # nats between the two ways, beyond which their weights are too skewed to test


def check_general(sampler: GeneralSampler, seed: int) -> Iterator[Finding]:
    for move in dict.fromkeys(sampler.moves):
        if not is_built_in(move):
            alone = GeneralSampler(sampler.model, (move,))
            yield check_invariance(f"The move {program_name(move)}", alone, seed)
    yield (found := check_invariance("The general sampler", sampler, seed))
    if found.passed and not sampler.model.with_role("factor"):
        yield check_annealing(sampler, seed)


def _simulated(sampler: GeneralSampler, state: GeneralState, number: int) -> Data:
    """Data from the program. The state gets the values behind it, which are a posterior draw."""
    state.values, drawn = sampler.prior_draw(state.seed, 2**30, number, data=None)
    return {name: np.where(np.isnan(x), np.nan, drawn[name]) for name, x in sampler.data.items()}


def check_invariance(subject: str, sampler: GeneralSampler, seed: int) -> Finding:
    """Geweke's test, in pairs: sweeps must leave the distribution of such draws as it was."""
    model, count = sampler.model, int(np.clip(_WORK // (_SWEEPS * sampler.sweep_work), 400, 3000))

    def replicates(state: GeneralState) -> tuple[GeneralState, list]:
        found = []
        for number in range(state.number, count, 4):
            data, before = _simulated(sampler, state, number), state.values
            sampler.sweep(state, [_SWEEPS], data=data)
            found.append(
                [(x, sampler.call(_scores, x, data, model=model)) for x in (before, state.values)]
            )
        return state, found

    chains = Chains(sampler, [sampler.start(seed, chain) for chain in range(4)])
    ends = [end for part in chains.each(replicates) for pair in part for end in pair]
    states = {name: np.stack([x[name] for x, _ in ends]) for name in model.sampled}
    scores = np.array([x for _, x in ends])
    described = sampler.describe(states, np.zeros((len(ends), 2), int))
    require_sound(model, described, possible=False)
    draws = as_draws(model, states, described)
    figures = {
        "the log prior": scores[:, 0],
        "the log likelihood": scores[:, 1],
        "the number of systems": draws.n_systems,
        "the number of categories": draws.n_categories.sum(-1),
        "the first feature's number of categories": draws.n_categories[:, 0],
    }
    for name, values in states.items():
        flat = values.reshape(len(ends), -1)
        figures[f"the mean of {name!r}"] = flat.mean(1)
        figures[f"the spread of {name!r}"] = flat.std(1)
        figures[f"how often values of {name!r} repeat"] = (flat[:, 1:] == flat[:, :-1]).sum(1)
        for place, own in enumerate(flat.T[:_ITEMS]):
            figures[f"value {place} of {name!r}"] = own
            figures[f"the spread of value {place} of {name!r}"] = np.abs(own - np.median(own))
    pairs = np.stack(list(figures.values()), -1).reshape(count, 2, -1)
    return judge_drift(subject, pairs, scores[::2, 2], list(figures))


def _scores(values: Values, data: Data, model: GeneralModel) -> tuple[Array, ...]:
    """The log prior and likelihood, and the part of that which a forward draw ignores."""
    terms = model.terms(values, data)
    ignored = [*model.with_role("factor"), *(name for name in model.unsound if name not in data)]
    log_weight = sum(floored(terms[name].constant).sum() for name in ignored)
    return *GeneralTarget(model, data).log_parts(values), log_weight  # type: ignore[return-value]


def check_annealing(sampler: GeneralSampler, seed: int) -> Finding:
    """A run from the prior has the evidence as its mean weight, and a run back has its inverse.

    So on any table, the product of the two weights has a mean of 1.
    """
    steps = np.full(len(POWERS) - 1, _STEPS)

    def gaps(state: GeneralState) -> tuple[GeneralState, list[float]]:
        found = []
        for number in range(state.number, _PATHS, 4):
            run = partial(anneal, sampler, state, steps, data=_simulated(sampler, state, number))
            onward, back = run(back=False), run(back=True)
            found.append(back.sum() - onward.sum() if is_allowed(onward, steps) else np.nan)
        return state, found

    chains = Chains(sampler, [sampler.start(seed, chain) for chain in range(4)])
    found, subject = np.concatenate(chains.each(gaps)), "The evidence"
    gap = f"on {len(found)} tables from the program, short runs from the two ends of the path"
    if not np.mean(found) < _NEAR:
        detail = f"{gap} are {np.nanmedian(found):.1f} nats apart, which is too far to test."
        return Finding(subject, True, f"{detail} An estimate lengthens them until they meet.")
    products = np.exp(-found)
    z = np.log(products.mean()) / max(np.sqrt(np.expm1(found.var()) / len(found)), 1e-9)
    verdict = "agree" if abs(z) < LIMIT else "disagree"
    return Finding(
        subject, bool(abs(z) < LIMIT), f"{gap} {verdict} ({abs(z):.1f} standard errors)."
    )

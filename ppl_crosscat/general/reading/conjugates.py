"""Which sites can be integrated out.

Only the distributions in `conjugacy` may read such a site. And in random states, with values
from the ends of their range, from the prior and from the posterior, the terms made from its tags
must give the program's own log densities.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_crosscat.general.conjugacy import Conjugates, Form, form_of
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.reading.probes import Probes
from ppl_crosscat.general.tracing import Data, Values

_STATES = 60
_FARTHEST = 30.0  # of the log of a rate
_REACH = 4.5  # so that a share lies between 1e-4 and 1 - 1e-4


def with_conjugates(model: GeneralModel, probes: Probes) -> GeneralModel:
    """Of sites that can each be integrated out but not together, the largest is."""
    possible = [name for name in probes.candidates.parameters if _is_possible(model, probes, name)]
    if not possible:
        return model
    trial, kept = _integrating(model, probes, possible), list[str]()
    mixed = dict.fromkeys(trial.forms, False)
    for name in sorted(possible, key=lambda name: -model.n_terms([name])):
        if (found := _try(trial, probes, [*kept, name])) is not None:
            kept, mixed = [*kept, name], found
    model = _integrating(model, probes, [name for name in possible if name in kept])
    return replace(
        model, forms={x: form._replace(mixed=mixed[x]) for x, form in model.forms.items()}
    )


def _is_possible(model: GeneralModel, probes: Probes, name: str) -> bool:
    """Annealing needs the prior and the likelihood apart, so only one of them may read it."""
    readers, parameter = (
        [model.sites[x] for x in model.readers(name)],
        probes.candidates.parameters[name],
    )
    if set(model.readers(name)) & set(model.unsound) or len({x.role for x in readers}) > 1:
        return False
    return all(form_of(x.family, [parameter]) for x in readers)


def _integrating(model: GeneralModel, probes: Probes, names: list[str]) -> GeneralModel:
    parameters = {name: probes.candidates.parameters[name] for name in names}
    forms = {
        name: Form("prior", "rate" if x.family is dist.Gamma else "shares")
        for name, x in parameters.items()
    }
    for name, about in model.sites.items():
        if about.role and (read := [parameters[x] for x in about.reads if x in parameters]):
            forms[name] = form_of(about.family, read)._replace(mixed=True)  # type: ignore[union-attr]
    return replace(model, conjugates=Conjugates(parameters), forms=forms)


def _try(trial: GeneralModel, probes: Probes, names: list[str]) -> dict[str, bool] | None:
    """If those sites have the form, whether each reader has points that read none of them."""
    tags, units = trial.conjugates.tagged(), trial.conjugates.tagged(unit_rates=True)
    mixed, others = (
        dict.fromkeys(trial.forms, False),
        [x for x in probes.candidates.parameters if x not in tags],
    )
    for number in range(_STATES):
        state = probes.state(scattered=number % 2 == 0)
        logs, near_posterior = _logs(trial, probes, number % 3), np.array(number % 3 == 2)
        tagged = {name: np.array(name in names) for name in tags}
        arguments = state, probes.data, logs, near_posterior, tagged, tags, units
        misfits, unread = jax.device_get(
            probes.call(_misfits, *arguments, model=trial, others=tuple(others))
        )
        if any(misfits.values()):
            return None
        mixed = {name: mixed[name] or bool(unread[name]) for name in mixed}
    return mixed


def _logs(trial: GeneralModel, probes: Probes, kind: int) -> np.ndarray:
    """Widely spread; the same, with rates from their prior; or close to some centre."""
    logs = probes.rng.uniform(-1, 1, trial.conjugates.size) * (1 if kind == 2 else _REACH)
    drawn = probes.prior[probes.rng.integers(len(probes.prior))].values
    for name, parameter in trial.conjugates.parameters.items():
        if kind == 1 and parameter.family is dist.Gamma:
            own = trial.conjugates.counts_of(name, logs)
            own[:, 0], own[:, 1] = np.clip(drawn[name].ravel(), -_FARTHEST, _FARTHEST), 0
    return logs


def _misfits(
    state: Values,
    data: Data,
    logs: Array,
    near_posterior: Array,
    tagged: dict[str, Array],
    tags: Values,
    units: Values,
    model: GeneralModel,
    others: tuple[str, ...],
) -> Any:
    counts = model.conjugates.counts(model.terms(state, data))
    usual = jax.numpy.nan_to_num(model.conjugates.usual_log_weights(counts))
    true, logs = model.conjugates.values_from(logs + near_posterior * usual)
    true |= {name: state[name] for name in others}
    both = (
        true | {name: jax.numpy.where(tagged[name], own[name], true[name]) for name in own}
        for own in (tags, units)
    )
    terms = model.terms_with_tags(state, data, *both)
    run = model.script.at(state, data, fixed=true)
    unread = {name: (uses.total == 0).any() for name, (_, uses) in terms.items() if uses}
    return model.misfits(terms, run, logs), unread

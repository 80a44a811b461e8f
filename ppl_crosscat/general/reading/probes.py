"""Random states of a program, and its terms there with nothing integrated out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.experimental import checkify

from ppl_crosscat.general.conjugacy import CONJUGATE, Conjugates, Parameter
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.tracing import Data, Script, Values, key_of
from ppl_crosscat.runner.compiling import Compiler

_PRIOR_DRAWS, _PRIOR_VALUES = 200, 4_000_000


class Outcome(NamedTuple):
    terms: dict[str, np.ndarray]  # the log density of each point of each site
    deterministic: dict[str, np.ndarray]
    error: Any  # if an index was out of range


class Drawn(NamedTuple):
    """One run of a program forward."""

    values: Values
    data: Data  # if it was given none
    terms: dict[str, Any]
    in_range: dict[tuple[str, str], Any]  # of each site's parameters


def from_prior(seed: Array, numbers: Array, data: Data | None, script: Script) -> Drawn:
    """To be compiled."""
    run = script.forward(key_of(seed, numbers), data)
    drawn = {name: x.value.astype(float) for name, x in run.sites.items() if x.role == "data"}
    terms = {name: site.log_density for name, site in run.sites.items()}
    return Drawn(run.free, drawn if data is None else {}, terms, run.in_range())


def filled(model: GeneralModel) -> Data:
    """The data with a usual value in each gap, so that every point has a term."""
    data = {}
    for name, values in model.data.items():
        known = values[~np.isnan(values)]
        whole = len(model.sites[name].points) < values.ndim or not known.size
        data[name] = values if whole else np.where(np.isnan(values), known[0], values)
    return data


class Probes:
    """A state has Beta, Dirichlet and Gamma sites on their own scale, and the others free."""

    def __init__(self, model: GeneralModel) -> None:
        self.model, self.call, self.rng = model, Compiler(), np.random.default_rng(0)
        self.data, latent = filled(model), {x: model.sites[x] for x in model.with_role("latent")}
        self.candidates = Conjugates(
            {
                name: Parameter(about.family, about.shape)
                for name, about in latent.items()
                if about.family in CONJUGATE
                and not (about.family is dist.Dirichlet and about.shape[-1] == 1)
            }
        )
        n_terms = model.n_terms([*latent, *model.data])
        draw = partial(self.call, from_prior, np.uint32(0), script=model.script)
        self.prior: list[Drawn] = [
            jax.device_get(draw(np.array([0, number]), model.data))
            for number in range(np.clip(_PRIOR_VALUES // n_terms, 20, _PRIOR_DRAWS))
        ]
        self.quartiles = {
            name: np.quantile([x.values[name] for x in self.prior], [0.25, 0.5, 0.75], axis=0)
            for name in model.continuous
        }

    def state(self, scattered: bool = True) -> Values:
        """With middling values. If `scattered`, all labels are equally likely."""
        state = dict(self.prior[self.rng.integers(len(self.prior))].values)
        for name in self.model.discrete:
            if scattered and (about := self.model.sites[name]).listed:
                state[name] = about.lowest + self.rng.integers(about.n_options, size=about.shape)
        for name, (low, _, high) in self.quartiles.items():
            state[name] = np.asarray(self.rng.uniform(low, high))
        logs = self.rng.uniform(-1, 1, self.candidates.size)
        return state | self.candidates.values_from(logs)[0]

    def __call__(self, state: Values) -> Outcome:
        fixed = tuple(self.candidates.parameters)
        return jax.device_get(
            self.call(_outcome, state, self.data, script=self.model.script, fixed=fixed)
        )

    def changed(
        self, first: Outcome, second: Outcome, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        return {x: ~np.isclose(first.terms[x], second.terms[x], 1e-12, 1e-12, True) for x in names}


def _outcome(state: Values, data: Data, script: Script, fixed: tuple[str, ...]) -> Outcome:
    def run() -> tuple[dict, dict]:
        sites, others, *_ = script.at(state, data, fixed={name: state[name] for name in fixed})
        values = {name: jnp.asarray(msg["value"]) for name, msg in others.items()}
        return {name: site.log_density for name, site in sites.items()}, values

    error, found = checkify.checkify(run, checkify.index_checks)()
    return Outcome(*found, error)

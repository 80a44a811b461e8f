"""The result of the general sampler, which has the form of a fit to a table."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_crosscat.errors import InputError
from ppl_crosscat.general.draws import GeneralDraws, sites_of, states_of
from ppl_crosscat.general.labels import other_groupings
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.predicting import log_likelihoods
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.sampler import Run
from ppl_crosscat.runner.traces import DRAW_AXES, variable_names
from ppl_crosscat.tables.posterior.draws import Draws, together
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.tables.storage import DrawsAndMoves, Truncation

MAX_LAST_STICK = 0.1  # a bound on the error, which arises only where two groups share that stick


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GeneralFit(TableFit):
    """A fit by the general sampler. Its `best` solution is the one that was drawn most often."""

    # The sites that have one label for each item; and "object" or "feature", if they are those.
    groupings: dict[str, str | None]

    @cached_property
    def diagnostics(self) -> Diagnostics:
        found = super().diagnostics
        for site, share in (self.truncation.last_stick or {}).items():
            if share > MAX_LAST_STICK:
                found = found.failing(
                    f"The last stick of {site!r} is in use with probability {share:.2f}, so the "
                    "truncation binds. Give it more sticks or, if you mean a finite number of "
                    "groups, Dirichlet weights."
                )
        return found

    def same_group(self, site: str) -> pd.DataFrame:
        """The probability that two items have the same label at a site with one label for each."""
        if site not in self.groupings:
            raise InputError(
                f"{site!r} is not a site with one label for each item."
                f" Those are: {', '.join(self.groupings) or 'none'}."
            )
        labels = self._groupings()[site].reshape(self.run.draws.log_joint.size, -1)
        names = {"object": self.table.objects, "feature": self.table.features}.get(
            self.groupings[site] or ""
        )
        index = names and list(names)
        return pd.DataFrame(together(labels - labels.min(), np.ones(len(labels))), index, index)

    @property
    def read_model(self) -> GeneralModel:  # type: ignore[override]
        return (self.code or self.with_code().code).model

    def posterior_of_model(self) -> Posterior:
        raise InputError(
            f"This cannot be asked of {self.settings.model}, which the general sampler runs."
        )

    def _groupings(self) -> dict[str, np.ndarray]:
        draws: Any = self.run.draws
        return {name: draws.latent[name] for name in self.groupings}

    def _log_likelihoods(self) -> tuple[Sites, Any]:
        return self.sites, log_likelihoods(self.verified().code, self.run.draws)

    @classmethod
    def _fields_of(cls, sampler: GeneralSampler, run: Run) -> dict[str, Any]:  # type: ignore[override]
        model, draws, sites = sampler.model, run.draws, sites_of(sampler.model)
        shares = [] if draws.last_sticks is None else draws.last_sticks.mean((0, 1)).tolist()
        slots = int(draws.n_systems.max()), int(draws.n_categories.max())
        counts = np.zeros((2, run.settings.chains, 0), int)
        if run.states:
            counts = np.stack([state.move_counts for state in run.states], axis=1)
        return {
            "table": model.table,
            "settings": replace(run.settings, path=sampler.path),
            "truncation": Truncation(
                (0, 0), 0.0, slots, False, dict(zip(model.truncated, shares, strict=True))
            ),
            "run": DrawsAndMoves(draws, *counts),
            "best_draw": _commonest(draws.flat()),
            "tuning": run.states[0].tuning if run.states else None,
            "sites": sites,
            "signature": sampler.signature_of(draws),
            "groupings": {name: _items(model, name) for name in other_groupings(model)},
        }

    def _resumed(self, sampler: GeneralSampler) -> Run:  # type: ignore[override]
        settings, run, states = self.settings, self.run, []
        if tuple(map(program_name, sampler.moves)) != settings.moves:
            raise InputError(f"The fit used the moves {', '.join(settings.moves)}; pass the same.")
        for chain in range(settings.chains):
            state = sampler.start(settings.seed, chain)
            state.values = {
                name: np.asarray(x) for name, x in states_of(run.draws[chain, -1]).items()
            }
            state.sweeps, state.tuning = settings.sweeps, self.tuning
            state.move_counts = np.stack([run.proposed[chain], run.accepted[chain]])
            states.append(state)
        return Run(settings, run.draws, tuple(states))

    def _extended(self, sampler: Any, run: Run, options: RunOptions) -> Self:
        return Fit._extended(self, sampler, run, options)

    def _to_saved(self) -> tuple[xr.DataTree, dict[str, Any]]:
        (tree, records), draws = super()._to_saved(), self.run.draws
        assert isinstance(draws, GeneralDraws)
        names, latent = variable_names(draws.latent, DRAW_AXES), xr.Dataset()
        for site, values in draws.latent.items():
            axes = (f"{names[site]}_dim_{i}" for i in range(values.ndim - 2))
            latent[names[site]] = (*DRAW_AXES, *axes), values
        tree["latent"] = latent
        return tree, records | {"latent": names, "groupings": self.groupings}

    @classmethod
    def _from_saved(cls, tree: Any, draws_type: type[Draws] = GeneralDraws) -> dict[str, Any]:
        found, names = super()._from_saved(tree, draws_type), json.loads(tree.attrs["latent"])
        latent = {site: tree["latent"][name].values for site, name in names.items()}
        run = replace(found["run"], draws=replace(found["run"].draws, latent=latent))
        return found | {"run": run, "groupings": json.loads(tree.attrs["groupings"])}


def _items(model: GeneralModel, name: str) -> str | None:
    return model.items.get(name) if model.items.get(name) in ("object", "feature") else None


def _commonest(draws: Draws) -> Draws:
    """The log joint also scores unused sticks and the like, so it only breaks ties."""
    keys = [x.tobytes() + y.tobytes() for x, y in zip(draws.systems, draws.categories, strict=True)]
    counts = Counter(keys)
    best = max(range(len(keys)), key=lambda i: (counts[keys[i]], draws.log_joint[i]))
    return draws[best].bare()

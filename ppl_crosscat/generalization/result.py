"""The result of a fit to people's trials."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization import storage as layout
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.posterior import draws
from ppl_crosscat.generalization.posterior.likelihood import by_trial
from ppl_crosscat.generalization.posterior.population import Population
from ppl_crosscat.generalization.sampling.maximum import AGREEING
from ppl_crosscat.generalization.sampling.moves import Point
from ppl_crosscat.generalization.setup import Setup
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.models.lookup import ModelLike, find_model, recorded_model
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.diagnostics import (
    SCALAR_LIMITS,
    Diagnostics,
    Quantity,
    judge_mixing,
    site_quantities,
    too_short,
)
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.effort import check_pointwise
from ppl_crosscat.tables.sites import summarise
from ppl_crosscat.workflow.people.measures import correlation


@dataclass(frozen=True, eq=False, repr=False)
class TrialsFit(Fit):
    """A posterior over people's traits. That of method "map" is one chain of one draw."""

    table: Trials
    settings: Settings
    seconds: dict[str, float]
    posterior: xr.Dataset  # of the traits, by participant, and of the population
    points: Point  # the same on the unconstrained scale
    log_joint: np.ndarray  # (chain, draw)
    predicted: np.ndarray  # (trials,): the learner's probability, averaged over the draws
    # For each participant and then the population: the updates, their acceptance, the divergences
    # and the jumps. For "map", the one column counts the starts that reached the maximum.
    tally: np.ndarray
    code: Population | None = None  # never saved

    @cached_property
    def diagnostics(self) -> Diagnostics:
        if self.settings.method == "map":
            return self._judge_maxima()
        if (short := too_short(*self.log_joint.shape)) is not None:
            return short
        quantities = [Quantity("log_joint", "the log joint", self.log_joint, SCALAR_LIMITS)]
        still: list[str] = []
        for site in self._sites():
            worst, unmoved = site_quantities(*site)
            quantities, still = quantities + worst, still + unmoved
        updates, acceptance, divergences, jumps = self.tally.T
        shares = divergences / np.maximum(updates, 1)
        who = [*(f"participant {name!r}" for name in self.table.participants), "the population"]
        found = judge_mixing(quantities, len(self.log_joint), shares.max(), who[shares.argmax()])
        counted = f"{divergences.sum():,.0f} of {updates.sum():,.0f} transitions of NUTS diverged."
        rates = {
            "nuts": acceptance.sum() / updates.sum(),
            "jumps": jumps.sum() / updates[:-1].sum(),
        }
        return replace(
            found, verdict=f"{found.verdict} {counted}", acceptance=rates, never_moved=tuple(still)
        )

    @property
    def divergences(self) -> int:
        return 0 if self.settings.method == "map" else int(self.tally[:, 2].sum())

    def learned(self) -> pd.DataFrame:
        """The population's values come first. For "map" there is only `mean`: the estimate."""
        frame = summarise(self._sites())
        return (
            frame[["mean"]].reindex(columns=frame.columns)
            if self.settings.method == "map"
            else frame
        )

    def traits(self) -> pd.DataFrame:
        """Each participant's posterior means or MAP, and their correlation `r` with the model."""
        own = [name for name, x in self.posterior.items() if "participant" in x.dims]
        frame = self.posterior[own].mean(["chain", "draw"]).to_dataframe()
        return frame.assign(r=self.correlations())

    def predictions(self) -> pd.DataFrame:
        """The trials, each with the learner's `predicted` probability."""
        return self.table.to_frame().assign(predicted=self.predicted)

    def correlations(self, *by: str) -> pd.Series:
        """Of responses with predictions, for each participant and value of the columns `by`."""
        frame = self.predictions()
        if missing := [column for column in by if column not in frame]:
            raise InputError(f"The trials have no column {missing[0]!r}.")
        groups = frame.groupby(["participant", *by], sort=False)[["response", "predicted"]]
        return groups.apply(lambda rows: correlation(*rows.to_numpy().T)).rename("r")

    def to_arviz(self, *, log_likelihood: bool = False) -> Any:
        """The draws in the installed ArviZ's own type. With `log_likelihood`, `az.loo` leaves out
        one trial at a time."""
        scores = None
        if log_likelihood:
            if self.settings.method == "map":
                raise InputError("A MAP estimate has no draws to cross-validate. Use method mcmc.")
            check_pointwise(self.log_joint.size, len(self.predicted))
            population = self.population
            if not is_built_in(population.learner):
                self._check_same_model(population)
            scores = draws.at_each(Compiler(), draws.pointwise, population, self.points)
            scores = by_trial(self.table, scores)
        return from_tree(layout.for_arviz(self, scores))

    def to_tree(self) -> xr.DataTree:
        return layout.for_saving(self)

    def with_code(
        self, model: ModelLike | None = None, arguments: Mapping[str, Any] | None = None
    ) -> "TrialsFit":
        """Give a loaded fit its program again, where that is not built in."""
        settings = self.settings
        program = find_model(model or recorded_model(settings.model, settings.built_in))
        setup = Setup.of(self.table, program, {**settings.arguments, **(arguments or {})})
        code = setup.population(settings.refinement)
        self._check_same_model(code)
        return replace(self, code=code)

    def _check_same_model(self, code: Population) -> None:
        last = Point(*(x[:, -1] for x in self.points))
        alike = (len(code.personal), code.size) == tuple(x.shape[-1] for x in last)
        scores = draws.at_each(Compiler(), draws.summary, code, last)[0] if alike else np.nan
        if not np.allclose(scores, self.log_joint[:, -1], 0, 1e-5):
            raise InputError(
                f"This is not the model that made the fit ({self.settings.model}). If the program "
                "or anything that it reads has been edited, fit again."
            )

    @property
    def population(self) -> Population:
        return self.code or self.with_code().population

    @property
    def read_model(self) -> Learner:
        return self.population.learner

    def _sites(self) -> Iterator[tuple[list[str], np.ndarray]]:
        for name, x in sorted(
            self.posterior.items(), key=lambda item: "participant" in item[1].dims
        ):
            places = itertools.product(*(x[axis].values for axis in x.dims[2:]))
            labels = [f"{name}[{', '.join(place)}]" if place else str(name) for place in places]
            yield labels, x.values.reshape(*x.shape[:2], -1)

    def _judge_maxima(self) -> Diagnostics:
        lone = list(itertools.compress(self.table.participants, self.tally[:, 0] < AGREEING))
        if lone:
            names = ", ".join(map(repr, lone[:5])) + (
                f" and {len(lone) - 5} more" if lone[5:] else ""
            )
            return Diagnostics(
                False,
                f"Not converged: for {names}, the starts do not agree on one estimate. Their "
                "responses may not determine the traits; method mcmc would show that.",
            )
        return Diagnostics(
            True, f"Converged: at least {AGREEING} starts reached each participant's estimate."
        )

    def __repr__(self) -> str:
        return f"<Fit of {self.settings.model} to {self.table!r}. {self.diagnostics.verdict}>"

"""The result of a fit to people's trials."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ppl_crosscat.arrays import correlation
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.posterior import draws
from ppl_crosscat.generalization.posterior.likelihood import by_trial
from ppl_crosscat.generalization.posterior.population import Point, Population
from ppl_crosscat.generalization.sampling.maximum import AGREEING
from ppl_crosscat.generalization.sampling.sampler import TraitSampler
from ppl_crosscat.generalization.storage import StoredTrialsFit
from ppl_crosscat.generalization.traces import diagnose_traits, trait_traces
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.memory import check_pointwise
from ppl_crosscat.runner.sampler import Run
from ppl_crosscat.runner.traces import summarise_traces


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrialsFit(StoredTrialsFit):
    """A posterior over people's traits. That of method "map" is one chain of one draw."""

    @cached_property
    def diagnostics(self) -> Diagnostics:
        if self.settings.method == "map":
            return self._judge_maxima()
        return diagnose_traits(self.posterior, self.log_joint, self.tally)

    @property
    def divergences(self) -> int:
        return 0 if self.settings.method == "map" else int(self.tally[:, 2].sum())

    def learned(self) -> pd.DataFrame:
        """The population's values come first. For "map" there is only `mean`: the estimate."""
        frame = summarise_traces(trait_traces(self.posterior))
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
            population = self.verified().population
            scores = draws.at_each(Compiler(), draws.pointwise, population, self.points)
            scores = by_trial(self.table, scores)
        return from_tree(self._for_arviz(scores))

    @property
    def population(self) -> Population:
        return (self.code or self.with_code().code).population

    @property
    def read_model(self) -> Learner:
        return self.population.learner

    @classmethod
    def _fields_of(cls, sampler: TraitSampler, run: Run) -> dict[str, Any]:
        trials, points = sampler.setup.trials, run.draws.points
        return {
            "table": trials,
            "posterior": sampler.label_free(run.draws),
            "points": points,
            "log_joint": run.draws.log_joint,
            "predicted": by_trial(trials, sampler.predictions(points).mean(0)),
            "tally": np.sum([state.tally for state in run.states], axis=0),
            "tunings": tuple(state.tuning for state in run.states if state.tuning is not None),
        }

    def _resumed(self, sampler: TraitSampler) -> Run:
        settings, states = self.settings, []
        for chain in range(settings.chains):
            state = sampler.start(settings.seed, chain)
            state.point, state.sweeps = Point(*(x[chain, -1] for x in self.points)), settings.sweeps
            states.append(state)
        tunings = self.tunings or sampler.tunings_for(states, self.points)
        states = [replace(state, tuning=own) for state, own in zip(states, tunings, strict=True)]
        states[0].tally = self.tally
        return Run(settings, sampler.summarised(self.points), tuple(states))

    def _was_made_by(self, sampler: TraitSampler) -> bool:
        return sampler.gives(self.points, self.log_joint, self.posterior)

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

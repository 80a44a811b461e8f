"""From a learner and trials to the posterior that the engine samples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, ProgramError, one_of
from ppl_crosscat.generalization.learners.learner import Learner
from ppl_crosscat.generalization.learners.reading import read_learner
from ppl_crosscat.generalization.posterior.likelihood import arrange
from ppl_crosscat.generalization.posterior.population import POOLINGS, Population
from ppl_crosscat.language.execution import Program, program_name

POOLING = "pooling"
EVERYONE = "all"
MOST_REFINED = 6
NOT_SMOOTH = (
    "The learner's gradient does not settle as its quadrature is refined. Its size prior and its "
    "sampling density must be smooth for sizes from 0 to 1, with no jumps or narrow spikes."
)


class Setup(NamedTuple):
    trials: Trials
    learner: Learner
    pooling: str
    conditions: tuple[str, ...]
    members: np.ndarray  # each participant's place among the conditions

    @classmethod
    def of(cls, trials: Trials, program: Program, arguments: Mapping[str, Any]) -> "Setup":
        """Refuses whatever could not be run, and compiles nothing."""
        own = dict(arguments)
        pooling, name = own.pop(POOLING, "none"), program_name(program)
        one_of("pooling", pooling, POOLINGS)
        learner, people = read_learner(program, own), len(trials.participants)
        personal = [trait for trait in learner.traits if pooling == "none" or not trait.shared]
        if not personal:
            raise ProgramError(f"{name} has no free trait left to fit to a participant.")
        if pooling != "none" and people < 2:
            raise InputError("Pooling needs at least two participants.")
        chosen = trials.frame["response"].isin([0, 1])
        if learner.discrete and not chosen.all():
            raise InputError(f"{name} expects choices, but some responses are neither 0 nor 1.")
        if pooling != "condition":
            return cls(trials, learner, pooling, (EVERYONE,), np.zeros(people, int))
        members, conditions = pd.factorize(trials.cover_stories(), sort=True)
        if not 2 <= len(conditions) <= 10:
            raise InputError(f"pooling=condition needs 2 to 10 conditions, not {len(conditions)}.")
        if not any(trait.by_condition for trait in personal):
            return cls(trials, learner, pooling, (EVERYONE,), 0 * members)
        return cls(trials, learner, pooling, tuple(conditions), members)

    def population(self, refinement: int) -> Population:
        people = arrange(self.trials, self.learner.two, refinement)
        return Population(self.learner, self.pooling, people, self.members)

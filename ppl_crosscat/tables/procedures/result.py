"""The result of a procedure, which has the form of a fit to a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.arguments import bind_arguments
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.runner.checkpoints import same_scores
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.sampler import Run
from ppl_crosscat.runner.settings import plain
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.procedures.sampler import (
    BATCH_DRAWS,
    ProcedureSampler,
    ProcedureState,
    with_small_runs,
)
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.storage import DrawsAndMoves, Truncation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProcedureFit(TableFit):
    @cached_property
    def diagnostics(self) -> Diagnostics:
        return with_small_runs(super().diagnostics, self.settings.unmixed)

    @property
    def log_evidence(self) -> None:
        return None

    def posterior_of_model(self) -> Posterior:
        raise InputError(f"{self.settings.model} is a procedure, so its fit has no likelihood.")

    @classmethod
    def _fields_of(cls, sampler: ProcedureSampler, run: Run) -> dict[str, Any]:  # type: ignore[override]
        draws, state = run.draws, run.states[0]
        unmixed = 0.0 if draws.unmixed is None else float(draws.unmixed.mean())
        return {
            "table": sampler.table,
            "settings": replace(run.settings, procedure=True, unmixed=unmixed),
            "truncation": Truncation(
                (0, 0), 0.0, (int(draws.n_systems.max()), state.n_slots), False
            ),
            "run": DrawsAndMoves.without_moves(draws),
            "best_draw": state.best,
            "signature": sampler.signature if sampler.runs_users_code else None,
        }

    def _resumed(self, sampler: ProcedureSampler) -> Run:  # type: ignore[override]
        """A longer run would have had a larger last batch, so one that is not full is redone."""
        settings, batches = self.settings, self.settings.draws // BATCH_DRAWS
        draws: Any = self.run.draws[:, : batches * BATCH_DRAWS]
        if draws.unmixed is None:  # format 1 kept only the mean
            draws = replace(draws, unmixed=np.full(draws.log_joint.shape, settings.unmixed))
        state = ProcedureState(settings.seed, settings.warmup, batches=batches)
        if batches:
            state = replace(state, best=self.best_draw, n_slots=self.truncation.slots[1])
        return Run(
            replace(settings, draws=batches * BATCH_DRAWS), draws, (state,) * settings.chains
        )

    def _was_made_by(self, sampler: ProcedureSampler) -> bool:  # type: ignore[override]
        if self.signature is None:
            named = program_name(sampler.procedure) in self.settings.model
            arguments = plain(bind_arguments(sampler.procedure, sampler.arguments))
            return arguments == self.settings.arguments and (named or not self.settings.built_in)
        return same_scores(sampler.signature, self.signature)

    def _extended(self, sampler: Any, run: Run, options: RunOptions) -> Self:
        return Fit._extended(self, sampler, run, options)

"""Pinning as an `EvidenceEstimator`: each chain is a run, and its draws are cut into batches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.evidence import Replicates
from ppl_crosscat.runner.progress import begin_stage, progress_bar
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.collapsed.chain import Chain, CollapsedState
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.evidence.splitting import PARTICLES, Splitting
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.result import TableFit

_BATCHES = 4  # for each chain at a time
_LEAST_SWEEPS, _USUAL_LEVELS = 3, 12
_COST_MARGIN = 1.1  # so that a round which is begun is seldom cut off by the budget

Pinned = tuple[CollapsedState, Splitting]


class PinningEstimator:
    """Each batch is nearly unbiased for 1 / p(table)."""

    method, unit, least_sweeps = "pinning", "chains", 30_000

    def __init__(self, fit: TableFit, kind: type[Any], options: RunOptions) -> None:
        """`kind` is the subclass of `Splitting` that suits the fit."""
        self.fit, self.kind, self.options = fit, kind, options

    def replicates(self) -> Iterator[Replicates]:
        (sampler, run), settings = self.fit.last_run(), self.fit.settings
        chains = Chains(sampler, run.states, self.options.executor)
        # The first round may take twice this, since without it there is no estimate at all.
        allowance = max((settings.max_sweeps or 0) // 2, self.least_sweeps)
        end, n_draws = settings.sweeps + allowance, _BATCHES * PARTICLES
        thin = min(settings.thin, allowance // (4 * n_draws))
        # Particles mix about as slowly as the chains did. Too few sweeps skew the batches.
        affordable = allowance // (_USUAL_LEVELS * n_draws)
        sweeps = max(_LEAST_SWEEPS, min(settings.thin // 3, affordable))

        def left() -> int:
            return end - max(state.sweeps for state, _ in chains.states)

        with progress_bar(self.options.progress) as bar:
            chains.on_sweeps = bar.update
            begin_stage(bar, "estimating the evidence", allowance * settings.chains)
            chains.update(partial(_choose_reference, sampler, self.kind, run.draws, sweeps))
            shares = np.array(
                chains.each(partial(_first_shares, sampler, run.draws, end + allowance))
            )
            cost = _COST_MARGIN * (allowance - left()) + n_draws * thin
            yield self._replicates(chains, shares)
            while cost <= left():
                more = np.array(chains.each(partial(_more_shares, sampler, n_draws, thin, end)))
                if np.isnan(more).any():
                    return
                yield self._replicates(chains, shares := np.hstack([shares, more]))

    def _replicates(self, chains: Chains, log_shares: np.ndarray) -> Replicates:
        masses, errors = np.transpose([(x.log_mass, x.mass_error) for _, x in chains.states])
        # With learned values a log joint is a density.
        is_part = self.kind.best_is_bound and not self.fit.read_model.has_values
        ran_out = "the budget ran out before the posterior was pinned down"
        with np.errstate(invalid="ignore"):
            log_estimates = masses[:, None] - log_shares
        return Replicates(
            log_estimates[..., None],
            inverse=True,
            run_errors=errors,
            floor=float(max(self.fit.best.log_joint if is_part else -np.inf, *masses - 3 * errors)),
            problem=ran_out if np.isnan(log_shares).any() else "",
        )


def _choose_reference(
    sampler: CollapsedSampler, kind: type[Any], draws: Draws, sweeps: int, state: CollapsedState
) -> Pinned:
    return state, kind(sampler.chain(state), draws[state.number], sweeps)


def _first_shares(
    sampler: CollapsedSampler, draws: Draws, end: int, pinned: Pinned
) -> tuple[Pinned, list[float]]:
    return pinned, _shares(sampler.chain(pinned[0]), pinned[1], draws[pinned[0].number], end)


def _more_shares(
    sampler: CollapsedSampler, n_draws: int, thin: int, end: int, pinned: Pinned
) -> tuple[Pinned, list[float]]:
    chain = sampler.chain(pinned[0])
    return pinned, _shares(chain, pinned[1], chain.run(n_draws, thin), end)


def _shares(chain: Chain, splitting: Splitting, draws: Draws, end: int) -> list[float]:
    """An estimate of log P(A | table) from each batch."""
    parts = np.array_split(np.arange(len(draws.log_joint)), _BATCHES)
    return [splitting.log_probability(chain, draws[x], end - chain.state.sweeps) for x in parts]

"""Warm up and sample; given a budget, go on in longer rounds until one converges.

All that a run has done is in its chains and its `Rounds`, so it can stop after any step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.diagnostics import diagnose
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.collapsed.sampler import warm_up_steps
from ppl_crosscat.tables.effort import check_storage
from ppl_crosscat.tables.paths import check_draws
from ppl_crosscat.tables.posterior.work import draws_at_once
from ppl_crosscat.tables.sampler import Run
from ppl_crosscat.tables.sites import Sites

# (a name, a chain's sweeps in this stage, how many of them are done)
Stage = Callable[[str, int, int], None]

_GROWTH = 3


@dataclass
class Rounds:
    settings: Settings  # those at which this round aims
    last: tuple[Settings, Run] | None = None  # the round before, while warm-up learns from it
    steps: int = 0  # of warm-up, done
    parts: list[Run] = field(default_factory=list)  # this round's draws
    stride: int = 1  # 2 if every second draw is dropped
    finished: bool = False

    def advance(self, chains: Chains, stage: Stage) -> Iterator[None]:
        """Yields after each step."""
        while not self.finished:
            if not self.parts:
                yield from self._warm_up(chains, stage)
            yield from self._sample(chains, stage)
            self._plan(chains)
            yield

    def so_far(self) -> tuple[Settings, Run] | None:
        """The latest draws that followed a warm-up."""
        if not self.parts:
            return self.last
        if len(self.parts) > 1:
            self.parts = [Run.concatenate(self.parts, axis=1, share=True)]
        return replace(self.settings, draws=self._n_draws), self.parts[0]

    @property
    def _n_draws(self) -> int:
        return sum(part.draws.log_joint.shape[1] for part in self.parts)

    def _warm_up(self, chains: Chains, stage: Stage) -> Iterator[None]:
        start, discarded = (0, None) if self.last is None else (self.last[0].sweeps, self.last[1])
        stage("warming up", self.settings.warmup - start, chains.members[0].sweeps - start)
        for step in warm_up_steps(chains, start, self.settings.warmup, discarded)[self.steps :]:
            step()
            self.steps += 1
            yield

    def _sample(self, chains: Chains, stage: Stage) -> Iterator[None]:
        settings, model = self.settings, chains.model
        size = draws_at_once(model, chains.blocked, settings.thin)
        stage("sampling", settings.draws * settings.thin, self._n_draws * settings.thin)
        while (left := settings.draws - self._n_draws) > 0:
            run = chains.run(min(size, left) * self.stride, settings.thin // self.stride)
            check_draws(model, run.draws)
            if not self.parts and self.last is None:
                n_systems = int(run.draws.n_systems.max())
                check_storage(model, settings.chains, settings.draws, chains.blocked, n_systems)
            self.parts.append(_thinned(run, self.stride))
            self.last = None
            yield

    def _plan(self, chains: Chains) -> None:
        settings, run = self.so_far()  # type: ignore[misc]
        # One chain can never be shown to converge, so more rounds would not help it.
        if (budget := settings.max_sweeps) is None or settings.chains == 1:
            self.finished = True
            return
        model, thin = chains.model, settings.thin
        diagnostics = diagnose(run, settings.moves, model.table, Sites.of(model))
        warmup = settings.sweeps + settings.draws * _GROWTH * thin // 2
        afresh = replace(settings, warmup=warmup, thin=_GROWTH * thin)
        onward = replace(settings, thin=2 * thin)
        if diagnostics.converged:
            self.settings, self.finished = replace(settings, stopped="converged"), True
        # Chains that share their modes only lack draws. Others lack knowledge of the modes.
        elif (diagnostics.diverging or not diagnostics.modes_agree) and afresh.sweeps <= budget:
            if diagnostics.diverging and (tuning := chains.tuning) is not None:
                chains.retune(tuning._replace(step=tuning.step / 3))
            vars(self).update(vars(Rounds(afresh, (settings, run))))
        elif onward.sweeps <= budget:
            self.settings, self.parts, self.stride = onward, [_thinned(run, 2)], 2
        else:
            self.settings, self.finished = replace(settings, stopped="budget"), True


def _thinned(run: Run, stride: int) -> Run:
    """A copy, so that the dropped draws are freed."""
    kept = list(range(stride - 1, run.draws.log_joint.shape[1], stride))
    return run if stride == 1 else replace(run, draws=run.draws[:, kept])

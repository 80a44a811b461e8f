"""Warm up and sample; given a budget, go on in longer rounds until one converges.

Every sampled fit is made here, and so has progress, Ctrl-C, checkpoints and executors.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tqdm import tqdm

from ppl_crosscat.errors import InputError, Interrupted, whole_number
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.checkpoints import Checkpoint, Progress
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.interrupts import delaying_ctrl_c, noting_ctrl_c
from ppl_crosscat.runner.progress import begin_stage, progress_bar
from ppl_crosscat.runner.sampler import Run, Sampler
from ppl_crosscat.runner.settings import Settings

Result = TypeVar("Result")

_SHORT_WARMUP = 500


@dataclass(frozen=True)
class RunOptions:
    """Where and how a run takes place. None of it affects a draw."""

    progress: bool | None = None
    checkpoint: str | os.PathLike[str] | None = None
    executor: Executor | None = None
    began: float = field(default_factory=time.perf_counter)


def with_effort(
    sampler: Sampler,
    settings: Settings,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int | None = None,
    max_sweeps: int | None = None,
) -> Settings:
    """Check what was asked for, and take the rest from the sampler."""
    if draws is not None and max_sweeps is not None:
        raise InputError(
            "Give draws for a run of fixed length or max_sweeps for a budget, not both."
        )
    usual = sampler.effort
    settings = replace(
        settings,
        warmup=usual.warmup if warmup is None else whole_number("warmup", warmup, 0),
        draws=usual.draws if draws is None else whole_number("draws", draws, 1),
        thin=usual.thin if thin is None else whole_number("thin", thin, 1),
        max_sweeps=None,
    )
    if draws is not None:
        return settings
    if max_sweeps is not None and whole_number("max_sweeps", max_sweeps, 1) < settings.sweeps:
        # The defaults give way to a small budget, as far as a short warm-up.
        settings = replace(settings, thin=thin or 1)
        if warmup is None:
            room = max(max_sweeps - settings.draws * settings.thin, _SHORT_WARMUP)
            settings = replace(settings, warmup=min(settings.warmup, room))
    least = sampler.least_budget(settings)
    budget = max(usual.max_sweeps, least) if max_sweeps is None else max_sweeps
    return replace(settings, max_sweeps=whole_number("max_sweeps", budget, least))


def run_chains(
    sampler: Sampler,
    settings: Settings,
    options: RunOptions,
    build: Callable[[Any, Run, RunOptions], Result],
    start: Progress | None = None,
    vet: Callable[[tuple], None] | None = None,
) -> Result:
    """Run as `settings` ask, and `build` the result. Ctrl-C raises it in an `Interrupted`.

    `vet` is shown the states that the first warm-up leaves.
    """
    sampler.require_room(settings)
    checkpoint = None
    if options.checkpoint is not None:
        checkpoint = Checkpoint(options.checkpoint, sampler, settings)
        if (restored := checkpoint.restore()) is not None:
            sampler, start = restored
    while True:
        if start is None:
            states = tuple(sampler.start(settings.seed, chain) for chain in range(settings.chains))
            start = Progress(settings, states)
        rounds, stopped = _Rounds(sampler, start, options, checkpoint), False
        try:
            finer = rounds.finish(vet)
        except KeyboardInterrupt:
            if not rounds.progress.latest:
                raise
            finer, stopped = None, True
        if finer is None:
            with noting_ctrl_c() as pressed:
                run = rounds.so_far()
                if not rounds.progress.finished:
                    run = replace(run, settings=replace(run.settings, stopped="interrupted"))
                result = build(sampler, run, options)
            if stopped or pressed.is_set():
                raise Interrupted(result)
            return result
        sampler, settings, start = sampler.refined(finer), replace(settings, refinement=finer), None


def plain_draws(sampler: Sampler, seed: int, chains: int, **effort: int) -> Any:
    """The draws of a run that needs no fit. `effort` is as in `with_effort`."""
    settings = Settings(type(sampler).__name__, False, {}, "mcmc", seed, chains, 1, "requested")
    settings = with_effort(sampler, settings, **effort)
    return run_chains(sampler, settings, RunOptions(False), lambda _, run, __: run.draws)


class _Rounds:
    def __init__(
        self, sampler: Sampler, start: Progress, options: RunOptions, checkpoint: Checkpoint | None
    ) -> None:
        self.sampler, self.progress, self.checkpoint = sampler, start, checkpoint
        self.chains, self.show = Chains(sampler, start.states, options.executor), options.progress
        self.chains.replay = list(start.results)
        if checkpoint is not None:
            self.chains.on_results = lambda new: self._save(results=(*self.progress.results, new))
        sampler.call  # noqa: B018  Made now, or each thread might make its own.

    def finish(self, vet: Callable[[tuple], None] | None) -> int | None:
        """Run to the end; or stop, and give the finer quadrature that the draws need."""
        with progress_bar(self.show) as bar:
            self.chains.on_sweeps = bar.update
            while not self.progress.finished:
                self._warm_up(bar)
                if vet is not None and not self.progress.latest:
                    vet(self.chains.states)
                if not self._sample(bar):
                    continue
                with delaying_ctrl_c():
                    run = self.so_far()
                    if (finer := self.sampler.refinement_for(run)) > run.settings.refinement:
                        return finer
                    self._plan(run)
        return None

    def so_far(self) -> Run:
        """The latest draws that followed a warm-up."""
        now = self.progress
        if not now.parts and now.earlier is not None:
            return now.earlier
        if len(now.parts) > 1:
            self.progress = now = replace(now, parts=(self.sampler.join(now.parts, axis=1),))
        return Run(replace(now.settings, draws=now.n_draws), now.parts[0], now.states)

    def _warm_up(self, bar: tqdm) -> None:
        settings, earlier, done = self.progress.settings, self.progress.earlier, self.progress.steps
        if done is None:
            return
        steps = self.sampler.warm_up_steps(settings, earlier)
        sweeps = max(settings.warmup - (0 if earlier is None else earlier.settings.sweeps), 0)
        total = settings.chains * sweeps
        begin_stage(bar, "warming up", total, total * done // max(len(steps), 1))
        for number, step in enumerate(steps[done:], done + 1):
            step(self.chains)
            self._end_step(steps=number)
        self.progress = replace(self.progress, steps=None)

    def _sample(self, bar: tqdm) -> bool:
        """Says whether the round was seen through."""
        sampler, settings = self.sampler, self.progress.settings
        size, each = sampler.draws_at_once(settings.thin), settings.chains * settings.thin
        begin_stage(bar, "sampling", each * settings.draws, each * self.progress.n_draws)
        judged = (
            settings.max_sweeps is not None and settings.chains > 1 and settings.stopped != "modes"
        )
        look = sampler.first_look(settings) if judged else None
        while True:
            done = self.progress.n_draws
            if done == look and self._gave_up():
                return False
            end = look if look is not None and done < look else settings.draws
            if (count := min(size, end - done)) <= 0:
                return True
            draws, now = sampler.sample(self.chains, count, settings.thin), self.progress
            if not now.parts and now.earlier is None:
                sampler.require_room(settings, draws)
            self._end_step(parts=(*now.parts, draws), n_draws=now.n_draws + count, earlier=None)

    def _gave_up(self) -> bool:
        run = self.so_far()
        other = self.sampler.instead(self.progress.settings, self.sampler.diagnose(run))
        if other is None:
            return False
        if other.chains <= run.settings.chains:
            self._end_step(settings=replace(run.settings, stopped="modes"), finished=True)
        else:
            self.chains.states = tuple(
                self.sampler.start(other.seed, n) for n in range(other.chains)
            )
            other = replace(other, stopped="modes")
            self._end_step(settings=other, earlier=None, steps=0, parts=(), n_draws=0)
        return True

    def _plan(self, run: Run) -> None:
        settings = run.settings
        # One chain can never be shown to converge, so more rounds would not help it.
        if settings.max_sweeps is None or settings.chains == 1:
            self._end_step(finished=True)
        elif (found := self.sampler.diagnose(run)).converged:
            self._end_step(settings=replace(settings, stopped="converged"), finished=True)
        elif settings.stopped == "modes":
            self._end_step(finished=True)
        elif (plan := self.sampler.next_round(settings, found)) is None:
            self._end_step(settings=replace(settings, stopped="budget"), finished=True)
        elif plan.keeps_draws:
            # By a list and not a slice, so that the dropped draws are freed.
            places = list(range(1, settings.draws, 2))
            kept = self.sampler.take(run.draws, (slice(None), places))
            self._end_step(settings=plan.settings, parts=(kept,), n_draws=len(places))
        else:
            self._end_step(settings=plan.settings, earlier=run, steps=0, parts=(), n_draws=0)

    def _end_step(self, **changes: Any) -> None:
        self._save(states=self.chains.states, results=(), **changes)

    def _save(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)
        if self.checkpoint is not None:
            self.checkpoint.offer(self.sampler, self.progress)

"""Independent chains, moved side by side: on this machine's cores, or by an executor."""

import copy
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

from ppl_crosscat.runner.executors import Executor, workers_of

State = TypeVar("State")
Result = TypeVar("Result")

_listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


class _Stopped(Exception):
    """Another chain failed, or the user interrupted."""


def count_sweeps(sweeps: int) -> None:
    """Report progress from within a long step. It raises if the run has been stopped."""
    if (listener := _listener.get()) is not None:
        listener(sweeps)


class Chains(Generic[State]):
    """The states of some chains. Work is done on copies, so a step that fails changes nothing."""

    def __init__(
        self, sampler: object, states: Iterable[State], executor: Executor | None = None
    ) -> None:
        """The `sampler` is sent to an executor's workers once, and not with every job."""
        self.states = tuple(states)
        self._workers = None if executor is None else workers_of(executor, common=sampler)
        self.on_sweeps: Callable[[int], object] | None = None
        # For `resumable`: the results that a killed run had, and who to tell of new ones.
        self.replay: list[list] = []
        self.on_results: Callable[[list], None] | None = None

    def each(self, work: Callable[[State], tuple[State, Result]], sweeps: int = 0) -> list[Result]:
        """`work` gives a chain's next state and a result. `sweeps` is for the progress bar."""
        states, results = zip(*self.map(self._jobs(work), sweeps), strict=True)
        self.states = states
        return list(results)

    def update(self, work: Callable[[State], State], sweeps: int = 0) -> None:
        """The same, where `work` gives only the next state."""
        self.states = tuple(self.map(self._jobs(work), sweeps))

    def map(self, jobs: Iterable[Callable[[], Result]], sweeps: int = 0) -> list[Result]:
        """The results of any jobs, in order."""
        if self._workers is None:
            results, counts = zip(*self._in_threads(list(jobs)), strict=True)
            shown = sum(counts)
        else:
            done = self._workers.run(partial(_counting, job, None) for job in jobs)
            (results, counts), shown = zip(*done, strict=True), 0
        if self.on_sweeps is not None:
            self.on_sweeps(max(sum(counts), sweeps * len(results)) - shown)
        return list(results)

    def resumable(self, jobs: Iterable[Callable[[], Result]]) -> list[Result]:
        """Like `map`, for a step that makes many such calls: a checkpoint keeps their results."""
        if self.replay:
            return self.replay.pop(0)
        results = self.map(jobs)
        if self.on_results is not None:
            self.on_results(results)
        return results

    def _jobs(self, work: Callable[[State], Result]) -> list[Callable[[], Result]]:
        return [partial(_on_copy, work, state) for state in self.states]

    def _in_threads(self, jobs: list[Callable[[], Result]]) -> list[Any]:
        stop = threading.Event()

        def heard(sweeps: int) -> None:
            if stop.is_set():
                raise _Stopped
            if self.on_sweeps is not None:
                self.on_sweeps(sweeps)

        def guarded(job: Callable[[], Result]) -> tuple[Result, int] | None:
            try:
                return _counting(job, heard)
            except _Stopped:
                return None
            except BaseException:
                stop.set()
                raise

        # Threads are enough, as compiled code runs outside Python's lock.
        with ThreadPoolExecutor(min(len(jobs), _cores())) as pool:
            try:
                return list(pool.map(guarded, jobs))
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)


def _on_copy(work: Callable[[State], Result], state: State) -> Result:
    return work(copy.deepcopy(state))


def _counting(job: Callable[[], Result], heard: Callable[[int], None] | None) -> tuple[Result, int]:
    """A job's result, and the sweeps that it reported."""
    counts = []

    def listen(sweeps: int) -> None:
        counts.append(sweeps)
        if heard is not None:
            heard(sweeps)

    token = _listener.set(listen)
    try:
        return job(), sum(counts)
    finally:
        _listener.reset(token)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

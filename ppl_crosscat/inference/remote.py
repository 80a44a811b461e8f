"""Send work to an executor. Everything travels by value, so workers need no file of the user's."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import cloudpickle

from ppl_crosscat.errors import InputError

Result = TypeVar("Result")


class Executor(Protocol):
    """A `concurrent.futures.Executor`, or a Dask client."""

    def submit(self, function: Callable, /, *arguments: Any) -> Any: ...


def run_all(jobs: Iterable[Callable[[], Result]], executor: Executor | None) -> list[Result]:
    """The jobs' results, in order. With no executor they run here, one after another."""
    if executor is None:
        return [job() for job in jobs]
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )
    futures = []
    try:
        for job in jobs:
            futures.append(executor.submit(_unpack_and_run, cloudpickle.dumps(job)))
        return [cloudpickle.loads(future.result()) for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _unpack_and_run(job: bytes) -> bytes:
    return cloudpickle.dumps(cloudpickle.loads(job)())

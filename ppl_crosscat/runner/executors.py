"""Send work to an executor. Everything travels by value, so workers need no file of the user's."""

import io
import logging
import pickle
import sys
import uuid
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import cloudpickle

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError

Result = TypeVar("Result")

_LOG = logging.getLogger(__name__)
_PATIENCE = 2  # seconds, between looks at whether a cluster has workers


class Executor(Protocol):
    """A `concurrent.futures.Executor`, or a Dask client."""

    def submit(self, function: Callable, /, *arguments: Any) -> Any: ...


def run_all(jobs: Iterable[Callable[[], Result]], executor: Executor | None) -> list[Result]:
    """The jobs' results, in order. With no executor they run here, one after another."""
    return [job() for job in jobs] if executor is None else workers_of(executor).run(jobs)


def workers_of(executor: Executor, common: object = None) -> "Workers":
    """`common` is something large that many jobs hold, and that none of them changes."""
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )
    dask = sys.modules.get("distributed")
    kind = DaskWorkers if dask and isinstance(executor, dask.Client) else Workers
    return kind(executor, common)


class Workers:
    """Runs jobs. Tables and `common` are packed once, apart from the jobs that hold them."""

    def __init__(self, executor: Any, common: object) -> None:
        self.executor, self.common = executor, common
        self._parcels: dict[int, tuple[object, Any]] = {}  # an id lasts only as long as its object

    def run(self, jobs: Iterable[Callable[[], Result]]) -> list[Result]:
        futures = []
        try:
            for job in jobs:
                futures.append(self._submit(_unpack_and_run, *self._packed(job)))
            return [_loaded(self._result(future)) for future in futures]
        except BaseException:
            for future in futures:
                with suppress(Exception):  # a closed client must not hide what went wrong
                    future.cancel()
            raise

    def _packed(self, job: Callable) -> list[Any]:
        """The job's bytes, and then the parcels that they refer to."""
        used, workers = list[int](), self

        class Packer(cloudpickle.Pickler):
            def persistent_id(self, part: object) -> int | None:
                if part is None or not (part is workers.common or isinstance(part, Table)):
                    return None
                if id(part) not in workers._parcels:
                    workers._parcels[id(part)] = part, workers._send(workers._parcel_of(part))
                if id(part) not in used:
                    used.append(id(part))
                return used.index(id(part))

        Packer(file := io.BytesIO()).dump(job)
        return [file.getvalue(), *(self._parcels[key][1] for key in used)]

    def _parcel_of(self, part: object) -> bytes:
        # No worker may take a sampler for that of an earlier run: what it reads may have changed.
        return cloudpickle.dumps((part, uuid.uuid4() if part is self.common else None))

    def _send(self, parcel: bytes) -> Any:
        """Such an executor keeps nothing, so the parcel goes with each job."""
        return parcel

    def _submit(self, function: Callable, *arguments: Any) -> Any:
        return self.executor.submit(function, *arguments)

    def _result(self, future: Any) -> bytes:
        return future.result()


class DaskWorkers(Workers):
    """A job holds all that it needs, so Dask can run it again if its worker is lost."""

    def run(self, jobs: Iterable[Callable[[], Result]]) -> list[Result]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            return super().run(jobs)
        except KilledWorker:
            raise InputError(
                "Several Dask workers died in turn while running the same job. They may lack "
                "memory: see their logs."
            ) from None
        except (CancelledError, ClosedClientError, CommClosedError):
            raise InputError("The Dask scheduler was lost, or it cancelled the job.") from None

    def _send(self, parcel: bytes) -> Any:
        """As a task, which the scheduler keeps. Scattered data would die with its worker."""
        return self._submit(_parcel, parcel)

    def _submit(self, function: Callable, *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it advises scattering
            return self.executor.submit(function, *arguments, pure=False)

    def _result(self, future: Any) -> bytes:
        said = False
        while not future.done():
            try:
                future.exception(_PATIENCE)  # `distributed.wait` needs a default client
            except TimeoutError:
                if self.executor.status != "running":  # it is looking for its scheduler
                    continue
                if (deserted := not self.executor.nthreads()) and not said:
                    address = self.executor.scheduler.address
                    _LOG.warning("Waiting for workers: the Dask scheduler at %s has none.", address)
                said = deserted
        return future.result()


def _parcel(content: bytes) -> bytes:
    return content


def _loaded(content: bytes) -> Any:
    """Outside `computing`, JAX would round its arrays to single precision as they are read."""
    with computing():
        return cloudpickle.loads(content)


# A worker that gets the same model again can reuse what it has compiled and tabulated for it.
_opened = lru_cache(maxsize=2)(_loaded)


def _unpack_and_run(job: bytes, *parcels: bytes) -> bytes:
    parts = [_opened(parcel)[0] for parcel in parcels]

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return parts[place]

    with computing():
        work = Unpacker(io.BytesIO(job)).load()
    return cloudpickle.dumps(work())

"""The file from which a killed run goes on. It is scratch for one release, and not a saved fit."""

import hashlib
import logging
import os
import time
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from ppl_crosscat.data.storage import check_destination, write_whole
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.runner import plain_data
from ppl_crosscat.runner.sampler import Run, Sampler
from ppl_crosscat.runner.settings import Settings

_LOG = logging.getLogger(__name__)
_MARK = b"ppl_crosscat checkpoint\n"
_DIGEST = 32  # bytes, between the mark and the contents
_PAUSE = 20  # times as long as the last save took, before the next


@dataclass(frozen=True, eq=False)
class Progress:
    """All that a run has done. It is replaced after each step, so a run can stop after any."""

    settings: Settings  # those at which this round aims
    states: tuple
    earlier: Run | None = None  # the round before, while warm-up learns from it
    steps: int | None = 0  # of warm-up, done; None once it is over
    parts: tuple = ()  # this round's draws
    n_draws: int = 0
    results: tuple[list, ...] = ()  # of the present step's calls of `Chains.resumable`
    finished: bool = False


class Saved(NamedTuple):
    job: dict[str, Any]
    progress: Progress
    fingerprint: np.ndarray  # of the first chain, by which an edited program is noticed


def has_fingerprint(sampler: Sampler, state: Any, fingerprint: np.ndarray) -> bool:
    try:
        found = sampler.fingerprint(state)
    except (TypeError, ValueError):  # the state has other shapes
        return False
    return same_scores(found, fingerprint)


def same_scores(first: np.ndarray, second: np.ndarray) -> bool:
    """To within the rounding of another machine."""
    return first.shape == second.shape and np.allclose(first, second, 1e-12, 1e-6, equal_nan=True)


def _digest(file: Any) -> bytes:
    file.seek(len(_MARK) + _DIGEST)
    return hashlib.file_digest(file, "sha256").digest()


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], sampler: Sampler, asked: Settings) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a file, not {path!r}.")
        self.file, self._due, self._failing = check_destination(path), 0.0, False
        releases = {f"{name} version": version(name) for name in ("ppl_crosscat", "jax", "numpy")}
        self.job = {"data": sampler.data_digest(), **asdict(asked), **releases}
        self._sampler = sampler

    def restore(self) -> tuple[Sampler, Progress] | None:
        """Where the run was, if the file exists."""
        if not self.file.exists():
            return None
        (_, progress, fingerprint), sampler = self._read(), self._sampler
        if progress.settings.refinement != self.job["refinement"]:
            sampler = sampler.refined(progress.settings.refinement)
        if not has_fingerprint(sampler, progress.states[0], fingerprint):
            raise self._refusal("the program has been edited since")
        return sampler, progress

    def offer(self, sampler: Sampler, progress: Progress) -> None:
        """Save, unless that would take more than a small share of the time."""
        if (began := time.monotonic()) < self._due and not progress.finished:
            return
        saved = Saved(self.job, progress, sampler.fingerprint(progress.states[0]))

        def write(draft: Any) -> None:
            with draft.open("w+b") as file:
                file.write(_MARK + bytes(_DIGEST))
                plain_data.dump(saved, file, type(sampler))
                digest = _digest(file)
                file.seek(len(_MARK))
                file.write(digest)

        try:
            write_whole(self.file, write)
            self._failing = False
        except ProgramError:
            raise
        except InputError as error:
            if not self._failing:
                _LOG.warning("Warning: %s The run goes on, and will try again.", error)
            self._failing = True
        self._due = began + _PAUSE * (time.monotonic() - began)

    def _read(self) -> Saved:
        try:
            with self.file.open("rb") as file:
                if file.read(len(_MARK)) != _MARK:
                    raise self._refusal("it is not a checkpoint")
                if file.read(_DIGEST) != _digest(file):
                    raise self._refusal("it is damaged")
                file.seek(len(_MARK) + _DIGEST)
                saved = plain_data.load(file, type(self._sampler))
                job, settings = dict(saved.job), asdict(saved.progress.settings)
        except InputError:
            raise
        except Exception:  # bytes that are no pickle of ours can fail in any way
            raise self._refusal("this release and sampler cannot read it") from None
        for name, value in self.job.items():
            if job.get(name) != value:
                was = "" if name == "data" else f" ({job.get(name)}, and now {value})"
                raise self._refusal(f"it is from a run with other {name}{was}")
        # These pass to the fit, where they name its code.
        if any(settings[name] != self.job[name] for name in ("model", "built_in", "moves")):
            raise self._refusal("it is damaged")
        return saved

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot go on from {self.file}: {reason}. Name another checkpoint.")

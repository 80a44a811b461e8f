"""The file from which a killed run goes on. It is scratch for one release, and not a saved fit."""

import hashlib
import logging
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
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
_PROBED_CHAINS = 4
_MISFITS = (TypeError, ValueError, LookupError, AttributeError)  # of states in another form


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

    @property
    def latest(self) -> tuple:
        """The parts of the draws that a fit would now be given."""
        return self.parts or (() if self.earlier is None else (self.earlier.draws,))


class Saved(NamedTuple):
    job: dict[str, Any]
    progress: Progress
    # By these an edited program is noticed.
    probed: tuple  # states from earlier in the run
    fingerprint: np.ndarray  # of those
    signature: np.ndarray | None  # of the latest draws


def fingerprint_of(sampler: Sampler, states: Sequence[Any]) -> np.ndarray:
    return np.concatenate([sampler.fingerprint(state) for state in states[:_PROBED_CHAINS]])


def has_fingerprint(sampler: Sampler, states: Sequence[Any], fingerprint: np.ndarray) -> bool:
    try:
        found = fingerprint_of(sampler, states)
    except _MISFITS:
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
        # A fingerprint is slow, so it is taken once in warm-up and once among the draws.
        self._probes: dict[tuple[int, bool], tuple[tuple, np.ndarray]] = {}

    def restore(self) -> tuple[Sampler, Progress] | None:
        """Where the run was, if the file exists."""
        if not self.file.exists():
            return None
        (_, progress, probed, fingerprint, signature), sampler = self._read(), self._sampler
        if progress.settings.refinement != self.job["refinement"]:
            sampler = sampler.refined(progress.settings.refinement)
        if len(progress.parts) > 1:
            progress = replace(progress, parts=(sampler.join(progress.parts, axis=1),))
        draws = progress.latest[0] if progress.latest else None
        same = has_fingerprint(sampler, probed, fingerprint) and sampler.made(draws, signature)
        # `made` must allow for old fits, which have no signature. Here that means no own sites.
        if not same or (signature is None and sampler.signature_of(draws) is not None):
            raise self._refusal("the program has been edited since")
        return sampler, progress

    def offer(self, sampler: Sampler, progress: Progress) -> None:
        """Save, unless that would take more than a small share of the time."""
        if time.monotonic() < self._due and not progress.finished:
            return
        if (stage := (progress.settings.refinement, bool(progress.latest))) not in self._probes:
            states = progress.states[:_PROBED_CHAINS]
            self._probes[stage] = states, fingerprint_of(sampler, states)
        signature = sampler.signature_of(progress.latest[-1] if progress.latest else None)
        saved = Saved(self.job, progress, *self._probes[stage], signature)
        began = time.monotonic()  # only now, as the above may have had to be compiled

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
                if name == "data" and type(self._sampler).data_digest is Sampler.data_digest:
                    raise self._refusal("an attribute of the sampler has been edited since")
                was = "" if name == "data" else f" ({job.get(name)}, and now {value})"
                raise self._refusal(f"it is from a run with other {name}{was}")
        # These pass to the fit, where they name its code.
        if any(settings[name] != self.job[name] for name in ("model", "built_in", "moves")):
            raise self._refusal("it is damaged")
        return saved

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot go on from {self.file}: {reason}. Name another checkpoint.")

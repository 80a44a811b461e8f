"""The file from which a killed run goes on. It is scratch for one release, and not a saved fit."""

import hashlib
import logging
import os
import time
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from ppl_crosscat.data.storage import check_destination, write_whole
from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError
from ppl_crosscat.runner import plain_data
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.rounds import Rounds
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.blocked.chain import BlockedChain
from ppl_crosscat.tables.blocked.target import BlockedSolution, BlockedSystem
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.library import Pool, Sets
from ppl_crosscat.tables.collapsed.scouting import Scouting, _Optimum
from ppl_crosscat.tables.overlap.sampler import OverlapChain
from ppl_crosscat.tables.overlap.target import OverlapState
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import Slots, State
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.sampler import Run, Walker

_LOG = logging.getLogger(__name__)
_MARK = b"ppl_crosscat checkpoint\n"
_DIGEST = 32  # bytes, between the mark and the contents
_PAUSE = 20  # times as long as the last save took, before the next


class Saved(NamedTuple):
    job: dict[str, Any]
    refinement: int
    rounds: Rounds
    members: list[Walker]
    log_joint: float  # of the first chain, by which an edited program is noticed


_RECORDS = (
    *(Saved, Rounds, Settings, Run, Draws, Slots, Tuning),
    *(Chain, State, Pool, Sets, Scouting, _Optimum),
    *(OverlapChain, OverlapState, BlockedChain, BlockedSolution, BlockedSystem),
)


def _digest(file: Any) -> bytes:
    file.seek(len(_MARK) + _DIGEST)
    return hashlib.file_digest(file, "sha256").digest()


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], table: Table, asked: Settings) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a file, not {path!r}.")
        self.file, self._due, self._failing = check_destination(path), 0.0, False
        digest = hashlib.sha256(np.ascontiguousarray(table.values).data)
        digest.update(repr((table.objects, table.columns)).encode())
        releases = {f"{name} version": version(name) for name in ("ppl_crosscat", "jax", "numpy")}
        self.job = {"table": digest.hexdigest(), **asdict(asked), **releases}
        self.saved = self._read() if self.file.exists() else None

    def restore(self, chains: Chains) -> Rounds | None:
        """Put the chains where they were, if the file has got that far."""
        saved, self.saved = self.saved, None
        if saved is None:
            return None
        try:
            chains.adopt(saved.members)
            log_joint = float(chains.members[0].here().log_joint)
        except (TypeError, ValueError):  # its learned values have other shapes
            log_joint = np.nan
        if not np.isclose(log_joint, saved.log_joint, rtol=1e-12, atol=1e-6):
            raise self._refusal("the program has been edited since")
        return saved.rounds

    def offer(self, rounds: Rounds, chains: Chains) -> None:
        """Save, unless that would take more than a small share of the time."""
        if (began := time.monotonic()) < self._due and not rounds.finished:
            return
        log_joint = float(chains.members[0].here().log_joint)
        saved = Saved(self.job, chains.model.refinement, rounds, chains.members, log_joint)

        def write(draft: Any) -> None:
            with draft.open("w+b") as file:
                file.write(_MARK + bytes(_DIGEST))
                plain_data.dump(saved, file)
                digest = _digest(file)
                file.seek(len(_MARK))
                file.write(digest)

        try:
            write_whole(self.file, write)
            self._failing = False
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
                saved = plain_data.load(file, _RECORDS)
                job, settings = dict(saved.job), asdict(saved.rounds.settings)
        except InputError:
            raise
        except Exception:  # bytes that are no pickle of ours can fail in any way
            raise self._refusal("this release cannot read it") from None
        for name, value in self.job.items():
            if job.get(name) != value:
                was = "" if name == "table" else f" ({job.get(name)}, and now {value})"
                raise self._refusal(
                    f"it is from a run with other {name.replace('table', 'cells')}{was}"
                )
        # These pass to the fit, where they name its code.
        if any(settings[name] != self.job[name] for name in ("model", "built_in", "moves")):
            raise self._refusal("it is damaged")
        return saved

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot go on from {self.file}: {reason}. Name another checkpoint.")

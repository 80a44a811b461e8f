"""The file from which a killed run goes on. It is scratch for one release, and not a saved fit."""

import hashlib
import os
import pickle
import time
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from ppl_crosscat.analysis.record import Settings
from ppl_crosscat.analysis.rounds import Rounds
from ppl_crosscat.data.storage import check_destination, write_whole
from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.chains import Chains
from ppl_crosscat.inference.walker import Walker

_MARK = b"ppl_crosscat checkpoint\n"
_DIGEST = 32  # bytes, between the mark and the contents
_PAUSE = 20  # times as long as the last save took, before the next
_NUMPY = ("dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar", "PCG64", "SeedSequence")
_RANDOM = ("__generator_ctor", "__bit_generator_ctor", "__pyx_unpickle_SeedSequence")
_RECORDS = (
    *("Saved", "Rounds", "Settings", "Run", "Draws", "Slots", "Tuning"),
    *("Chain", "State", "Pool", "Sets", "Scouting", "_Optimum"),
    *("SharingChain", "SharingState", "BlockedChain", "Solution", "System"),
)


class Saved(NamedTuple):
    job: dict[str, Any]
    refinement: int
    rounds: Rounds
    members: list[Walker]
    log_joint: float  # of the first chain, by which an edited program is noticed


class _DataOnly(pickle.Unpickler):
    """Opening a checkpoint must run no code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"numpy": _NUMPY + _RANDOM, "ppl_crosscat": _RECORDS}
        if name not in allowed.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module, name)


def _digest(file: Any) -> bytes:
    file.seek(len(_MARK) + _DIGEST)
    return hashlib.file_digest(file, "sha256").digest()


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], table: Table, asked: Settings) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a file, not {path!r}.")
        self.file, self._due = check_destination(path), 0.0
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
                pickle.dump(saved, file, protocol=5)
                digest = _digest(file)
                file.seek(len(_MARK))
                file.write(digest)

        write_whole(self.file, write)
        self._due = began + _PAUSE * (time.monotonic() - began)

    def _read(self) -> Saved:
        try:
            with self.file.open("rb") as file:
                if file.read(len(_MARK)) != _MARK:
                    raise self._refusal("it is not a checkpoint")
                if file.read(_DIGEST) != _digest(file):
                    raise self._refusal("it is damaged")
                file.seek(len(_MARK) + _DIGEST)
                saved = _DataOnly(file).load()
        except (OSError, pickle.UnpicklingError, AttributeError, ImportError):
            raise self._refusal("this release cannot read it") from None
        for name, value in self.job.items():
            if saved.job.get(name) != value:
                was = "" if name == "table" else f" ({saved.job.get(name)}, and now {value})"
                raise self._refusal(
                    f"it is from a run with other {name.replace('table', 'cells')}{was}"
                )
        return saved

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot go on from {self.file}: {reason}. Name another checkpoint.")

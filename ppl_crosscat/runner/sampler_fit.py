"""The result of a sampler that has no kind of fit of its own."""

import io
import pickle
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_crosscat.errors import InputError
from ppl_crosscat.runner import plain_data
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.checkpoints import fingerprint_of, has_fingerprint
from ppl_crosscat.runner.contract import checked_traces, judge_strictly
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.runner.sampler import Run, Sampler
from ppl_crosscat.runner.traces import DRAW_AXES, labelled, summarise_traces, variable_names


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SamplerFit(Fit):
    """Made by `run_sampler`. A loaded one needs `with_code(sampler)` to go on."""

    posterior: xr.Dataset  # the sampler's `label_free` quantities
    # The draws and the last states. Their classes are the sampler's, so only it can unpack them.
    packed: bytes
    fingerprint: np.ndarray
    data_digest: str

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return judge_strictly(self._traces)

    @property
    def draws(self) -> Any:
        """As the sampler made them, with the axes (chain, draw)."""
        return self._resumed(self.code or self.with_code().code).draws

    def learned(self) -> pd.DataFrame:
        return summarise_traces(labelled(*each) for each in self._traces.items())

    def to_arviz(self, *, log_likelihood: bool = False) -> Any:
        if log_likelihood:
            raise InputError(f"{self.settings.model} gives no pointwise log likelihood.")
        return from_tree(xr.DataTree.from_dict({"posterior": self.posterior}).copy(deep=True))

    @property
    def _traces(self) -> dict[str, np.ndarray]:
        return {str(name): trace.values for name, trace in self.posterior.items()}

    @classmethod
    def _fields_of(cls, sampler: Sampler, run: Run) -> dict[str, Any]:
        traces = checked_traces(sampler, run.draws, (run.settings.chains, run.settings.draws))
        steps = {"chain": np.arange(run.settings.chains), "draw": np.arange(run.settings.draws)}
        posterior = xr.Dataset(coords=steps)
        for site, name in variable_names(traces, DRAW_AXES).items():
            axes = (f"{name}_dim_{i}" for i in range(np.ndim(traces[site]) - 2))
            posterior[name] = (*DRAW_AXES, *axes), np.asarray(traces[site]) + 0
        plain_data.dump((run.draws, run.states), stream := io.BytesIO(), type(sampler))
        return {
            "table": None,
            "posterior": posterior,
            "packed": stream.getvalue(),
            "fingerprint": fingerprint_of(sampler, run.states),
            "data_digest": sampler.data_digest(),
        }

    def _resumed(self, sampler: Sampler) -> Run:
        return Run(self.settings, *plain_data.load(io.BytesIO(self.packed), type(sampler)))

    def _was_made_by(self, sampler: Sampler) -> bool:
        try:
            states = self._resumed(sampler).states
        except (pickle.UnpicklingError, KeyError):
            return False
        same_data = sampler.data_digest() == self.data_digest
        return same_data and has_fingerprint(sampler, states, self.fingerprint)

    def _to_saved(self) -> tuple[xr.DataTree, dict[str, Any]]:
        packed = np.frombuffer(self.packed, np.uint8)
        own = xr.Dataset({"packed": ("byte", packed), "fingerprint": ("number", self.fingerprint)})
        own.attrs["data_digest"] = self.data_digest
        return xr.DataTree.from_dict({"posterior": self.posterior, "chains": own}), {}

    @classmethod
    def _from_saved(cls, tree: Any) -> dict[str, Any]:
        return {
            "table": None,
            "posterior": tree["posterior"].to_dataset(),
            "packed": tree["chains/packed"].values.tobytes(),
            "fingerprint": tree["chains/fingerprint"].values,
            "data_digest": tree["chains"].attrs["data_digest"],
        }

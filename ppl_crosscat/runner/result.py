"""What every fit has, whichever sampler made it: its code, its file and its way to go on."""

import copy
import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import pandas as pd
import xarray as xr

from ppl_crosscat.data.storage import write_tree
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.checkpoints import Progress
from ppl_crosscat.runner.crossing import in_separate_modes
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.rounds import RunOptions, run_chains
from ppl_crosscat.runner.sampler import Run, Sampler
from ppl_crosscat.runner.settings import Settings

# From a fit and what `with_code` was given, the sampler that they name.
FindCode = Callable[[Any, Any, Mapping[str, Any] | None, Any], Sampler]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ABC):
    """Made by `fit` or `load`."""

    table: Any  # a Table, or Trials
    settings: Settings
    seconds: dict[str, float]
    code: Any = None  # the sampler. It is never saved, so a loaded fit has none.
    # Given by whoever made the fit, as choosing among samplers is not a result's business.
    find_code: FindCode

    @classmethod
    def of(cls, sampler: Sampler, run: Run, options: RunOptions, find_code: FindCode) -> Self:
        own = {"settings": run.settings, **cls._fields_of(sampler, run)}
        seconds = sampler.call.split(time.perf_counter() - options.began)
        return cls(**own, seconds=seconds, code=copy.copy(sampler), find_code=find_code)

    @property
    @abstractmethod
    def diagnostics(self) -> Diagnostics: ...

    @property
    def in_separate_modes(self) -> bool:
        """Whether the chains disagree and do not cross, so that a longer run is not advised."""
        return in_separate_modes(self.diagnostics, self.settings)

    @property
    def advice_on_modes(self) -> str:
        """What to do in place of a longer run."""
        return "The chains stay in separate modes, so more chains say more than longer ones."

    @abstractmethod
    def learned(self) -> pd.DataFrame:
        """The posterior mean, spread and 90% interval of each learned value."""

    @abstractmethod
    def to_arviz(self, *, log_likelihood: bool = False) -> Any: ...

    def with_code(
        self,
        model: Any = None,
        arguments: Mapping[str, Any] | None = None,
        moves: Sequence[Callable | str] | None = None,
    ) -> Self:
        """Give a loaded fit its program and moves again, where they are not built in.

        `arguments` are needed only for values that JSON cannot hold.
        """
        return self._with(self.find_code(self, model, arguments, moves))

    def verified(self) -> Self:
        """This fit with its code, unless something that the code reads has changed since."""
        if self.code is None:
            return self.with_code()
        return self._with(self.code.retraced()) if self.code.runs_users_code else self

    def extend(
        self,
        draws: int | None = None,
        *,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> Self:
        """A new fit with the draws that a longer run would have made; by default as many again."""
        options, settings = RunOptions(progress, None, executor), self.settings
        more = settings.draws if draws is None else whole_number("draws", draws, 1)
        sampler, run = self.last_run()
        longer = replace(
            settings, draws=settings.draws + more, max_sweeps=None, stopped="requested"
        )
        parts = (run.draws,) if run.settings.draws else ()
        start = Progress(longer, run.states, steps=None, parts=parts, n_draws=run.settings.draws)
        return run_chains(sampler, longer, options, self._extended, start)

    def last_run(self) -> tuple[Any, Run]:
        """The sampler, and the draws with the states that follow them."""
        if self.settings.method != "mcmc":
            raise InputError(f"A fit by the method {self.settings.method} has no chains to extend.")
        sampler = copy.copy(self.verified().code)
        return sampler, self._resumed(sampler)

    def resume_chains(self, executor: Executor | None = None) -> Chains:
        """The chains, as they stood after their last draws."""
        sampler, run = self.last_run()
        return Chains(sampler, run.states, executor)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load` and ArviZ open. A failed write changes nothing."""
        write_tree(self.to_tree(), path)

    def to_tree(self) -> xr.DataTree:
        """All that is saved."""
        tree, records = self._to_saved()
        records |= {"settings": asdict(self.settings), "seconds": self.seconds}
        tree.attrs.update({name: json.dumps(value) for name, value in records.items()})
        return tree

    @classmethod
    def from_tree(cls, tree: xr.DataTree, find_code: FindCode, **hints: Any) -> Self:
        settings, seconds = Settings(**read_record(tree, "settings")), read_record(tree, "seconds")
        own = cls._from_saved(tree, **hints)
        return cls(**own, settings=settings, seconds=seconds, find_code=find_code)

    @classmethod
    @abstractmethod
    def _fields_of(cls, sampler: Any, run: Run) -> dict[str, Any]: ...

    @abstractmethod
    def _resumed(self, sampler: Any) -> Run:
        """The inverse of `_fields_of`."""

    @abstractmethod
    def _to_saved(self) -> tuple[xr.DataTree, dict[str, Any]]:
        """The arrays, and the records that JSON holds."""

    @classmethod
    @abstractmethod
    def _from_saved(cls, tree: Any) -> dict[str, Any]: ...

    @abstractmethod
    def _was_made_by(self, sampler: Any) -> bool: ...

    def _with(self, sampler: Sampler) -> Self:
        if not self._was_made_by(copy.copy(sampler)):
            given = f" with {self.settings.arguments}" if self.settings.arguments else ""
            raise InputError(
                f"This is not the model that made the fit ({self.settings.model}{given}): it "
                "scores the draws differently. If the program or anything that it reads has been "
                "edited, fit again."
            )
        return replace(self, code=sampler)

    def _extended(self, sampler: Any, run: Run, options: RunOptions) -> Self:
        longer = self.of(sampler, run, options, self.find_code)
        return replace(
            longer,
            settings=replace(longer.settings, max_sweeps=self.settings.max_sweeps),
            seconds={name: spent + longer.seconds[name] for name, spent in self.seconds.items()},
        )

    def _repr_html_(self) -> str:
        return as_html(repr(self)[1:-1], self.learned())

    def __repr__(self) -> str:
        data = "" if self.table is None else f" to {self.table!r}"
        return f"<Fit of {self.settings.model}{data}. {self.diagnostics.verdict}>"


def read_record(tree: xr.DataTree, name: str) -> dict[str, Any]:
    return with_tuples(json.loads(tree.attrs[name]))


def with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}

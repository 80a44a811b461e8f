"""What every fit has, whether to a table or to people's trials."""

import os
from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
import xarray as xr

from ppl_crosscat.data.storage import write_tree
from ppl_crosscat.display import as_html
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.settings import Settings


class Fit(ABC):
    """Made by `fit` or `load`."""

    table: Any  # a Table, or Trials
    settings: Settings
    seconds: dict[str, float]

    @property
    @abstractmethod
    def diagnostics(self) -> Diagnostics: ...

    @abstractmethod
    def learned(self) -> pd.DataFrame:
        """The posterior mean, spread and 90% interval of each learned value."""

    @abstractmethod
    def to_arviz(self, *, log_likelihood: bool = False) -> Any: ...

    @abstractmethod
    def to_tree(self) -> xr.DataTree:
        """All that is saved."""

    def _repr_html_(self) -> str:
        return as_html(repr(self)[1:-1], self.learned())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load` and ArviZ open. A failed write changes nothing."""
        write_tree(self.to_tree(), path)

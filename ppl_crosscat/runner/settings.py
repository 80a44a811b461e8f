"""How a fit was made: plain values that are saved as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Stop = Literal["converged", "budget", "modes", "requested", "exact", "interrupted"]


@dataclass(frozen=True)
class Settings:
    """What ran. `warmup` counts discarded sweeps, and draws are `thin` sweeps apart."""

    model: str
    built_in: bool
    arguments: dict[str, Any]
    method: Literal["mcmc", "exact", "map"]
    seed: int
    chains: int
    draws: int
    stopped: Stop
    warmup: int = 0
    thin: int = 1
    moves: tuple[str, ...] = ()
    max_sweeps: int | None = None
    max_systems: int | None = None
    path: tuple[str, ...] = ()  # how the engine dealt with each site
    refinement: int = 0  # how often quadrature's nodes had to be doubled
    procedure: bool = False  # if so, sweeps are those of each small run at its first attempt
    unmixed: float = 0.0  # the share of a procedure's sorts that rest on runs which failed

    @property
    def sweeps(self) -> int:
        """The sweeps that each chain has made."""
        return self.warmup + self.draws * self.thin


def plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments as JSON can hold them. Anything else is described in words."""
    return {name: _plain(value) for name, value in arguments.items()}


def _plain(value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int):
        return value
    return value if isinstance(value, float) and np.isfinite(value) else repr(value)

"""The one module that touches ArviZ, whose 0.x and 1.x lines differ."""

import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import xarray as xr


def _arviz() -> ModuleType:
    with warnings.catch_warnings():
        # 0.x announces its successor on import.
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        try:
            import arviz
        except OSError:
            # It also notes that in a file, and a full or read-only home must not end a run.
            with mock.patch.multiple(
                Path, mkdir=mock.DEFAULT, write_text=mock.DEFAULT, replace=mock.DEFAULT
            ):
                import arviz
    return arviz


def from_tree(tree: xr.DataTree) -> Any:
    """What the installed ArviZ works on: a DataTree in 1.x, an InferenceData before."""
    az = _arviz()
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree


def mixing_statistics(traces: np.ndarray) -> dict[str, np.ndarray]:
    """Rank R-hat, bulk ESS and the mean's MCSE of (chain, draw, quantity)."""
    # ArviZ's own statistics, without the plotting that `arviz` imports.
    from arviz_stats.base import array_stats

    # Pairs often have the same trace.
    each = np.ascontiguousarray(np.moveaxis(traces, -1, 0), float)
    seen: dict[bytes, int] = {}
    same_as = [seen.setdefault(trace.tobytes(), place) for place, trace in enumerate(each)]
    distinct, which = np.unique(same_as, return_inverse=True)
    each = each[distinct]
    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(each, method="rank")
        # The folded half of rank R-hat is undefined when two values are equally common, as
        # when half of the chains sit at each. The unfolded half still holds.
        if (undefined := np.isnan(r_hat)).any():
            r_hat[undefined] = array_stats.rhat(each[undefined], method="z_scale")
        return {
            "r_hat": np.where(np.isnan(r_hat) | (r_hat > 1e6), np.inf, r_hat)[which],
            "ess": array_stats.ess(each, method="bulk")[which],
            "mcse": array_stats.mcse(each, method="mean")[which],
        }


def amended_loo(data: Any, variable: str, amend: Callable[[np.ndarray], np.ndarray]) -> Any:
    """`az.loo`, with what `amend` finds for the points whose Pareto k is too high.

    It gets their places in the flattened variable, and gives an elpd or NaN for each.
    """
    az = _arviz()
    with warnings.catch_warnings(action="ignore"):  # of the high k, and of fitting their tails
        result = az.loo(data, pointwise=True, var_name=variable)
    old = az.__version__.startswith("0.")
    elpd, k = result.loo_i if old else result.elpd_i, result.pareto_k
    high = np.flatnonzero(~(k.values <= result.good_k))
    found, before = amend(high), float(elpd.sum())
    places = high[~np.isnan(found)]
    elpd.values.flat[places], k.values.flat[places] = found[~np.isnan(found)], 0
    total, warning = float(elpd.sum()), len(places) < len(high)
    error = float(np.sqrt(elpd.size * elpd.var(ddof=int(not old and elpd.size > 1))))
    if old:
        result["p_loo"] += before - total
        result["elpd_loo"], result["se"], result["warning"] = total, error, warning
    else:
        result.p += before - total
        result.elpd, result.se, result.warning = total, error, warning
    return result

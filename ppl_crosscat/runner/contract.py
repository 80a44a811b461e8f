"""Hold a sampler to what `Sampler` asks of it. A broken one could otherwise seem to converge."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_crosscat.errors import ProgramError
from ppl_crosscat.runner.diagnostics import Diagnostics, judge_traces, too_short
from ppl_crosscat.runner.nested import (
    digest_of,
    generators_in,
    map_arrays,
    named_leaves,
    numbers_in,
)

_TRIED = 25  # draws, in each of two calls
_OWN_GENERATOR = "np.random.default_rng([seed, chain])"


def checked_run(sampler: Any, state: Any, draws: int, thin: int) -> tuple[Any, Any]:
    """`sampler.run`, whatever it calls its parameters."""
    found, must = sampler.run(state, draws, thin), f"{type(sampler).__name__}.run must return"
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise ProgramError(f"{must} (state, draws), and not a {type(found).__name__} by itself.")
    for name, leaf in named_leaves(found[1], "draws"):
        if (shape := getattr(leaf, "shape", None)) is None or shape[:1] != (draws,):
            fault = f"is a {type(leaf).__name__}" if shape is None else f"has the shape {shape}"
            raise ProgramError(
                f"{must} (state, draws), where the draws are arrays with one row for each draw. "
                f"With draws={draws} and thin={thin}, {name} {fault}."
            )
    return found[0], found[1]


def checked_traces(sampler: Any, draws: Any, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """`sampler.label_free` of so many chains and draws."""
    must = f"{type(sampler).__name__}.label_free must"
    try:
        traces = sampler.label_free(map_arrays(_read_only, draws))
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise ProgramError(f"{must} not change the draws in place. Work on a copy.") from error
    if not isinstance(traces, Mapping) or not traces:
        raise ProgramError(f"{must} return a dict of at least one array, as in {{'x': draws}}.")
    arrays = {name: np.asarray(trace) for name, trace in traces.items()}
    for name, array in arrays.items():
        if array.shape[:2] != shape or array.dtype.kind not in "biuf":
            raise ProgramError(
                f"{must} give numbers with the axes (chain, draw, ...), here {shape}. "
                f"{name!r} is {array.dtype} of the shape {array.shape}."
            )
    return arrays


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def vet_starts(sampler: Any, seed: int) -> None:
    first, name = sampler.start(seed, 0), type(sampler).__name__
    if first is None:
        raise ProgramError(f"{name}.start must return the chain's first state.")
    if digest_of(first) != digest_of(sampler.start(seed, 0)):
        raise ProgramError(
            f"{name}.start must depend only on seed and chain. Use {_OWN_GENERATOR}, and not the "
            "global np.random."
        )


def vet_chains(sampler: Any, states: Sequence, seed: int, digest: str) -> None:
    """Try a warmed-up chain. `digest` is the sampler's own from before it started."""
    name, n = type(sampler).__name__, min(_TRIED, sampler.draws_at_once(1))

    def run(state: Any, draws: int) -> tuple[Any, Any]:
        return checked_run(sampler, copy.deepcopy(state), draws, 1)

    (middle, first), again = run(states[0], n), run(states[0], n)[1]
    checked_traces(sampler, sampler.take(first, None), (1, n))
    if sampler.data_digest() != digest:
        raise ProgramError(
            f"{name} changed its own attributes as it ran, and all chains share those. Keep what "
            "changes in the chain's state, and any cache in a functools.cached_property."
        )
    if not _alike(first, again):
        raise ProgramError(
            f"{name}.run gave other draws from the same state. Keep a generator in the state, as "
            f"{_OWN_GENERATOR}, and do not use the global np.random."
        )
    if not _alike(sampler.join([first, run(middle, n)[1]], 0), run(states[0], 2 * n)[1]):
        raise ProgramError(
            f"Two calls of {name}.run must give the same draws as one that is as long as both. "
            "Return the last position, with the generator or key advanced, and take random numbers "
            "sweep by sweep."
        )
    if len(states) > 1:
        # A key that stays as it is may be folded with the chain's number later.
        used = generators_in(sampler.start(seed, 0)) - generators_in(middle)
        if used and used <= generators_in(sampler.start(seed, 1)):
            raise ProgramError(
                f"{name}.start gives the chains the same random numbers, so their agreement would "
                f"mean nothing. Seed each with its number too, as in {_OWN_GENERATOR}."
            )


def _alike(first: Any, second: Any) -> bool:
    """To within single precision, as calls of two lengths may be compiled differently."""
    return all(
        a.shape == b.shape
        and np.allclose(a, b, 1e-4, 1e-5 * np.abs(a[np.isfinite(a)]).max(initial=0), True)
        for a, b in zip(numbers_in(first), numbers_in(second), strict=True)
    )


def judge_strictly(traces: Mapping[str, np.ndarray]) -> Diagnostics:
    """R-hat and ESS trust the sampler. Of an unknown one, draws may agree because it is broken."""
    found, (n_chains, n_draws) = judge_traces(traces), next(iter(traces.values())).shape[:2]
    if too_short(n_chains, n_draws) is not None:
        return found
    for name, trace in traces.items():
        if share := 1 - np.isfinite(trace).reshape(n_chains * n_draws, -1).all(1).mean():
            return found.failing(f"{name} is NaN or infinite in {100 * share:.3g}% of the draws.")
    still = [str(name) for name, trace in traces.items() if (trace == trace[0, 0]).all()]
    if len(still) == len(traces):
        return found.failing("The chains never moved: every draw is the same. Start them apart.")
    # Chains that share their random numbers may take a while to meet.
    late = [trace[:, n_draws // 2 :] for trace in traces.values()]
    moving = [i for i in range(n_chains) if any((x[i] != x[i, 0]).any() for x in late)]
    for a, b in itertools.combinations(moving, 2):
        if all(np.array_equal(x[a], x[b]) for x in late):
            return found.failing(f"Chains {a} and {b} are identical. Seed each with its number.")
    if still:
        note = f"{', '.join(still)} never moved, and could not be judged."
        return replace(found, verdict=f"{found.verdict} {note}")
    return found

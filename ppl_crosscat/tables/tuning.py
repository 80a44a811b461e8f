"""Warm-up of NUTS. The chains share one tuning, which affects only how fast they mix."""

from collections.abc import Callable

import numpy as np

from ppl_crosscat.nuts import adapted_step
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.values import Tuning

TUNING_SWEEPS = 750
_RATE = 0.3  # a transition of NUTS costs several sweeps
_ACCEPTANCE, _GAIN = 0.9, 2.5
_WINDOWS = (5, 5, 8)  # rounds, after each of which the scales are set
_LAST_ROUNDS = 6
_ROUNDS = 1 + sum(_WINDOWS) + _LAST_ROUNDS


def first_tuning(quartiles: np.ndarray) -> Tuning:
    low, centre, high = quartiles
    return Tuning(centre, (high - low) / 4, first_step(centre), np.float64(_RATE))


def first_step(centre: np.ndarray) -> np.float64:
    return np.float64(0.7 / max(len(centre), 1) ** 0.25)


def tuning_sweeps(most: int) -> int:
    """How many `tune` takes."""
    return most - most % _ROUNDS if most >= 2 * _ROUNDS else 0


def tune(tuning: Tuning, run: Callable[[Tuning, int], Draws], sweeps: int) -> Tuning:
    """`run(tuning, n)` takes n more draws from every chain. At most `sweeps` are taken in all."""
    if not (length := tuning_sweeps(sweeps) // _ROUNDS):
        return tuning
    # On a scattered start the values would settle on there being no structure.
    run(tuning._replace(rate=np.float64(0)), length)
    tuning = tuning._replace(rate=np.float64(1))
    for window, n_rounds in enumerate((*_WINDOWS, _LAST_ROUNDS)):
        seen = []
        for _ in range(n_rounds):
            draws = run(tuning, length)
            seen.append(draws.free)
            step = adapted_step(tuning.step, draws.nuts.sum((0, 1)), _ACCEPTANCE, _GAIN)
            tuning = tuning._replace(step=step)
        free = np.concatenate(seen[1:], axis=1)
        tuning = tuning._replace(centre=np.median(free, axis=(0, 1)))
        if window < len(_WINDOWS):
            scale = np.maximum(np.sqrt(free.var(1).mean(0)), tuning.step * tuning.scale / 4)
            tuning = tuning._replace(scale=scale, step=first_step(scale))
    return tuning._replace(rate=np.float64(_RATE))

"""The clock and the finishing line, which are the same for both sides."""

import resource
import sys

import numpy as np
from planted import SHAPES, indices, plant, thresholds

_TIMED_SWEEPS = 20


def race(chain, cap=None):
    """Run as `SIDE.py TABLE SEED CAP SETTING`.

    `chain(truth, seed, setting)` yields each sweep's CPU seconds, systems and sorts.
    """
    name, seed, given, setting = sys.argv[1:]
    cap = cap or float(given)
    truth = plant(SHAPES[name], int(seed))
    needed, total, sweeps = thresholds(truth), 0.0, chain(truth, int(seed), setting)
    for spent, systems, sorts in sweeps:
        total += spent
        if total > cap or (indices(truth, systems, sorts) >= needed).all():
            break
    recovered = total <= cap
    later = [next(sweeps)[0] for _ in range(_TIMED_SWEEPS)] if recovered else [spent]
    return {
        "recovered": recovered,
        "seconds": min(total, cap),
        "sweep": float(np.mean(later)),
        "megabytes": peak_megabytes(),
    }


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

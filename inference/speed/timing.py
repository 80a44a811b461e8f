"""The clock and the finishing line, which are the same for both sides."""

import resource
import sys

import numpy as np
from planted import SHAPES, indices, plant, thresholds

_TIMED_SWEEPS = 10


def race(chain):
    """Run as `SIDE.py TABLE SEED CAP SETTING`.

    `chain(truth, seed, setting)` yields each sweep's CPU seconds, systems and sorts.
    """
    name, seed, cap, setting = sys.argv[1:]
    truth = plant(SHAPES[name], int(seed))
    needed, total, sweeps = thresholds(truth), 0.0, chain(truth, int(seed), setting)
    for spent, systems, sorts in sweeps:
        total += spent
        if total > float(cap) or (indices(truth, systems, sorts) >= needed).all():
            break
    recovered = total <= float(cap)
    later = [next(sweeps)[0] for _ in range(_TIMED_SWEEPS)] if recovered else [spent]
    return {
        "recovered": recovered,
        "seconds": min(total, float(cap)),
        "sweep": float(np.mean(later)),
        "megabytes": peak_megabytes(),
    }


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

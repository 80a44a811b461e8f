"""What a program's own sites make of some fixed solutions.

An edit need not change the score of any draw: it may lift a constraint, or change a
deterministic site. It is noticed here.
"""

import math

import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import scrambled
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import RULED_OUT, OwnSites
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.draws import Draws

_SOLUTIONS, _GROUPS = 64, 4
_ROUNDING = 1e-5  # of sites in single precision, on another machine


def signature_of(model: Model, call: Compiler, draws: Draws | None) -> np.ndarray | None:
    """A number for each such site, at the last draw's learned values, or else at zeros. It uses
    no generator, as it must be the same in every release."""
    own = model.own
    if own is None or not model.runs_users_code:
        return None
    sites = [] if draws is None else [name for name in draws.values if name not in own.shapes]
    if not (sites or own.weighing):
        return None
    (n_objects, n_features), counts = model.table.shape, np.arange(_SOLUTIONS)[:, None]
    most = [min(_GROUPS, level.n_sticks) for level in (model.systems, model.categories)]
    systems = _scrambled((_SOLUTIONS, n_features)) * (1 + counts % most[0])
    sorts = _scrambled((_SOLUTIONS, most[0], n_objects)) * (1 + counts[..., None] // 4 % most[1])
    labels = systems.astype(np.int32), sorts.astype(np.int32)
    free = np.zeros(own.size) if draws is None else draws.free[0, -1]
    terms, values = call(_evaluate, free, labels, own=own)
    found = [*(terms[x] for x in own.weighing), *(values.get(x, np.nan) for x in sorted(sites))]
    squashed = (np.arcsinh(np.clip(np.asarray(x, float), RULED_OUT, -RULED_OUT)) for x in found)
    return np.array([np.mean(np.nan_to_num(x) * (1 + _scrambled(x.shape))) for x in squashed])


def same_signature(found: np.ndarray | None, saved: np.ndarray) -> bool:
    return (
        found is not None and found.shape == saved.shape and np.allclose(found, saved, 0, _ROUNDING)
    )


def _scrambled(shape: tuple[int, ...]) -> np.ndarray:
    """Numbers from 0 to 1 that follow no pattern."""
    return (scrambled(np.arange(math.prod(shape))) >> np.uint64(11)).reshape(shape) / 2**53


def _evaluate(free: Array, labels: tuple[Array, Array], own: OwnSites) -> tuple[dict, dict]:
    return lax.map(lambda each: own.evaluate(free, each)[1:], labels)

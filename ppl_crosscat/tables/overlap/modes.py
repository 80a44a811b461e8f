"""Good solutions with shared features, scored with their gates summed out."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from scipy.special import betaln

from ppl_crosscat.arrays import group_sizes, select
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.climb import best_category, best_of_parts
from ppl_crosscat.tables.collapsed.moves.objects import scan_objects
from ppl_crosscat.tables.overlap.draws import pack
from ppl_crosscat.tables.overlap.gates import estimate_fits
from ppl_crosscat.tables.overlap.moves import on_gates
from ppl_crosscat.tables.overlap.target import OverlapState, OverlapTarget
from ppl_crosscat.tables.posterior.draws import Draws

MOST_SHARED = 3  # systems for one feature
_MOST_SYSTEMS = 8
_CANDIDATES = 4
_PASSES = 4


class SortFits(NamedTuple):
    """Some sorts, and how well each small set of them explains each feature."""

    sorts: Int[np.ndarray, "systems objects"]
    log_priors: np.ndarray  # of each sort, with the buffet's alpha for having one more system
    sets: Bool[np.ndarray, "sets systems"]
    fits: Float[np.ndarray, "sets features"]  # unbiased before the log is taken
    offset: float

    def only(self, kept: np.ndarray) -> "SortFits":
        rows = ~self.sets[:, ~kept].any(1)
        sorts, priors = self.sorts[kept], self.log_priors[kept]
        return SortFits(sorts, priors, self.sets[rows][:, kept], self.fits[rows], self.offset)

    def log_systems(self, sizes: np.ndarray) -> np.ndarray:
        """The log prior of systems with these numbers of features, on the last axis."""
        some = np.maximum(sizes, 1)
        own = self.log_priors + betaln(some, self.fits.shape[1] - some + 1)
        return np.where(sizes > 0, own, 0).sum(-1) + self.offset


class Mode(NamedTuple):
    log_joint: float
    scored: SortFits
    members: Bool[np.ndarray, "systems features"]
    below: Draws  # the draw that was climbed from

    def solution(self) -> Draws:
        order = np.argsort([row.argmax() for row in self.members], kind="stable")
        spare = ((0, 1), (0, 0))
        arrays = np.pad(self.members[order], spare), np.pad(self.scored.sorts[order], spare)
        return pack(*arrays, None, self.log_joint)


def best_mode(chain: Chain, draws: Draws) -> Mode:
    """Climb from the best draw in each part of a chain, and return the highest end."""
    ends = [climb_from(chain, start) for start in best_of_parts(draws, _CANDIDATES)]
    return max(ends, key=lambda end: end.log_joint)


def climb_from(chain: Chain, draw: Draws) -> Mode:
    state = chain.call(_best_sorts, chain.target, chain.positions(draw).state)
    sizes = np.asarray(state.members).sum(1)
    largest = np.argsort(-sizes, kind="stable")[: min(_MOST_SYSTEMS, (sizes > 0).sum())]
    best = _assign(tabulate_fits(chain, np.asarray(state.categories)[largest]), draw)
    while len(best.members):
        fewer = (
            _assign(best.scored.only(~gone), draw) for gone in np.eye(len(best.members), dtype=bool)
        )
        other = max(fewer, key=lambda end: end.log_joint)
        if other.log_joint <= best.log_joint:
            break
        best = other
    return best


def _assign(scored: SortFits, draw: Draws) -> Mode:
    choice = scored.fits.argmax(0)
    for _, feature in itertools.product(range(_PASSES), range(len(choice))):
        others = scored.sets[choice].sum(0) - scored.sets[choice[feature]]
        choice[feature] = (
            scored.log_systems(others + scored.sets) + scored.fits[:, feature]
        ).argmax()
    members = scored.sets[choice].T
    log_joint = (
        scored.log_systems(members.sum(1)) + scored.fits[choice, np.arange(len(choice))].sum()
    )
    used = members.any(1)
    return Mode(float(log_joint), scored.only(used), members[used], draw)


def tabulate_fits(chain: Chain, sorts: np.ndarray, fine: bool = False) -> SortFits:
    target, places = chain.target, range(len(sorts))
    sets = [chosen for n in range(MOST_SHARED + 1) for chosen in itertools.combinations(places, n)]
    n_slots = min(chain.state.slots.categories, -(-(int(sorts.max(initial=0)) + 1) // 8) * 8)
    many = int(np.clip(1.5e6 // target.ones.size, 32, 1024))
    fits, priors = [], []
    for chosen in sets:
        rows = np.zeros((MOST_SHARED, sorts.shape[1]), np.int32)
        rows[: len(chosen)] = sorts[list(chosen)]
        # In one system the gates are the cells, and one particle is exact.
        n = 1 if len(chosen) < 2 else many if fine else many // 16
        fit, prior, offset = chain.with_key(
            _score_set, target, rows, len(chosen), n_slots=n_slots, n=n
        )
        fits.append(fit)
        priors += [float(prior)] if len(chosen) == 1 else []
    chosen_by = np.array([np.isin(places, chosen) for chosen in sets])
    return SortFits(sorts, np.array(priors), chosen_by, np.array(fits), float(offset))


def _score_set(
    key: Array, target: OverlapTarget, sorts: Array, count: Array, n_slots: int, n: int
) -> tuple[Array, Array, Array]:
    """Each feature's fit to the first `count` sorts, the first one's prior, and the offset."""
    fits = estimate_fits(key, target, sorts, jnp.arange(MOST_SHARED) < count, n_slots, n)
    prior = target.categories.log_prob(group_sizes(sorts[0], n_slots)) + jnp.log(target.alpha)
    return jnp.where(count > 0, fits, target.unshared_fits()), prior, -target.expected_systems


def _best_sorts(target: OverlapTarget, state: OverlapState) -> OverlapState:
    def improve(_: int, state: OverlapState) -> OverlapState:
        key = jax.random.key(0)
        new, info = on_gates(lambda *where: scan_objects(best_category, key, *where), target, state)
        short = jnp.logical_or(info.out_of_categories, info.out_of_systems)
        return select(short, state, new)

    return lax.fori_loop(0, _PASSES, improve, state).canonical()

"""Good solutions with shared features, scored with their gates summed out."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import betaln

from ppl_crosscat.arrays import group_sizes, select
from ppl_crosscat.inference.chain import Chain, KeyedCalls
from ppl_crosscat.inference.climb import best_category
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.moves.objects import scan_objects
from ppl_crosscat.inference.sharing.gates import estimate_fits
from ppl_crosscat.inference.sharing.moves import on_gates
from ppl_crosscat.inference.sharing.posterior import SharingState, SharingTarget
from ppl_crosscat.inference.sharing.storage import pack

MOST_SHARED = 3  # systems for one feature
_MOST_SYSTEMS = 8
_CANDIDATES = 4
_PASSES = 4


class Menu(NamedTuple):
    """Some sorts, and how well each small set of them explains each feature."""

    sorts: np.ndarray  # (systems, objects)
    log_priors: np.ndarray  # of each sort, with the buffet's alpha for having one more system
    sets: np.ndarray  # (sets, systems) bool
    fits: np.ndarray  # (sets, features); unbiased before the log is taken
    offset: float

    def only(self, kept: np.ndarray) -> "Menu":
        rows = ~self.sets[:, ~kept].any(1)
        sorts, priors = self.sorts[kept], self.log_priors[kept]
        return Menu(sorts, priors, self.sets[rows][:, kept], self.fits[rows], self.offset)

    def log_systems(self, sizes: np.ndarray) -> np.ndarray:
        """The log prior of systems with these numbers of features, on the last axis."""
        some = np.maximum(sizes, 1)
        own = self.log_priors + betaln(some, self.fits.shape[1] - some + 1)
        return np.where(sizes > 0, own, 0).sum(-1) + self.offset


class Summit(NamedTuple):
    log_joint: float
    menu: Menu
    members: np.ndarray  # (systems, features)
    below: Draws  # the draw that was climbed from

    def solution(self) -> Draws:
        order = np.argsort([row.argmax() for row in self.members], kind="stable")
        spare = ((0, 1), (0, 0))
        arrays = np.pad(self.members[order], spare), np.pad(self.menu.sorts[order], spare)
        return pack(*arrays, None, self.log_joint)


def summit(chain: Chain, draws: Draws, call: KeyedCalls) -> Summit:
    """Climb from the best draw in each part of a chain, and return the highest end."""
    parts = np.array_split(np.arange(len(draws.log_joint)), min(_CANDIDATES, len(draws.log_joint)))
    ends = [climb_from(chain, draws[part[draws.log_joint[part].argmax()]], call) for part in parts]
    return max(ends, key=lambda end: end.log_joint)


def climb_from(chain: Chain, draw: Draws, call: KeyedCalls) -> Summit:
    state = chain.call(_best_sorts, chain.target, chain.positions(draw).state)
    sizes = np.asarray(state.members).sum(1)
    largest = np.argsort(-sizes, kind="stable")[: min(_MOST_SYSTEMS, (sizes > 0).sum())]
    best = _assign(tabulate_menu(chain, np.asarray(state.categories)[largest], call), draw)
    while len(best.members):
        fewer = (
            _assign(best.menu.only(~gone), draw) for gone in np.eye(len(best.members), dtype=bool)
        )
        other = max(fewer, key=lambda end: end.log_joint)
        if other.log_joint <= best.log_joint:
            break
        best = other
    return best


def _assign(menu: Menu, draw: Draws) -> Summit:
    choice = menu.fits.argmax(0)
    for _, feature in itertools.product(range(_PASSES), range(len(choice))):
        others = menu.sets[choice].sum(0) - menu.sets[choice[feature]]
        choice[feature] = (menu.log_systems(others + menu.sets) + menu.fits[:, feature]).argmax()
    members = menu.sets[choice].T
    log_joint = menu.log_systems(members.sum(1)) + menu.fits[choice, np.arange(len(choice))].sum()
    used = members.any(1)
    return Summit(float(log_joint), menu.only(used), members[used], draw)


def tabulate_menu(chain: Chain, sorts: np.ndarray, call: KeyedCalls, fine: bool = False) -> Menu:
    target, places = chain.target, range(len(sorts))
    sets = [chosen for n in range(MOST_SHARED + 1) for chosen in itertools.combinations(places, n)]
    n_slots = min(chain.slots.categories, -(-(int(sorts.max(initial=0)) + 1) // 8) * 8)
    many = int(np.clip(1.5e6 // target.ones.size, 32, 1024))
    fits, priors = [], []
    for chosen in sets:
        rows = np.zeros((MOST_SHARED, sorts.shape[1]), np.int32)
        rows[: len(chosen)] = sorts[list(chosen)]
        # In one system the gates are the cells, and one particle is exact.
        n = 1 if len(chosen) < 2 else many if fine else many // 16
        fit, prior, offset = call(_score_set, target, rows, len(chosen), n_slots=n_slots, n=n)
        fits.append(fit)
        priors += [float(prior)] * (len(chosen) == 1)
    chosen_by = np.array([np.isin(places, chosen) for chosen in sets])
    return Menu(sorts, np.array(priors), chosen_by, np.array(fits), float(offset))


def _score_set(
    key: Array, target: SharingTarget, sorts: Array, count: Array, n_slots: int, n: int
) -> tuple[Array, Array, Array]:
    """Each feature's fit to the first `count` sorts, the first one's prior, and the offset."""
    fits = estimate_fits(key, target, sorts, jnp.arange(MOST_SHARED) < count, n_slots, n)
    prior = target.categories.log_prob(group_sizes(sorts[0], n_slots)) + jnp.log(target.alpha)
    return jnp.where(count > 0, fits, target.unshared_fits()), prior, -target.expected_systems


def _best_sorts(target: SharingTarget, state: SharingState) -> SharingState:
    def improve(_: int, state: SharingState) -> SharingState:
        key = jax.random.key(0)
        new, info = on_gates(lambda *where: scan_objects(best_category, key, *where), target, state)
        short = jnp.logical_or(info.out_of_categories, info.out_of_systems)
        return select(short, state, new)

    return lax.fori_loop(0, _PASSES, improve, state).canonical()

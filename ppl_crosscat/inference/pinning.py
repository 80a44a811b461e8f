"""One chain's estimate of the evidence, by pinning the posterior down to a known set.

Let A be the solutions that have exactly the sorts of one good solution, each with its own
anchor feature. Then p(table) = p(table, A) / P(A | table). The numerator only sums over where
the features go. The denominator is tiny, so it is taken as a product over nested sets: keep
the draws that satisfy a few more of A's conditions, note their share, move them about with
those conditions pinned, and repeat. This is multilevel splitting, whose bias falls with
the number of draws. The likelihood is never tempered, so it meets no phase transition.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp

from ppl_crosscat.arrays import look_up, matches, pick
from ppl_crosscat.inference.chain import Chain, chain_key
from ppl_crosscat.inference.climb import climb
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.library import Labels
from ppl_crosscat.inference.moves.features import gibbs_choice, scan_features
from ppl_crosscat.inference.moves.objects import scan_objects
from ppl_crosscat.inference.state import State, in_slots
from ppl_crosscat.inference.target import Target

PARTICLES = 250
_SWEEPS = 3  # for each particle at each level
_SURVIVING = 0.35
_CANDIDATES = 20
_IMPUTATIONS = 4000
_PILOT = 100


class Pins(NamedTuple):
    """The conditions in force. Rows are the reference's systems, padded to the slots."""

    anchors: Labels  # (systems, features): the feature that marks each system
    objects: Labels  # (systems, objects): those that keep their categories in that system
    confined: Labels  # (features,): those that stay within the marked systems


class Pinning:
    """A reference solution from a chain's draws, and the order in which it is pinned."""

    def __init__(self, chain: Chain, draws: Draws) -> None:
        self.chain, self.calls = chain, 0
        self.rng = np.random.default_rng([int(chain.seed), chain.number, 1])
        spread = np.linspace(0, len(draws.log_joint) - 1, _CANDIDATES).astype(int)
        summits = {
            end.categories.tobytes(): end for end in (climb(chain, draws[i]) for i in spread)
        }
        self.reference = max(summits.values(), key=lambda end: self._mass(end)[0])
        # Taken afresh, since the largest of several noisy values is biased.
        self.log_mass, self.anchors = self._mass(self.reference)
        # The order comes from a separate run, so that it cannot favour the draws it is used on.
        pilot = chain.detour(self.reference, _PILOT).draws[0]
        self.order = self._surest_first(pilot)

    def log_probability(self, draws: Draws, max_sweeps: int) -> float:
        """The log of an estimate of P(A | table); NaN if the sweeps run out first."""
        total, pinned, end = 0.0, 0, self.chain.sweeps + max_sweeps
        while self.chain.sweeps <= end:
            depth = self._depth(draws)
            # Pin down to the first condition that few enough of the draws reach.
            level = int(np.sort(depth)[::-1][int(_SURVIVING * len(depth))]) + 1
            pinned = min(max(level, pinned + 1), len(self.order))
            alive = np.flatnonzero(depth >= pinned)
            if not len(alive):
                return -np.inf
            total += np.log(len(alive) / len(depth))
            if pinned == len(self.order):
                return total
            picks = (np.arange(PARTICLES) + self.rng.random()) * len(alive) / PARTICLES
            draws = self._move(draws[alive[picks.astype(int)]], pinned)
        return np.nan

    def _mass(self, solution: Draws) -> tuple[float, np.ndarray]:
        state = in_slots(solution.systems, solution.categories, self.chain.slots)
        log_mass, anchors = self.chain.call(_pinned_mass, *self._stream(), self._target, state)
        return float(log_mass), np.asarray(anchors)[: int(solution.n_systems)]

    @property
    def _target(self) -> Target:
        return self.chain.target._replace(library=None)

    def _stream(self) -> tuple[np.uint32, int, int]:
        self.calls += 1
        return self.chain.seed, self.chain.number, self.calls

    # Conditions are numbered: the anchors, each system's objects, then the confined features.

    def _surest_first(self, pilot: Draws) -> np.ndarray:
        sorts, n_systems = self.reference.categories, len(self.anchors)
        rows = pilot.systems[:, self.anchors]
        found = np.take_along_axis(pilot.categories, rows[..., None], 1)
        agreement = [_agreement(found[:, system], sorts[system]) for system in range(n_systems)]
        inside = (pilot.systems[..., None] == rows[:, None]).any(-1).mean(0)
        rest = np.argsort(-np.concatenate([*agreement, inside]), kind="stable")
        return np.concatenate([np.arange(n_systems), n_systems + rest])

    def _depth(self, draws: Draws) -> np.ndarray:
        """How many of the conditions, in order, each draw meets."""
        sorts = self.reference.categories
        n_systems, n_objects = sorts.shape
        rows = draws.systems[:, self.anchors]
        found = np.take_along_axis(draws.categories, rows[..., None], 1)
        rank = np.argsort(self.order)[n_systems : n_systems + sorts.size].reshape(sorts.shape)
        objects = np.empty(found.shape, bool)
        for system, order in enumerate(np.argsort(rank)):
            same = _first_alike(found[:, system, order]) == _first_alike(sorts[None, system, order])
            objects[:, system, order] = same
        distinct = _first_alike(rows) == np.arange(n_systems)
        inside = (draws.systems[..., None] == rows[:, None]).any(-1)
        met = np.hstack([distinct, objects.reshape(-1, n_systems * n_objects), inside])
        return np.logical_and.accumulate(met[:, self.order], axis=1).sum(1)

    def _move(self, draws: Draws, pinned: int) -> Draws:
        chain, stream = self.chain, self._stream()
        n_systems, n_objects = self.reference.categories.shape
        on = np.isin(np.arange(len(self.order)), self.order[:pinned])
        anchored, objects, confined = np.split(on, [n_systems, n_systems * (1 + n_objects)])
        anchors = (self.anchors[:, None] == np.arange(len(confined))) & anchored[:, None]

        def attempt() -> tuple[State, np.ndarray]:
            spare = ((0, chain.slots.systems - n_systems), (0, 0))
            pins = Pins(
                np.pad(anchors, spare), np.pad(objects.reshape(n_systems, -1), spare), confined
            )
            states = in_slots(draws.systems, draws.categories, chain.slots)
            return chain.call(_move_pinned, *stream, self._target, pins, states)

        states = chain.with_room(attempt)
        chain.count(PARTICLES * _SWEEPS)
        labels = np.asarray(states.systems), np.asarray(states.categories)
        return Draws.from_slots(*labels, np.zeros(PARTICLES))


def _first_alike(labels: np.ndarray) -> np.ndarray:
    """For each item of each row, the first item that has its label."""
    first = (labels[..., None] == np.arange(int(labels.max()) + 1)).argmax(1)
    return np.take_along_axis(first, labels, 1)


def _agreement(found: np.ndarray, sort: np.ndarray) -> np.ndarray:
    """How far each object's category in the rows of `found` overlaps its category in `sort`."""
    row = np.arange(len(found))[:, None]
    table = np.zeros((len(found), int(found.max()) + 1, int(sort.max()) + 1))
    np.add.at(table, (row, found, sort), 1)
    both = table[row, found, sort]
    return (both / (table.sum(2)[row, found] + table.sum(1)[row, sort] - both)).mean(0)


def _move_pinned(
    seed: Array, chain: Array, number: Array, target: Target, pins: Pins, states: State
) -> tuple[State, Array]:
    """Gibbs sweeps that leave the posterior, restricted to the pins, invariant."""

    def one_sweep(state: State, key: Array) -> tuple[State, Array]:
        objects_key, features_key = jax.random.split(key)
        # holds[reference system, slot]
        holds = (pins.anchors[..., None] & matches(state.systems, state.slots.systems)).any(1)
        frozen = (holds[..., None] & pins.objects[:, None]).any(0)
        uniforms = jax.random.uniform(objects_key, state.categories.shape)
        state, first = scan_objects(pick, uniforms, target, state, frozen)
        marked = jnp.append(holds.any(0), False)
        allowed = jnp.where(pins.confined[:, None], marked, True)
        at_home = matches(state.systems, len(marked))
        allowed = jnp.where(pins.anchors.any(0)[:, None], at_home, allowed)
        state, second = scan_features(gibbs_choice, features_key, target, state, allowed)
        return state, jnp.array([first[2:], second[2:]]).any(0)

    def particle(start: tuple[Array, State]) -> tuple[State, Array]:
        state, short = lax.scan(one_sweep, start[1], jax.random.split(start[0], _SWEEPS))
        return state.canonical(), short.any(0)

    key = jax.random.fold_in(chain_key(seed, chain, 2), number)
    states, short = lax.map(particle, (jax.random.split(key, len(states.systems)), states))
    return states, short.any(0)


def _pinned_mass(
    seed: Array, chain: Array, number: Array, target: Target, state: State
) -> tuple[Array, Array]:
    """log p(table, A) by sequential imputation of the features, and each system's anchor."""
    used, n_slots = state.system_sizes() > 0, state.slots.systems
    fits = jnp.where(used[:, None], target.system_fits(state), -jnp.inf)
    belonging = jax.nn.log_softmax(fits, axis=0)
    anchors = jnp.where(matches(state.systems, n_slots).T, belonging, -jnp.inf).argmax(1)
    is_anchor = (matches(anchors, fits.shape[1]) & used[:, None]).any(0)

    def seat(carry: tuple[Array, Array], feature: Array) -> tuple[tuple[Array, Array], None]:
        sizes, log_weights = carry
        options = look_up(target.systems.log_join, sizes) + fits[:, feature]
        uniforms = jax.random.uniform(jax.random.fold_in(key, feature), (_IMPUTATIONS,))
        step = (
            sizes + matches(pick(options, uniforms), n_slots),
            log_weights + logsumexp(options, 1),
        )
        return jax.tree.map(lambda a, b: jnp.where(is_anchor[feature], a, b), carry, step), None

    key = jax.random.fold_in(chain_key(seed, chain, 2), number)
    start = (
        jnp.broadcast_to(used.astype(jnp.int32), (_IMPUTATIONS, n_slots)),
        jnp.zeros(_IMPUTATIONS),
    )
    # The surest features go first, so that the doubtful ones see nearly final sizes.
    (_, log_weights), _ = lax.scan(seat, start, jnp.argsort(-belonging.max(0)))
    own = fits[jnp.arange(n_slots), anchors] + target.sort_priors(state)
    fixed = jnp.where(used, own, 0).sum() + look_up(target.systems.log_groups, used.sum())
    return fixed + logsumexp(log_weights) - np.log(_IMPUTATIONS), anchors

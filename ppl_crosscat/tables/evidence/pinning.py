"""Pinning where each feature is in one system."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.arrays import matches, pick_weighted
from ppl_crosscat.loops import get
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.climb import climb
from ppl_crosscat.tables.collapsed.moves.features import Options, gibbs_choice, scan_features
from ppl_crosscat.tables.collapsed.moves.objects import scan_objects
from ppl_crosscat.tables.collapsed.moves.swaps import swap_pairs
from ppl_crosscat.tables.collapsed.moves.system_values import metropolis_system_values
from ppl_crosscat.tables.evidence.pinned_mass import annealed_masses, fixed_mass
from ppl_crosscat.tables.evidence.splitting import PARTICLES, Pins, Splitting, mean_and_error
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.moves import Move, MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_CANDIDATES = 20  # times a particle's sweeps, as both grow with the number of modes
_IMPUTATIONS, _ROUGH = 4000, 100  # for the reference, and for choosing it
_MASS_ERROR = 0.1  # for one chain, at which annealing stops
_SETTLING = 6  # rounds of sweeps, for values that start alike and take small steps
_ANNEALINGS = 3  # each three times as slow as the last


def gibbs_within(pins: Pins) -> tuple[Move, ...]:
    def holds(state: State) -> Array:
        """(reference systems, slots)."""
        return matches(jnp.where(pins.anchors, state.systems, -1).max(1), state.slots.systems)

    def objects(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
        frozen = (holds(state)[..., None] & pins.objects[:, None]).any(0)
        if target.log_factor is not None:
            key, swap_key = jax.random.split(key)
            state, _ = swap_pairs(swap_key, target, state, frozen)
        return scan_objects(pick_weighted, key, target, state, frozen)

    def features(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
        marked, anchors = holds(state).any(0), pins.anchors.any(0)

        def choose(options: Options, uniforms: Array) -> Array:
            free, confined = ~get(anchors, options.feature), get(pins.confined, options.feature)
            return gibbs_choice(options.among(free & (marked | ~confined)), uniforms)

        return scan_features(choose, key, target, state)

    return objects, features, metropolis_system_values


class Pinning(Splitting):
    """The reference is the heaviest of the modes above a chain's draws."""

    pinned_moves = staticmethod(gibbs_within)

    def __init__(self, chain: Chain, draws: Draws, sweeps: int) -> None:
        super().__init__(chain, sweeps)
        spread = np.linspace(0, len(draws.log_joint) - 1, _CANDIDATES * sweeps).astype(int)
        ends = (climb(chain, draws[i]) for i in spread)
        modes = {end.categories.tobytes(): end for end in ends}
        self.reference = reference = max(
            modes.values(), key=lambda end: self._mass(chain, end, _ROUGH)[0]
        )
        # Taken afresh, since the largest of several noisy values is biased.
        log_mass, anchors, held = self._mass(chain, reference, _IMPUTATIONS)
        self.log_mass, self.mass_error = float(log_mass), 0.0
        self.sorts, self.anchors = reference.categories, anchors[: len(reference.categories)]
        self.held = held & (reference.systems == np.arange(len(self.sorts))[:, None])
        self.put_surest_first(chain, reference)
        if chain.model.has_values:
            self.log_mass, self.mass_error = self._anneal(chain, draws.free)

    def anchored(self, draws: Draws) -> np.ndarray:
        return np.ones(1, bool)

    def inside(self, draws: Draws, rows: np.ndarray) -> np.ndarray:
        at_home = draws.systems == rows[:, self.reference.systems]
        return np.where(
            self.held.any(0), at_home, (draws.systems[..., None] == rows[:, None]).any(-1)
        )

    def _mass(self, chain: Chain, solution: Draws, n: int) -> list[np.ndarray]:
        target, state = chain.target, chain.positions(solution).state
        log_mass, anchors, held = map(np.asarray, chain.with_key(fixed_mass, target, state, n=n))
        return [log_mass, anchors, held[: len(solution.systems)]]

    def _anneal(self, chain: Chain, free: np.ndarray) -> tuple[float, float]:
        copies = self.reference[None][np.zeros(PARTICLES, int)]
        particles = replace(copies, free=free[self.rng.integers(len(free), size=PARTICLES)])
        for _ in range(2 if particles.system_values is None else _SETTLING):
            particles = self.move(chain, particles, len(self.order), rate=1)
        free = particles.free
        if particles.system_values is not None:
            free = np.hstack(
                [free, particles.system_values[:, self.anchors].reshape(PARTICLES, -1)]
            )
        guess = Logistic.like(free)
        state = chain.positions(self.reference).state
        where = (
            chain.learning,
            state,
            self._groups(chain.state.slots.systems),
            self.held.any(0),
            guess,
        )
        for attempt in range(_ANNEALINGS):
            n_steps = (6 + free.shape[1] // 3) * 3**attempt
            log_mass, error = mean_and_error(
                np.asarray(chain.with_key(annealed_masses, *where, n_steps))
            )
            chain.count(0)
            if error <= _MASS_ERROR:
                break
        return log_mass, error

    def _groups(self, n_slots: int) -> tuple[np.ndarray, np.ndarray]:
        """The reference's categories in one list, padded so that few shapes are compiled."""
        system, label = np.nonzero(np.arange(self.sorts.max() + 1) <= self.sorts.max(1)[:, None])
        spare = -len(system) % 16
        members = np.pad(self.sorts[system] == label[:, None], ((0, spare), (0, 0)))
        owner = np.pad(system == np.arange(n_slots)[:, None], ((0, 0), (0, spare)))
        return members, owner.astype(float)

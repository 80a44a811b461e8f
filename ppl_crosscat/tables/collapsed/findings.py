"""What one chain's scouts have found, and the library that is made of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import Pool, Sets, collect_pool, collect_sets

_OPTIMUM_VISITS = 10  # the weight of an optimum, beside a draw's 1
_SAME_MODE = 1.0  # nats


class Optimum(NamedTuple):
    score: float
    solution: Draws


@dataclass
class Findings:
    rng: np.random.Generator
    seen: list[Draws] = field(default_factory=list)
    optima: dict[bytes, Optimum] = field(default_factory=dict)  # best first
    scouted: set[bytes] = field(default_factory=set)
    expeditions: int = 0


def shared_library(chains: Sequence[Findings], capacity: int) -> tuple[Pool, Sets] | None:
    """What all the chains have found, if each search reached the same best mode on its own.

    The searches then differ in minor modes, which would trap a chain that did not know them.
    """
    if len(chains) < 2 or not all(found.optima for found in chains):
        return None
    modes = [next(iter(found.optima.values())).score for found in chains]
    if np.ptp(modes) > _SAME_MODE:
        return None
    return collect_library(chains, capacity)


def collect_library(chains: Sequence[Findings], capacity: int) -> tuple[Pool, Sets]:
    """Optima stand for the modes that no scout had time to visit."""
    seen = [draws for found in chains for draws in found.seen]
    optima = [o.solution[None] for found in chains for o in found.optima.values()]
    draws = Draws.concatenate([*seen, *optima], axis=0)
    visits = np.ones(len(draws.log_joint), int)
    visits[len(visits) - len(optima) :] = _OPTIMUM_VISITS
    pool = collect_pool(draws, visits, capacity)
    return pool, collect_sets(draws, visits, pool)

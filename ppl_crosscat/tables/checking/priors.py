"""Do a partition prior's seating weights describe the same distribution as its sticks?"""

import numpy as np
from jax import Array

from ppl_crosscat.arrays import group_sizes
from ppl_crosscat.finding import LIMIT, Finding
from ppl_crosscat.language.priors import MAX_STICKS, PartitionPrior
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.seating import tabulate_prior
from ppl_crosscat.tables.posterior.set_partitions import all_partitions

_ITEMS, _DRAWS = 4, 100_000


def check_prior(site: str, versions: list[PartitionPrior], seed: int) -> Finding:
    """`versions` is the prior at several values of whatever it learns."""
    subject, rng = f"{type(versions[0]).__name__} at site {site!r}", np.random.default_rng(seed)
    partitions = all_partitions(_ITEMS, _ITEMS)
    for prior in versions:
        stated = np.exp(np.asarray(Compiler()(_log_probabilities, prior, partitions)))
        drawn = _pairs(_break_sticks(prior, rng))
        found = (drawn[:, None] == _pairs(partitions)).mean(0)
        z = np.abs(found - stated) / np.sqrt((np.maximum(stated, found) + 2 / _DRAWS) / _DRAWS)
        worst = int(np.nan_to_num(z, nan=np.inf).argmax())
        if not z[worst] < LIMIT:
            return Finding(
                subject,
                False,
                f"its seating weights disagree with its sticks. join and open give the partition "
                f"{partitions[worst].tolist()} probability {stated[worst]:.4f}, and the sticks "
                f"give it {found[worst]:.4f}.",
            )
    return Finding(subject, True, "its seating weights agree with its sticks.")


def _log_probabilities(prior: PartitionPrior, partitions: Array) -> Array:
    return tabulate_prior(prior, _ITEMS)[0].log_prob(group_sizes(partitions, _ITEMS))


def _break_sticks(prior: PartitionPrior, rng: np.random.Generator) -> np.ndarray:
    """Items beyond the last stick of an endless prior almost never meet, so each sits alone."""
    n_sticks, waiting = prior.max_groups or MAX_STICKS, np.arange(_DRAWS)
    labels = np.tile(-1 - np.arange(_ITEMS), (_DRAWS, 1))
    shapes = [np.broadcast_to(side, n_sticks) for side in prior.sticks(np.arange(n_sticks))]
    for stick, (taken, left) in enumerate(zip(*shapes, strict=True)):
        last = stick + 1 == prior.max_groups or left == 0
        share = 1 if last else rng.beta(taken, left, (len(waiting), 1))
        here = (labels[waiting] < 0) & (rng.random((len(waiting), _ITEMS)) < share)
        labels[waiting] = np.where(here, stick, labels[waiting])
        waiting = waiting[(labels[waiting] < 0).sum(1) > 1]
    return labels


def _pairs(labels: np.ndarray) -> np.ndarray:
    """A number for each partition, whatever its labels."""
    first, second = np.triu_indices(_ITEMS, 1)
    return (labels[:, first] == labels[:, second]) @ (1 << np.arange(len(first)))

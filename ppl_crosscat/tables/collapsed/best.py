"""The best solution that a fit's chains lead to."""

import numpy as np

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.tables.blocked.chain import BlockedChain
from ppl_crosscat.tables.collapsed.chain import Chain, KeyedCalls
from ppl_crosscat.tables.collapsed.climb import climb
from ppl_crosscat.tables.overlap.modes import best_mode
from ppl_crosscat.tables.posterior.draws import Draws

_STARTS_PER_CHAIN = 10


def best_solution(chains: Chains, draws: Draws) -> Draws:
    """Climb from the best draw in each part of each chain, and return the highest end."""

    def ends(chain: Chain | BlockedChain) -> list[Draws]:
        own = draws[chain.number]
        if isinstance(chain, BlockedChain):
            return [chain.climb(own[own.log_joint.argmax()])]
        if chain.model.overlaps:
            return [best_mode(chain, own, KeyedCalls(chain)).solution()]
        steps = np.arange(len(own.log_joint))
        parts = np.array_split(steps, min(_STARTS_PER_CHAIN, len(steps)))
        return [climb(chain, own[part[own.log_joint[part].argmax()]]) for part in parts]

    found = [end for some in chains.each_here(ends) for end in some]
    return max(found, key=lambda end: float(end.log_joint))

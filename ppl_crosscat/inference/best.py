"""The best solution that a fit's chains lead to."""

import numpy as np

from ppl_crosscat.inference.blocked.chain import BlockedChain
from ppl_crosscat.inference.chain import Chain, KeyedCalls
from ppl_crosscat.inference.chains import Chains
from ppl_crosscat.inference.climb import climb
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.sharing.summits import summit

_STARTS_PER_CHAIN = 10


def best_solution(chains: Chains, draws: Draws) -> Draws:
    """Climb from the best draw in each part of each chain, and return the highest end."""

    def ends(chain: Chain | BlockedChain) -> list[Draws]:
        own = draws[chain.number]
        if isinstance(chain, BlockedChain):
            return [chain.summit(own[own.log_joint.argmax()])]
        if chain.model.overlaps:
            return [summit(chain, own, KeyedCalls(chain)).solution()]
        steps = np.arange(len(own.log_joint))
        parts = np.array_split(steps, min(_STARTS_PER_CHAIN, len(steps)))
        return [climb(chain, own[part[own.log_joint[part].argmax()]]) for part in parts]

    found = [end for some in chains.each_here(ends) for end in some]
    return max(found, key=lambda end: float(end.log_joint))

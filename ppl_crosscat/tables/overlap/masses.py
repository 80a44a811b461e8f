"""The posterior mass around a mode with shared features, and starting a chain by it."""

import numpy as np
from scipy.special import betaln, logsumexp, softmax

from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.evidence.splitting import mean_and_error
from ppl_crosscat.tables.overlap.modes import Mode, SortFits, climb_from

_IMPUTATIONS = 2000
_STARTS = 8
_FLATTENING = 2.0


def try_starts(chain: Chain, sweeps: int) -> None:
    """Go on from one of several short runs, this chain's own among them.

    It is drawn by the square root of its mode's mass. Modes that compete then get different
    chains, and the diagnostics see whether the moves cross between them.
    """
    if (length := sweeps // _STARTS) < 2:
        return
    rng = np.random.default_rng([int(chain.state.seed), chain.state.number, 3])
    runs = [chain.run(length), *(chain.detour(None, length) for _ in range(_STARTS - 1))]
    ends = [run[-1] for run in runs]
    masses = np.array([log_mass(*anchored_fits(climb_from(chain, end)), rng) for end in ends])
    chain.place(ends[rng.choice(len(ends), p=softmax(masses / _FLATTENING))])


def anchored_fits(mode: Mode) -> tuple[SortFits, np.ndarray]:
    """The systems that have features of their own, and the surest such feature of each."""
    exclusive = mode.members & (mode.members.sum(0) == 1)
    kept = exclusive.any(1)
    scored = mode.scored.only(kept)
    alone = softmax(scored.fits, axis=0)[scored.sets.sum(1) == 1]
    return scored, np.where(exclusive[kept], alone, -1).argmax(1)


def log_mass(scored: SortFits, anchors: np.ndarray, rng: np.random.Generator) -> float:
    """Sum over the other features' systems, by sequential importance sampling."""
    n_systems, sets = len(anchors), scored.sets.astype(float)
    own = scored.fits[scored.sets.sum(1) == 1][np.arange(n_systems), anchors]
    fixed = scored.offset + (scored.log_priors + own + betaln(1, max(n_systems, 1))).sum()
    sizes, log_weights = np.ones((_IMPUTATIONS, n_systems)), np.zeros(_IMPUTATIONS)
    surest = np.argsort(-softmax(scored.fits, axis=0).max(0), kind="stable")
    for seated, feature in enumerate(surest[~np.isin(surest, anchors)], n_systems):
        chance = sizes / (seated + 1)
        options = (
            np.log(chance) @ sets.T + np.log1p(-chance) @ (1 - sets.T) + scored.fits[:, feature]
        )
        log_weights += logsumexp(options, axis=1)
        sizes += sets[(options + rng.gumbel(size=options.shape)).argmax(1)]
    return fixed + mean_and_error(log_weights)[0]

"""Do the chains reach the probabilities that enumeration gives?"""

import numpy as np

from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.finding import LIMIT, Finding
from ppl_crosscat.tables.attention.enumeration import enumeration_of
from ppl_crosscat.tables.collapsed.sampler import warm_up
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.posterior.summaries import (
    same_category_traces,
    same_system_traces,
    together,
)

_CHAINS, _WARMUP, _DRAWS, _THIN = 4, 2500, 3000, 3
_BATCHES = 30  # in each chain
_MAX_FEATURES = 14


def check_against_enumeration(model: Model, moves: tuple[Move, ...], seed: int) -> Finding:
    exact, table = enumeration_of(model).posterior(), model.table
    chains = Chains(model, moves, seed, _CHAINS)
    warm_up(chains, _WARMUP)
    draws = chains.run(_DRAWS, _THIN).draws
    features = np.column_stack(np.triu_indices(min(len(table.features), _MAX_FEATURES), 1))
    objects = np.column_stack(np.triu_indices(min(len(table.objects), _MAX_FEATURES), 1))
    counts = np.arange(len(exact.n_systems)) + 1
    names = [
        *(f"{table.features[a]!r} and {table.features[b]!r} share a system" for a, b in features),
        *(f"{table.objects[a]!r} and {table.objects[b]!r} share a category" for a, b in objects),
        *(f"the systems number {count}" for count in counts),
    ]
    same_category = together(exact.sorts[:, :_MAX_FEATURES], exact.sort_probability)
    expected = np.hstack(
        [exact.same_system[*features.T], same_category[*objects.T], exact.n_systems]
    )
    traces = same_system_traces(draws, features), same_category_traces(draws, objects)
    found = np.concatenate([*traces, draws.n_systems[..., None] == counts], axis=-1)
    means = found.reshape(_CHAINS * _BATCHES, -1, len(names)).mean(1)
    # A rare event's batches may all be 0, which is not a sign of precision.
    error = np.hypot(means.std(0, ddof=1) / np.sqrt(len(means)), 1e-3)
    gaps = np.abs(means.mean(0) - expected)
    worst = int((gaps / error).argmax())
    if gaps[worst] < LIMIT * error[worst] and gaps.max() < 0.1:
        detail = (
            f"matches enumeration on {len(names)} probabilities (largest gap {gaps.max():.3f})."
        )
        return Finding("The sampler", True, detail)
    worst = worst if gaps[worst] >= LIMIT * error[worst] else int(gaps.argmax())
    return Finding(
        "The sampler",
        False,
        f"the probability that {names[worst]} is {expected[worst]:.3f} by enumeration, but "
        f"{means.mean(0)[worst]:.3f} ± {error[worst]:.3f} in the chains.",
    )

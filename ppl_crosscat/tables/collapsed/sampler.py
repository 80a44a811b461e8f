"""Warm-up as a list of short steps, between which a run can be saved."""

from collections.abc import Callable
from functools import partial

from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.tables.blocked.chain import FIRST_SYSTEMS, BlockedChain
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.scouting import Scouting, expeditions, shared_library
from ppl_crosscat.tables.overlap.masses import try_starts
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.posterior.work import draws_at_once
from ppl_crosscat.tables.sampler import Run, Walker
from ppl_crosscat.tables.tuning import TUNING_SWEEPS, tune, tuning_sweeps

Step = Callable[[], object]

_SEARCHES = 3  # on a large table, once the chains have disagreed
_QUICK_TO_SEARCH = 5000  # objects; up to here, every chain tries every kind of start


def warm_up(chains: Chains, sweeps: int) -> None:
    for step in warm_up_steps(chains, 0, sweeps):
        step()


def warm_up_steps(chains: Chains, start: int, end: int, discarded: Run | None = None) -> list[Step]:
    """Tune and look for modes between two counts of sweeps. Discarded draws are learned from."""
    model, steps, sweeps = chains.model, list[Step](), end - start

    def each(work: Callable, **arguments: object) -> None:
        steps.append(partial(chains.each, partial(work, **arguments)))

    if chains.blocked:
        first = len(FIRST_SYSTEMS) if len(model.table.objects) <= _QUICK_TO_SEARCH else 1
        for _ in range(first if discarded is None else _SEARCHES):
            each(BlockedChain.search)
    if model.learns and discarded is None:
        steps.append(partial(_tune, chains, min(sweeps // 2, TUNING_SWEEPS)))
        start += tuning_sweeps(min(sweeps // 2, TUNING_SWEEPS))
    if model.overlaps:
        each(try_starts, sweeps=(end - start) * 3 // 4)
    elif chains.members[0].jumps:
        if discarded is not None:
            each(_remember, draws=discarded.draws)
        # Learned values wait while the scouts are out, and then catch up with their solution.
        for length in expeditions(end - start - model.learns * (sweeps // 10)):
            each(_scout, sweeps=length)
            start += length
    size = draws_at_once(model, chains.blocked, 1)
    for stop in (*range(start + size, end, size), end):
        each(_skip_to, end=stop)
    # The first round always runs on each chain's own findings.
    if discarded is not None and chains.members[0].jumps:
        steps.append(partial(_share, chains))
    return steps


def _tune(chains: Chains, sweeps: int) -> None:
    def trial(tuning: Tuning, draws: int) -> Draws:
        chains.retune(tuning)
        return chains.run(draws).draws

    assert chains.tuning is not None
    chains.retune(tune(chains.tuning, trial, sweeps))


def _scouting(chain: Chain) -> Scouting:
    return chain.aides.setdefault("scouting", Scouting(chain))


def _remember(chain: Chain, draws: Draws) -> None:
    _scouting(chain).remember(draws[chain.number])


def _scout(chain: Chain, sweeps: int) -> None:
    with chain.values_held():
        _scouting(chain).expedition(sweeps)


def _skip_to(chain: Walker, end: int) -> None:
    chain.skip(end - chain.sweeps)


def _share(chains: Chains) -> None:
    if library := shared_library(list(map(_scouting, chains.members))):
        for chain in chains.members:
            chain.stock(*library)

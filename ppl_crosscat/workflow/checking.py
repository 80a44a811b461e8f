"""The entry point: test the engine on one program."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, NeedsGeneralSampler, checked_seed
from ppl_crosscat.finding import Finding
from ppl_crosscat.general.checking import check_general
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.sampling.moves import general_moves
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.generalization.learners.learner import is_learner
from ppl_crosscat.generalization.learners.reading import read_learner
from ppl_crosscat.generalization.setup import Setup
from ppl_crosscat.language.arguments import bind_arguments
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.language.execution import Program, program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import ModelLike, find_program, model_name
from ppl_crosscat.tables.checking.geweke import check_invariance
from ppl_crosscat.tables.checking.parts import check_parts
from ppl_crosscat.tables.checking.samplers import check_against_enumeration, check_blocked
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.sampler import TableSampler
from ppl_crosscat.tables.simulating import draw_from_prior
from ppl_crosscat.workflow.checking_learners import check_gradients, check_sampler, tiny_trials
from ppl_crosscat.workflow.hypotheses import read_any
from ppl_crosscat.workflow.samplers import (
    asks_for_general,
    can_enumerate,
    collapsed_sampler,
    enumeration_of,
    every_sampler,
    posterior_of,
    table_sampler,
)

_SHAPE = 5, 4


@dataclass(frozen=True)
class Check:
    """What `check` found."""

    model: str
    table: Table | Trials
    path: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)


def check(
    model: ModelLike,
    arguments: Mapping[str, Any] | None = None,
    *,
    table: "TableLike | None" = None,
    moves: Sequence[Move | str] | None = None,
    seed: int = 0,
) -> Check:
    """Test whether the engine samples a program correctly.

    Its priors and cell families are tested against their own generative sites. Each sampler that
    it can get is tested against enumeration where that is possible, and otherwise by Geweke's test
    or against a sampler that has passed it.

    Args:
        model, arguments, moves, seed: As in `fit`. Each move of your own is also tested alone.
        table: For a program that needs a table's names or values. By default a tiny one is
            drawn from the program.
    """
    program, arguments = find_program(model), arguments or {}
    seed = checked_seed(seed)
    name = model_name(model)
    if is_learner(program):
        if table is not None or moves is not None:
            raise InputError("A learner is checked on simulated trials, with no table or moves.")
        learner = read_learner(program, arguments)
        setup = Setup.of(tiny_trials(learner, seed), program, arguments)
        return Check(
            name, setup.trials, (), (*check_gradients(learner), check_sampler(setup, seed))
        )
    bind_arguments(program, arguments)
    general = asks_for_general(moves)
    if table is None:
        read = _on_tiny_table(program, arguments, seed, general)
    else:
        read = read_any(program, read_table(table), arguments, general)
    if isinstance(read, GeneralModel):
        sampler = GeneralSampler(read, general_moves(moves))
        return Check(name, read.table, sampler.path, tuple(check_general(sampler, seed)))
    samplers = every_sampler(read) if moves is None else [table_sampler(read, moves)]
    findings = list(check_parts(read, seed))
    # A sampler cannot be judged on scores that are already known to be wrong.
    if all(finding.passed for finding in findings):
        findings += _check_samplers(samplers, seed)
    return Check(name, read.table, samplers[0].path, tuple(findings))


def _check_samplers(samplers: list[TableSampler], seed: int) -> Iterator[Finding]:
    model, posterior = samplers[0].model, samplers[0].posterior
    exact = enumeration_of(model).probabilities() if can_enumerate(model) else None
    for sampler in samplers:
        if not isinstance(sampler, CollapsedSampler):
            yield check_blocked(sampler, collapsed_sampler(model), exact, seed)
            continue
        for move in dict.fromkeys(sampler.moves):
            if not is_built_in(move):
                yield check_invariance(f"The move {program_name(move)}", posterior, (move,), seed)
        if exact is None:
            yield check_invariance("The sampler", posterior, sampler.moves, seed)
        else:
            yield check_against_enumeration(sampler, exact, seed)


def _on_tiny_table(
    program: Program, arguments: Mapping[str, Any], seed: int, general: bool
) -> Model | GeneralModel:
    try:
        if not general:
            with suppress(NeedsGeneralSampler):
                return read_program(program, _tiny_table(program, arguments, seed), arguments)
        # Its checks draw their own cells, so these only have to be ones that it can produce.
        ticks, errors = np.indices(_SHAPE).sum(0) % 2, []
        for cells in (ticks, np.linspace(0.1, 0.9, ticks.size).reshape(_SHAPE)):
            tiny = replace(read_table(cells), name="a tiny table")
            try:
                return read_any(program, tiny, arguments, general)
            except InputError as error:
                errors.append(error)
        raise errors[0]
    except InputError as error:
        raise type(error)(
            f"{error} (This was on a table of {_SHAPE[0]} by {_SHAPE[1]}. If the program "
            "needs a table's names or values, give check that table.)"
        ) from None


def _tiny_table(program: Program, arguments: Mapping[str, Any], seed: int) -> Table:
    blank = read_table(np.zeros(_SHAPE)).blank()
    model = read_program(program, blank, arguments)
    # Or a family that the program keeps for such columns would go untested.
    if kinds := [kind for kind in model.given_types if kind != "binary"]:
        typed = (Column.of(kind, np.arange(3.0)) for kind in kinds)
        blank = replace(blank, columns=dict(zip(blank.features[1:], typed, strict=False)))
        model = read_program(program, blank, arguments)
    values = draw_from_prior(posterior_of(model), 1, seed)[1][0].copy()
    values[-1, -1] = np.nan
    return replace(blank, values=values, name="a tiny table", note="simulated from the program")

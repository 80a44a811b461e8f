"""The commands that compare models."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_crosscat.cli.options import (
    AsJson,
    Assignments,
    Chains,
    ExamplesFile,
    MaxSweeps,
    Models,
    Plot,
    Reading,
    Scheduler,
    Seed,
    StimulusRange,
    TableArgument,
    Types,
)
from ppl_crosscat.cli.people import read_with_people, with_saved_fits
from ppl_crosscat.cli.support import (
    check_plot,
    cluster,
    parse_assignments,
    read_data,
    running_models,
    save_plot,
    user_errors,
)
from ppl_crosscat.errors import InputError


class Method(StrEnum):
    auto = "auto"
    exact = "exact"
    estimate = "estimate"
    pinning = "pinning"
    annealing = "annealing"


MethodOption = Annotated[
    Method, typer.Option(help="auto is exact where the table is small enough.")
]
Given = Annotated[
    list[str] | None,
    typer.Option(metavar="SITE", help="Condition on this observed site, or on cells; repeatable."),
]
TargetError = Annotated[float, typer.Option(help="The standard error at which an estimate stops.")]


def compare(
    table: TableArgument,
    models: Models,
    assignments: Assignments = None,
    examples: ExamplesFile = None,
    stimulus_range: StimulusRange = None,
    reading: Reading = None,
    types: Types = None,
    given: Given = None,
    method: MethodOption = Method.auto,
    target_error: TargetError = 0.1,
    sorts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rank by the evidence of these sorts, given the table."),
    ] = None,
    folds: Annotated[
        int | None, typer.Option(help="Also cross-validate, in this many folds.")
    ] = None,
    chains: Chains = 4,
    max_sweeps: MaxSweeps = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Rank models by marginal likelihood."""
    with user_errors():
        import ppl_crosscat as cc

        arguments, people = parse_assignments(assignments or []), None
        if sorts is None:
            cells = read_data(table, reading, types, examples, stimulus_range)
        elif folds is not None or examples is not None:
            raise InputError("--sorts cannot be combined with --folds or --examples.")
        else:
            cells, people = read_with_people(table, sorts, reading, types)
        check_plot(plot)
        with _sampling(method, seed, chains, max_sweeps, scheduler) as options:
            from ppl_crosscat.report.as_json import comparison_json
            from ppl_crosscat.workflow.cross_validation import check_folds, refuse_trials

            if folds is not None:
                refuse_trials(cells)
                folds = check_folds(folds, cells)
            result = cc.compare(
                cells,
                models if people is None else with_saved_fits(models),
                arguments,
                given=given or (),
                sorts=people,
                target_error=target_error,
                **options,
            )
            held_out = None
            if folds is not None:
                held_out = cc.cross_validate(cells, models, arguments, folds=folds, **options)
        print(comparison_json(result, held_out) if as_json else cc.describe_comparison(result))
        if held_out is not None and not as_json:
            print(f"\n{cc.describe_cross_validation(held_out)}")
        save_plot(plot, lambda: cc.plot_comparison(result))


def sweep(
    table: TableArgument,
    models: Models,
    over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=V1,V2,...",
            help="An argument and its values; at most twice. [default: alpha and delta]",
        ),
    ] = None,
    assignments: Assignments = None,
    examples: ExamplesFile = None,
    stimulus_range: StimulusRange = None,
    reading: Reading = None,
    types: Types = None,
    given: Given = None,
    method: MethodOption = Method.auto,
    target_error: TargetError = 0.1,
    chains: Chains = 4,
    max_sweeps: MaxSweeps = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Show how Bayes factors against the last model depend on the models' arguments."""
    with user_errors():
        import ppl_crosscat as cc

        grid, arguments = (
            parse_assignments(over or [], "--over"),
            parse_assignments(assignments or []),
        )
        cells = read_data(table, reading, types, examples, stimulus_range)
        check_plot(plot)
        with _sampling(method, seed, chains, max_sweeps, scheduler) as options:
            from ppl_crosscat.report.as_json import sweep_json

            result = cc.sweep(
                cells,
                models,
                grid,
                arguments,
                given=given or (),
                target_error=target_error,
                **options,
            )
        print(sweep_json(result) if as_json else cc.describe_sweep(result))
        save_plot(plot, lambda: cc.plot_sweep(result))


@contextmanager
def _sampling(
    method: Method, seed: int, chains: int, max_sweeps: int | None, scheduler: str | None
) -> Iterator[dict[str, Any]]:
    options = {"method": method.value, "seed": seed, "chains": chains, "max_sweeps": max_sweeps}
    with running_models(), cluster(scheduler) as executor:
        yield {**options, "executor": executor}

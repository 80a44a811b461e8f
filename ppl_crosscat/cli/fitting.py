"""The commands that make and judge one fit."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ppl_crosscat.cli.options import (
    MODEL_HELP,
    AsJson,
    Assignments,
    Chains,
    ExamplesFile,
    MaxSweeps,
    Reading,
    Scheduler,
    Seed,
    StimulusRange,
    TableArgument,
)
from ppl_crosscat.cli.support import (
    cluster,
    parse_assignments,
    read_data,
    running_models,
    user_errors,
)


class Method(StrEnum):
    mcmc = "mcmc"
    exact = "exact"
    map = "map"


def fit(
    table: TableArgument,
    model: Annotated[
        str | None, typer.Option(help=f"{MODEL_HELP} [default: crosscat, or mixed_sampling]")
    ] = None,
    assignments: Assignments = None,
    examples: ExamplesFile = None,
    stimulus_range: StimulusRange = None,
    reading: Reading = None,
    method: Annotated[
        Method, typer.Option(help="exact enumerates a small table; map is for trials.")
    ] = Method.mcmc,
    chains: Chains = 4,
    warmup: Annotated[
        int | None, typer.Option(help="Sweeps of scouting first. [default: by the table's size]")
    ] = None,
    draws: Annotated[
        int | None, typer.Option(help="Draws a chain. [default: run until converged]")
    ] = None,
    thin: Annotated[
        int | None, typer.Option(help="Sweeps between draws. [default: 2; 1 on large tables]")
    ] = None,
    max_sweeps: MaxSweeps = None,
    max_systems: Annotated[
        int | None, typer.Option(help="With --method exact, the most systems allowed.")
    ] = None,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(metavar="FIT.nc", help="Save the fit here.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the run here, and go on from here.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Find a table's systems of categories or people's traits, with a verdict on convergence."""
    with user_errors():
        import ppl_crosscat as cc
        from ppl_crosscat.data.storage import check_writable

        arguments, cells = (
            parse_assignments(assignments or []),
            read_data(table, examples, stimulus_range, reading),
        )
        if out is not None:
            check_writable(out)
            if checkpoint is not None and checkpoint.resolve() == out.resolve():
                raise cc.InputError("--out and --checkpoint must be different files.")
        with running_models(), cluster(scheduler) as executor:
            from ppl_crosscat.report.as_json import fit_json

            try:
                result = cc.fit(
                    cells,
                    model,
                    arguments,
                    method=method.value,
                    seed=seed,
                    chains=chains,
                    warmup=warmup,
                    draws=draws,
                    thin=thin,
                    max_sweeps=max_sweeps,
                    max_systems=max_systems,
                    checkpoint=checkpoint,
                    executor=executor,
                )
            except cc.Interrupted as interruption:
                result = interruption.fit
        # Neither a failed save nor a closed pipe may cost the user the other.
        try:
            if out is not None:
                result.save(out)
        finally:
            print(fit_json(result) if as_json else cc.describe(result))
    if result.settings.stopped == "interrupted":
        raise typer.Exit(130)


def diagnose(
    saved: Annotated[Path, typer.Argument(metavar="FIT.nc", help="A file from `fit --out`.")],
    as_json: AsJson = False,
) -> None:
    """Judge a saved fit. Exits 0 if it converged, and 1 if not."""
    with user_errors():
        import ppl_crosscat as cc
        from ppl_crosscat.report.as_json import diagnostics_json

        result = cc.load(saved)
        print(diagnostics_json(result) if as_json else cc.describe_diagnostics(result))
    raise typer.Exit(0 if result.diagnostics.converged else 1)

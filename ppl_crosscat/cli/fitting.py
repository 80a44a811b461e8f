"""The commands that make, judge and present one fit."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_crosscat.cli.options import (
    MODEL_HELP,
    AsJson,
    Assignments,
    Chains,
    ExamplesFile,
    MaxSweeps,
    OwnModel,
    Plot,
    Reading,
    Saved,
    Scheduler,
    Seed,
    StimulusRange,
    TableArgument,
    Types,
)
from ppl_crosscat.cli.support import (
    check_plot,
    cluster,
    load_fit,
    parse_assignments,
    read_data,
    running_models,
    save_plot,
    user_errors,
)


class Method(StrEnum):
    mcmc = "mcmc"
    exact = "exact"
    map = "map"


def inspect(
    table: TableArgument, reading: Reading = None, types: Types = None, as_json: AsJson = False
) -> None:
    """Show how a table is read: each column's type, or why it is left out."""
    with user_errors():
        import ppl_crosscat as cc

        cells = read_data(table, reading, types)
        if as_json:
            from ppl_crosscat.report.as_json import table_json

            return print(table_json(cells))
        print(cc.describe_types(cells))


def fit(
    table: TableArgument,
    model: Annotated[
        str | None, typer.Option(help=f"{MODEL_HELP} [default: crosscat, or mixed_sampling]")
    ] = None,
    assignments: Assignments = None,
    examples: ExamplesFile = None,
    stimulus_range: StimulusRange = None,
    reading: Reading = None,
    types: Types = None,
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
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Find a table's systems of categories or people's traits, with a verdict on convergence."""
    with user_errors():
        import ppl_crosscat as cc
        from ppl_crosscat.data.storage import check_writable

        arguments, cells = (
            parse_assignments(assignments or []),
            read_data(table, reading, types, examples, stimulus_range),
        )
        check_plot(plot)
        if plot is not None and examples is not None:
            raise cc.InputError("--plot draws a table's solution. For trials, use diagnose --plot.")
        if out is not None:
            check_writable(out)
            if checkpoint is not None and checkpoint.resolve() == out.resolve():
                raise cc.InputError("--out and --checkpoint must be different files.")
        settings = {"warmup": warmup, "draws": draws, "thin": thin, "max_sweeps": max_sweeps}
        settings |= {"seed": seed, "chains": chains, "max_systems": max_systems}
        with cluster(scheduler) as executor:
            venue = {"method": method.value, "checkpoint": checkpoint, "executor": executor}
            result = present(
                lambda: cc.fit(cells, model, arguments, **settings, **venue), out, as_json
            )
        save_plot(plot, lambda: cc.plot_solution(result))


def present(run: Callable[[], Any], out: Path | None, as_json: bool) -> Any:
    """Make a fit, save it and print it, also after Ctrl-C."""
    import ppl_crosscat as cc
    from ppl_crosscat.data.storage import spare_name
    from ppl_crosscat.runner.interrupts import noting_ctrl_c

    with ExitStack() as keeping:
        with running_models():
            from ppl_crosscat.report.as_json import fit_json

            try:
                result, interrupted = run(), False
            except cc.Interrupted as interruption:
                result, interrupted = interruption.fit, True
            pressed = keeping.enter_context(noting_ctrl_c())
        # Neither a failed save nor a closed pipe may cost the user the other.
        try:
            if out is not None and interrupted:
                result.save(spare := spare_name(out, "interrupted"))
                kept = "" if spare == out.expanduser() else f", and {out} is as it was"
                print(f"The draws so far are in {spare}{kept}.", file=sys.stderr)
            elif out is not None:
                result.save(out)
        finally:
            print(fit_json(result) if as_json else cc.describe(result))
    if interrupted or pressed.is_set():
        raise typer.Exit(130)
    return result


def diagnose(
    saved: Saved,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Judge a saved fit. Exits 0 if it converged, and 1 if not."""
    with user_errors():
        import ppl_crosscat as cc
        from ppl_crosscat.report.as_json import diagnostics_json

        result = cc.load(saved)
        check_plot(plot)
        print(diagnostics_json(result) if as_json else cc.describe_diagnostics(result))
        save_plot(plot, lambda: cc.plot_traces(result))
    raise typer.Exit(0 if result.diagnostics.converged else 1)


def report(
    saved: Saved,
    out: Annotated[
        Path | None, typer.Option(metavar="PAGE.html", help="[default: beside the fit]")
    ] = None,
    model: OwnModel = None,
) -> None:
    """Write a saved fit as one HTML page, with its pictures and diagnostics."""
    with user_errors():
        import matplotlib

        import ppl_crosscat as cc
        from ppl_crosscat.report.wording import printable

        matplotlib.use("Agg")
        with running_models():
            result = load_fit(saved, model)
            cc.write_report(result, page := out or saved.with_suffix(".html"))
        print(f"Wrote {page}. {printable(result.diagnostics.verdict)}")

"""The commands that try a hypothesis out."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_crosscat.cli.options import MODEL_HELP, AsJson, Assignments, Reading, Seed, Types
from ppl_crosscat.cli.support import parse_assignments, read_data, running_models, user_errors
from ppl_crosscat.errors import InputError


def check(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    table: Annotated[
        str | None, typer.Option(help="For a program that needs a table's names or values.")
    ] = None,
    assignments: Assignments = None,
    reading: Reading = None,
    types: Types = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Test the engine on a program. Exits 0 if it samples that correctly, and 1 if not."""
    with user_errors():
        import ppl_crosscat as cc

        arguments = parse_assignments(assignments or [])
        with running_models():
            from ppl_crosscat.report.as_json import check_json

            result = cc.check(
                model, arguments, table=table and read_data(table, reading, types), seed=seed
            )
        print(check_json(result) if as_json else cc.describe_check(result))
    raise typer.Exit(0 if result.passed else 1)


def simulate(
    source: Annotated[
        str,
        typer.Argument(
            metavar="TABLE|FIT.nc",
            help="A table, for the prior; a saved fit, for its posterior; or the design vong2013, "
            "for a learner's trials.",
        ),
    ],
    model: Annotated[
        str | None, typer.Option(help=f"{MODEL_HELP} [default: crosscat, or the fit's]")
    ] = None,
    assignments: Assignments = None,
    reading: Reading = None,
    types: Types = None,
    tables: Annotated[int, typer.Option(help="How many to simulate.")] = 200,
    participants: Annotated[int, typer.Option(help="For vong2013, how many to simulate.")] = 318,
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="A new file: .nc for ArviZ, or .csv for the first table.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw tables from a model, and see whether the real one looks like them."""
    with user_errors():
        import ppl_crosscat as cc
        from ppl_crosscat.data.storage import check_new, write_new

        arguments = parse_assignments(assignments or [])
        if source == "vong2013":
            return _simulate_trials(
                model or "mixed_sampling", arguments, participants, seed, out, as_json
            )
        given = (
            cc.load(source) if source.lower().endswith(".nc") else read_data(source, reading, types)
        )
        if out is not None:
            check_new(out)
        with running_models():
            from ppl_crosscat.report.as_json import simulation_json

            result = cc.simulate(given, model, arguments, tables=tables, seed=seed)
        try:
            if out is not None:
                write_new(result.to_tree() if out.suffix.lower() == ".nc" else result[0], out)
        finally:
            print(simulation_json(result) if as_json else cc.describe_simulation(result))


def _simulate_trials(
    model: str,
    arguments: dict[str, Any],
    participants: int,
    seed: int,
    out: Path | None,
    as_json: bool,
) -> None:
    import ppl_crosscat as cc
    from ppl_crosscat.data.storage import check_new, write_new

    if out is not None and check_new(out).suffix.lower() != ".csv":
        raise InputError(f"Cannot save trials to {out}: end its name in .csv.")
    with running_models():
        from ppl_crosscat.report.as_json import experiment_json
        from ppl_crosscat.report.generalization import describe_experiment

        result = cc.simulate_experiment(model, arguments, participants=participants, seed=seed)
    try:
        if out is not None:
            write_new(result.trials, out)
    finally:
        print(experiment_json(result) if as_json else describe_experiment(result, model))

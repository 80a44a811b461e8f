"""The commands that try a hypothesis out."""

from pathlib import Path
from typing import Annotated

import typer

from ppl_crosscat.cli.options import MODEL_HELP, AsJson, Assignments, Seed
from ppl_crosscat.cli.support import parse_assignments, running_models, user_errors


def check(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    table: Annotated[
        str | None, typer.Option(help="For a program that needs a table's names or values.")
    ] = None,
    assignments: Assignments = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Test the engine on a program. Exits 0 if it samples that correctly, and 1 if not."""
    with user_errors():
        import ppl_crosscat as cc

        arguments = parse_assignments(assignments or [])
        with running_models():
            from ppl_crosscat.report.as_json import check_json

            result = cc.check(model, arguments, table=table, seed=seed)
        print(check_json(result) if as_json else cc.describe_check(result))
    raise typer.Exit(0 if result.passed else 1)


def simulate(
    source: Annotated[
        str,
        typer.Argument(
            metavar="TABLE|FIT.nc",
            help="A table, for the prior; or a saved fit, for its posterior.",
        ),
    ],
    model: Annotated[
        str | None, typer.Option(help=f"{MODEL_HELP} [default: crosscat, or the fit's]")
    ] = None,
    assignments: Assignments = None,
    tables: Annotated[int, typer.Option(help="How many to simulate.")] = 200,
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
        given = cc.load(source) if source.lower().endswith(".nc") else cc.read_table(source)
        if out is not None:
            check_new(out)
        with running_models():
            from ppl_crosscat.report.as_json import simulation_json

            result = cc.simulate(given, model, arguments, tables=tables, seed=seed)
        if out is not None:
            write_new(result.to_tree() if out.suffix.lower() == ".nc" else result[0], out)
        print(simulation_json(result) if as_json else cc.describe_simulation(result))

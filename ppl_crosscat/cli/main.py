"""The commands. They import JAX only when they run, so that `--help` is prompt."""

import contextlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ppl_crosscat.cli.support import keep_compiled_code, parse_assignments, user_errors

app = typer.Typer(
    help="Bayesian models of categorization.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class Method(StrEnum):
    mcmc = "mcmc"
    exact = "exact"


@app.command()
def fit(
    table: Annotated[
        str,
        typer.Argument(
            help="A CSV file of objects by binary features, or a built-in table: animals "
            "(model-labelled), or the reconstructed bugs_3_3, bugs_3_2 and bugs_2."
        ),
    ],
    model: Annotated[
        str, typer.Option(help="crosscat, single_system, independent, FILE.py or FILE.py:function.")
    ] = "crosscat",
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An argument of the model; repeatable."),
    ] = None,
    method: Annotated[Method, typer.Option(help="exact enumerates a small table.")] = Method.mcmc,
    chains: Annotated[int, typer.Option(help="Chains, from dispersed starts.")] = 4,
    warmup: Annotated[
        int | None, typer.Option(help="Sweeps to discard first. [default: 500]")
    ] = None,
    draws: Annotated[
        int | None, typer.Option(help="Draws a chain. [default: run until converged]")
    ] = None,
    thin: Annotated[int | None, typer.Option(help="Sweeps between draws. [default: 1]")] = None,
    max_sweeps: Annotated[
        int | None, typer.Option(help="Budget for each chain. [default: by the table's size]")
    ] = None,
    max_systems: Annotated[
        int | None, typer.Option(help="With --method exact, the most systems allowed.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same result.")] = 0,
    out: Annotated[Path | None, typer.Option(metavar="FIT.nc", help="Save the fit here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find a table's systems of categories, with a verdict on convergence."""
    with user_errors():
        from ppl_crosscat.data.read import read_table
        from ppl_crosscat.data.storage import check_writable

        arguments, cells = parse_assignments(assignments or []), read_table(table)
        if out is not None:
            check_writable(out)
        keep_compiled_code()
        from ppl_crosscat.analysis import fitting
        from ppl_crosscat.report.as_json import fit_json
        from ppl_crosscat.report.text import describe

        with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
            result = fitting.fit(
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
            )
        # Neither a failed save nor a closed pipe may cost the user the other.
        try:
            if out is not None:
                result.save(out)
        finally:
            print(fit_json(result) if as_json else describe(result))


@app.command()
def diagnose(
    saved: Annotated[Path, typer.Argument(metavar="FIT.nc", help="A file from `fit --out`.")],
    as_json: AsJson = False,
) -> None:
    """Judge a saved fit. Exits 0 if it converged, and 1 if not."""
    with user_errors():
        from ppl_crosscat.analysis.result import load
        from ppl_crosscat.report.as_json import diagnostics_json
        from ppl_crosscat.report.text import describe_diagnostics

        result = load(saved)
        print(diagnostics_json(result) if as_json else describe_diagnostics(result))
    raise typer.Exit(0 if result.diagnostics.converged else 1)

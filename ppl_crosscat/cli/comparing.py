"""The commands that compare models."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_crosscat.cli.options import (
    MODEL_HELP,
    AsJson,
    Assignments,
    Chains,
    MaxSweeps,
    Seed,
    TableArgument,
)
from ppl_crosscat.cli.support import parse_assignments, running_models, user_errors
from ppl_crosscat.errors import InputError


class Method(StrEnum):
    auto = "auto"
    exact = "exact"
    estimate = "estimate"


Models = Annotated[list[str], typer.Argument(metavar="MODEL...", help=MODEL_HELP)]
MethodOption = Annotated[
    Method, typer.Option(help="auto is exact where the table is small enough.")
]
TargetError = Annotated[float, typer.Option(help="The standard error at which an estimate stops.")]
Plot = Annotated[Path | None, typer.Option(help="Save a plot as .png, .pdf or .svg.")]


def compare(
    table: TableArgument,
    models: Models,
    assignments: Assignments = None,
    method: MethodOption = Method.auto,
    target_error: TargetError = 0.1,
    folds: Annotated[
        int | None, typer.Option(help="Also cross-validate, in this many folds.")
    ] = None,
    chains: Chains = 4,
    max_sweeps: MaxSweeps = None,
    seed: Seed = 0,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Rank models by marginal likelihood."""
    with user_errors():
        import ppl_crosscat as cc

        arguments, cells = parse_assignments(assignments or []), cc.read_table(table)
        _check_plot(plot)
        options = _sampling(method, seed, chains, max_sweeps)
        with running_models():
            from ppl_crosscat.analysis.cross_validation import check_folds
            from ppl_crosscat.report.as_json import comparison_json

            folds = None if folds is None else check_folds(folds, cells)
            result = cc.compare(cells, models, arguments, target_error=target_error, **options)
            held_out = None
            if folds is not None:
                held_out = cc.cross_validate(cells, models, arguments, folds=folds, **options)
        print(comparison_json(result, held_out) if as_json else cc.describe_comparison(result))
        if held_out is not None and not as_json:
            print(f"\n{cc.describe_cross_validation(held_out)}")
        _save_plot(plot, lambda: cc.plot_comparison(result))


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
    method: MethodOption = Method.auto,
    target_error: TargetError = 0.1,
    chains: Chains = 4,
    max_sweeps: MaxSweeps = None,
    seed: Seed = 0,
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
        cells = cc.read_table(table)
        _check_plot(plot)
        options = _sampling(method, seed, chains, max_sweeps)
        with running_models():
            from ppl_crosscat.report.as_json import sweep_json

            result = cc.sweep(cells, models, grid, arguments, target_error=target_error, **options)
        print(sweep_json(result) if as_json else cc.describe_sweep(result))
        _save_plot(plot, lambda: cc.plot_sweep(result))


def _sampling(method: Method, seed: int, chains: int, max_sweeps: int | None) -> dict[str, Any]:
    return {"method": method.value, "seed": seed, "chains": chains, "max_sweeps": max_sweeps}


def _check_plot(path: Path | None) -> None:
    from ppl_crosscat.data.storage import check_destination

    if path is not None:
        if path.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"Cannot save a plot to {path}: end its name in .png, .pdf or .svg.")
        check_destination(path)


def _save_plot(path: Path | None, draw: Callable[[], Any]) -> None:
    if path is not None:
        import matplotlib

        matplotlib.use("Agg")
        try:
            draw().savefig(path.expanduser(), dpi=200)
        except OSError as error:
            raise InputError(f"Cannot save to {path}: {error.strerror or error}.") from None

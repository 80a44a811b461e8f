"""The command that sets accounts against people."""

from pathlib import Path
from typing import Annotated

import typer

from ppl_crosscat.cli.options import (
    AsJson,
    Assignments,
    Chains,
    MaxSweeps,
    Models,
    Plot,
    Reading,
    Seed,
    TableArgument,
    Types,
)
from ppl_crosscat.cli.support import (
    check_plot,
    parse_assignments,
    read_data,
    running_models,
    save_plot,
    user_errors,
)


def people(
    table: TableArgument,
    sorts: Annotated[Path, typer.Argument(help="A CSV file of people's sorts, in either shape.")],
    models: Models,
    similarity: Annotated[
        bool, typer.Option("--similarity", help="SORTS is a similarity matrix instead.")
    ] = False,
    drop_unmatched: Annotated[
        bool, typer.Option("--drop-unmatched", help="Leave out objects that the table lacks.")
    ] = False,
    assignments: Assignments = None,
    reading: Reading = None,
    types: Types = None,
    max_systems: Annotated[
        int | None, typer.Option(help="On a small table, the most systems that a program may have.")
    ] = None,
    resamples: Annotated[int, typer.Option(help="Of the participants, for the intervals.")] = 1000,
    chains: Chains = 4,
    max_sweeps: MaxSweeps = None,
    seed: Seed = 0,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Set accounts against people's sorts. A MODEL may also be a saved FIT.nc."""
    with user_errors():
        import ppl_crosscat as cc
        from ppl_crosscat.analysis.contest import named

        arguments, cells = parse_assignments(assignments or []), read_data(table, reading, types)
        judged = cc.read_similarity(sorts) if similarity else cc.read_sorts(sorts)
        check_plot(plot)
        with running_models():
            from ppl_crosscat.report.as_json import agreement_json

            result = cc.against_people(
                cells,
                judged,
                {
                    name: cc.load(name) if name.lower().endswith(".nc") else name
                    for name in named(models)
                },
                arguments,
                drop_unmatched=drop_unmatched,
                resamples=resamples,
                seed=seed,
                max_systems=max_systems,
                chains=chains,
                max_sweeps=max_sweeps,
            )
        print(agreement_json(result) if as_json else cc.describe_agreement(result))
        save_plot(plot, lambda: cc.plot_agreement(result))

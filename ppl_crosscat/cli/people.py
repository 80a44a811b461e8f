"""The command that sets accounts against people."""

from pathlib import Path
from typing import Annotated, Any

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
    reading_options,
    running_models,
    save_plot,
    user_errors,
)
from ppl_crosscat.errors import InputError

_PREFIX = "people."
_ONLY_SORTS = ("shape", "participant", "sort", "object", "pile")
_BOTH = ("missing", "not_missing", "encoding", "sheet")


def people(
    table: TableArgument,
    sorts: Annotated[
        Path,
        typer.Argument(help="A file of people's sorts. Its options are --read people.NAME=VALUE."),
    ],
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

        arguments = parse_assignments(assignments or [])
        cells, judged = read_with_people(table, sorts, reading, types, similarity)
        check_plot(plot)
        with running_models():
            from ppl_crosscat.report.as_json import agreement_json

            result = cc.against_people(
                cells,
                judged,
                with_saved_fits(models),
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


def read_with_people(
    table: Any, people: Path, reading: Any, types: Any, similarity: bool = False
) -> tuple[Any, Any]:
    theirs = [x for x in reading or [] if _is_for_people(x)]
    cells = read_data(table, [x for x in reading or [] if x not in theirs], types)
    return cells, _read_people(people, [x.removeprefix(_PREFIX) for x in theirs], similarity)


def with_saved_fits(models: list[str]) -> dict[str, Any]:
    import ppl_crosscat as cc
    from ppl_crosscat.workflow.candidates import named

    return {x: cc.load(x) if x.lower().endswith(".nc") else x for x in named(models)}


def _is_for_people(assignment: str) -> bool:
    return assignment.startswith(_PREFIX) or assignment.partition("=")[0].strip() in _ONLY_SORTS


def _read_people(file: Path, reading: list[str], similarity: bool) -> Any:
    import ppl_crosscat as cc

    own = ("long", "header", "decimal") if similarity else _ONLY_SORTS
    options = reading_options(reading, (*own, *_BOTH), "similarities" if similarity else "sorts")
    try:
        return cc.read_similarity(file, **options) if similarity else cc.read_sorts(file, **options)
    except InputError as error:
        raise InputError(
            f"{error}\nOptions for this file are --read {_PREFIX}NAME=VALUE."
        ) from None

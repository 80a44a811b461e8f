"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TableArgument = Annotated[
    str,
    typer.Argument(
        help="A CSV file of objects by features, or a built-in table: animals "
        "(model-labelled), or the reconstructed bugs_3_3, bugs_3_2 and bugs_2."
    ),
]
MODEL_HELP = (
    "crosscat, single_system, independent, hierarchical or complete_attention; the procedures "
    "subset_attention, subset_search, recategorization, features_first and relaxed_importance; "
    "FILE.py or FILE.py:function."
)
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An argument of a model; repeatable."),
]
Chains = Annotated[int, typer.Option(help="Independent chains, from dispersed starts.")]
MaxSweeps = Annotated[
    int | None, typer.Option(help="Budget for each chain. [default: by the table's size]")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Models = Annotated[list[str], typer.Argument(metavar="MODEL...", help=MODEL_HELP)]
Plot = Annotated[Path | None, typer.Option(help="Save a plot as .png, .pdf or .svg.")]

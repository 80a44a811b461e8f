"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TableArgument = Annotated[
    str,
    typer.Argument(
        help="A CSV, .xlsx or .parquet file of objects by features, or a built-in table: animals "
        "(model-labelled), or the reconstructed bugs_3_3, bugs_3_2 and bugs_2. With --examples, "
        "a CSV file of trials."
    ),
]
MODEL_HELP = (
    "crosscat, single_system, independent, hierarchical, full_crosscat or "
    "complete_attention; the procedures "
    "subset_attention, subset_search, recategorization, features_first and relaxed_importance; "
    "for trials, mixed_sampling, weak_sampling, strong_sampling, conservative or gcm; "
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
ExamplesFile = Annotated[
    str | None,
    typer.Option("--examples", help="For trials: a CSV file of their examples, or vong2013."),
]
StimulusRange = Annotated[
    tuple[float, float] | None,
    typer.Option(
        "--range", metavar="LOW HIGH", help="The ends of the stimulus scale. [default: 0 1]"
    ),
]
Reading = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="NAME=VALUE",
        help="How to read the file; repeatable. For any: missing=-99, not_missing=999, "
        "decimal=.|, encoding=cp1251 or sheet=NAME. For a table: names=COLUMN|false, "
        "header=true|false|ROWS, transpose=true, scale=1..7, threshold=2, "
        "empty=absent|missing|zero or "
        "long=true|false|OBJECT,FEATURE,VALUE. For trials: response_range=1,7, target=LABEL, "
        "cumulative=true|false, response=COLUMN and the like, or exclude=all|any to drop those "
        "who fail that many checks.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="COLUMN=TYPE",
        help="binary, categorical, ordinal, count, number, ignore, or a scale such as 1..7 or "
        "low<middle<high; repeatable. [default: inferred]",
    ),
]
Saved = Annotated[Path, typer.Argument(metavar="FIT.nc", help="A file from `fit --out`.")]
OwnModel = Annotated[
    str | None, typer.Option("--model", help="The fit's program again, if it is not built in.")
]

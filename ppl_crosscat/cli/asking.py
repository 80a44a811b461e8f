"""The commands that put a question to a saved fit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import ppl_crosscat as cc
from ppl_crosscat.cli.fitting import present
from ppl_crosscat.cli.options import AsJson, MaxSweeps, OwnModel, Plot, Saved, Seed
from ppl_crosscat.cli.support import check_plot, load_fit, running_models, save_plot, user_errors
from ppl_crosscat.errors import ConvergenceWarning, InputError

Draws = Annotated[
    int | None, typer.Option(help="Of the fit, to average over. [default: up to 1,000]")
]
Features = Annotated[
    list[str] | None, typer.Option("--feature", help="Only this one; repeatable. [default: all]")
]
Given = Annotated[
    list[str] | None,
    typer.Option(metavar="FEATURE=VALUE", help="What is known of a new object; repeatable."),
]
Out = Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Save every row to a new file.")]
NewRows = Annotated[Path, typer.Argument(help="A file of new objects, headed like the table.")]


class Loss(StrEnum):
    vi = "vi"
    binder = "binder"


def impute(
    saved: Saved,
    objects: Annotated[
        list[str] | None, typer.Option("--object", help="Only this one; repeatable. [default: all]")
    ] = None,
    features: Features = None,
    filled: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Save the filled table to a new file.")
    ] = None,
    model: OwnModel = None,
    draws: Draws = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Fill the missing cells, each with its uncertainty and its reason."""
    with _asking(saved, model, out, as_json, filled) as (fit, found):
        found["cells"] = cc.impute(fit, objects, features, draws=draws, seed=seed)
        if filled is not None:
            cc.write_csv(cc.fill(fit.table, found["cells"]), filled)


def predict(
    saved: Saved,
    rows: Annotated[
        Path | None, typer.Argument(help="A file of new objects; or use --given.")
    ] = None,
    given: Given = None,
    features: Features = None,
    model: OwnModel = None,
    draws: Draws = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Predict a new object's features from some of them."""
    with _asking(saved, model, out, as_json) as (fit, found):
        if rows is not None and given:
            raise InputError("Give a file of new objects or --given, and not both.")
        found["cells"] = cc.predict(
            fit, rows or _known(fit, given), features, draws=draws, seed=seed
        )


def induce(
    saved: Saved,
    has: Annotated[
        list[str] | None, typer.Option(help="An object that has it; repeatable.")
    ] = None,
    lacks: Annotated[list[str] | None, typer.Option(help="One that lacks it; repeatable.")] = None,
    theta: Annotated[
        float, typer.Option(help="0 if those that have it were met by chance, 1 if picked for it.")
    ] = 0.0,
    delta: Annotated[float | None, typer.Option(help="Of its prior. [default: the fit's]")] = None,
    model: OwnModel = None,
    draws: Draws = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Say who else has a new feature, and by which system."""
    with _asking(saved, model, out, as_json) as (fit, found):
        result = cc.induce(fit, has or (), lacks or (), theta=theta, delta=delta, draws=draws)
        found |= {"objects": result.objects, "systems": result.systems}
        found |= {"features": result.features} if as_json else {}


def score(
    saved: Saved,
    rows: NewRows,
    model: OwnModel = None,
    draws: Draws = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Give the log probability of each new object, and their mean."""
    with _asking(saved, model, out, as_json) as (fit, found):
        found["objects"] = cc.log_probability(fit, rows, draws=draws)
        found["mean_log_probability"] = float(found["objects"]["log_probability"].mean())


def sample(
    saved: Saved,
    n: Annotated[int, typer.Option("--objects", help="How many to draw.")] = 10,
    given: Given = None,
    model: OwnModel = None,
    draws: Draws = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Simulate new objects that have the features given."""
    with _asking(saved, model, out, as_json) as (fit, found):
        found["objects"] = cc.sample_objects(fit, n, _known(fit, given), draws=draws, seed=seed)


def surprises(
    saved: Saved,
    n: Annotated[int, typer.Option("--cells", help="How many to list.")] = 20,
    model: OwnModel = None,
    draws: Draws = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """List the cells that the rest of the table predicts worst."""
    with _asking(saved, model, out, as_json) as (fit, found):
        found["cells"] = cc.surprises(fit, n, draws=draws)


def dependence(
    saved: Saved,
    features: Features = None,
    model: OwnModel = None,
    draws: Draws = None,
    seed: Seed = 0,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """For pairs of features, give the chance of sharing a system and the mutual information."""
    with _asking(saved, model, out, as_json) as (fit, found):
        check_plot(plot)
        found["pairs"] = cc.dependence(fit, features, draws=draws, seed=seed)
        save_plot(plot, lambda: cc.plot_same_system(fit))


def similar(
    saved: Saved,
    name: Annotated[str, typer.Argument(metavar="OBJECT")],
    feature: Annotated[
        str | None, typer.Option(help="Alike in this one's system. [default: in a random system]")
    ] = None,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Rank the objects by their chance of sharing a category with one."""
    with _asking(saved, None, out, as_json) as (fit, found):
        check_plot(plot)
        ask = partial(cc.similar_to, name=name, feature=feature)
        found["objects"] = ask(fit).to_frame().assign(error=cc.error_between_chains(fit, ask))
        save_plot(plot, lambda: cc.plot_same_category(fit, feature))


def summarise(
    saved: Saved,
    loss: Annotated[
        Loss, typer.Option(help="The variation of information, or the share of wrong pairs.")
    ] = Loss.binder,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Give the systems and categories with the least expected loss."""
    with _asking(saved, None, out, as_json) as (fit, found):
        check_plot(plot)
        result = cc.summarise(fit, loss.value)
        found |= {
            "objects": cc.memberships(result.systems, fit.table),
            "systems": result.to_frame(),
        }
        found |= {"loss": result.loss, "expected_loss_of_systems": result.expected[0]}
        found["search"] = "exact" if result.exact else "local"
        save_plot(plot, lambda: cc.plot_solution(fit, result.systems))


def add(
    saved: Saved,
    rows: NewRows,
    out: Annotated[Path, typer.Option(metavar="FIT.nc", help="Save the new fit here.")],
    model: OwnModel = None,
    warmup: Annotated[int | None, typer.Option(help="As in fit.")] = None,
    draws: Annotated[int | None, typer.Option(help="As in fit.")] = None,
    max_sweeps: MaxSweeps = None,
    as_json: AsJson = False,
) -> None:
    """Add objects to a fit's table, and go on sampling."""
    with user_errors():
        from ppl_crosscat.data.storage import check_writable

        check_writable(out)
        effort = {"warmup": warmup, "draws": draws, "max_sweeps": max_sweeps}
        present(lambda: cc.add_objects(load_fit(saved, model), rows, **effort), out, as_json)  # type: ignore[arg-type]


COMMANDS = impute, predict, induce, score, sample, surprises, dependence, similar, summarise, add


@contextmanager
def _asking(
    saved: Path, model: str | None, out: Path | None, as_json: bool, also: Path | None = None
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Gives the fit, and a dict for the answers. They are printed, and the first is saved."""
    with user_errors():
        from ppl_crosscat.data.storage import check_new
        from ppl_crosscat.report.answers import describe_answers
        from ppl_crosscat.report.as_json import answers_json

        files = [check_new(file, (".csv",)) for file in (out, also) if file is not None]
        if len(set(files)) < len(files):
            raise InputError("The two files to save must differ.")
        found: dict[str, Any] = {}
        try:
            # The verdict is printed with the answer.
            with (
                running_models(),
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            ):
                yield (fit := load_fit(saved, model)), found
            if out is not None:
                cc.write_csv(next(iter(found.values())), out)
        finally:
            if found:  # also if a file or a plot could not be saved
                print(answers_json(fit, found) if as_json else describe_answers(fit, found))


def _known(fit: Any, given: list[str] | None) -> dict[str, str]:
    """A name or a value may itself hold "=", so the split follows the table's features."""
    known, features = {}, getattr(fit.table, "features", ())
    for text in given or []:
        named = [name for name in features if text.startswith(f"{name}=")]
        name = max(named, key=len, default=text.partition("=")[0])
        if "=" not in text or name.strip() in known:
            raise InputError(f"--given takes FEATURE=VALUE, once for a feature; got {text!r}.")
        known[name.strip()] = text[len(name) + 1 :].strip()
    return known

"""The command that shows one learner's generalization."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ppl_crosscat.cli.options import AsJson, Assignments, Plot, StimulusRange
from ppl_crosscat.cli.support import (
    check_plot,
    parse_assignments,
    running_models,
    save_plot,
    user_errors,
)

_LISTS = ("--examples", "--at", "--other")
_CURVE = 401  # points


class TakesLists(TyperCommand):
    """Reads `--at 1 2` as `--at 1 --at 2`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        option = None
        for word in args:
            if word.startswith("--"):
                option = name if (name := word.partition("=")[0]) in _LISTS else None
            elif option is not None and spelled[-1] != option:
                spelled.append(option)
            spelled.append(word)
        return super().parse_args(ctx, spelled)


def generalize(
    examples: Annotated[list[float], typer.Option(metavar="X...", help="Members of the category.")],
    at: Annotated[list[float], typer.Option(metavar="Y...", help="The points to judge.")],
    other: Annotated[
        list[float] | None, typer.Option(metavar="X...", help="Members of a second category.")
    ] = None,
    learner: Annotated[
        str,
        typer.Option(
            "--learner",
            "--model",
            help="mixed_sampling, weak_sampling, strong_sampling, conservative, gcm or FILE.py.",
        ),
    ] = "mixed_sampling",
    assignments: Assignments = None,
    stimulus_range: StimulusRange = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Give the probability that each point belongs to the examples' category."""
    with user_errors():
        import numpy as np

        import ppl_crosscat as cc

        arguments, ends = parse_assignments(assignments or []), stimulus_range or (0.0, 1.0)
        check_plot(plot)

        def gradient(points: Any) -> Any:
            with running_models():
                return cc.generalize(
                    examples, points, learner, arguments, other=other or (), stimulus_range=ends
                )

        from ppl_crosscat.report.as_json import generalization_json

        result = gradient(at)
        print(generalization_json(result) if as_json else cc.describe_generalization(result))
        curve = np.union1d(np.linspace(*ends, _CURVE), examples)
        save_plot(plot, lambda: cc.plot_generalization(gradient(curve)))

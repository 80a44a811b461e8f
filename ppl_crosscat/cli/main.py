"""The entry point. Commands import JAX only when they run, so that `--help` is prompt."""

import atexit
import gc
import io
import sys

import typer

from ppl_crosscat.cli import asking, comparing, fitting, generalizing, people, testing

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fitting.inspect, fitting.fit, fitting.diagnose, fitting.report, *asking.COMMANDS):
    app.command()(command)
app.command()(comparing.compare)
app.command()(comparing.sweep)
app.command()(people.people)
app.command(cls=generalizing.TakesLists)(generalizing.generalize)
app.command()(testing.check)
app.command()(testing.simulate)


@app.callback()
def main() -> None:
    """Bayesian models of categorization."""
    # Collecting JAX's objects one by one would delay the exit by most of a second.
    atexit.register(gc.freeze)
    # Imports and tracing make many objects and little garbage, so look for it less often.
    gc.set_threshold(200_000)
    # A name that the output's encoding lacks must not cost the user their result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

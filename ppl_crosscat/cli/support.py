"""What every command needs."""

import ast
import errno
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import typer

from ppl_crosscat.errors import InputError

_PATIENCE = 10  # seconds
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FILES = ("missing", "not_missing", "encoding", "sheet")
_TABLES = (
    "names",
    "header",
    "transpose",
    "scale",
    "threshold",
    "empty",
    "long",
    "decimal",
    *_FILES,
)
_TRIALS = (
    "response_range",
    "target",
    "cumulative",
    "exclude",
    "participant",
    "x",
    "response",
    "condition",
    "decimal",
    *_FILES,
)
_HEADINGS = (
    "names",
    "sheet",
    "encoding",
    "participant",
    "x",
    "response",
    "condition",
    "sort",
    "object",
    "pile",
)


@contextmanager
def user_errors() -> Iterator[None]:
    """Turn bad input or a failed write into a message and exit status 2."""
    try:
        try:
            yield
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        print(
            f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.",
            file=sys.stderr,
        )
        with suppress(OSError):  # or Python would try again as it exits
            sys.stdout.close()
        raise typer.Exit(2) from None


def parse_assignments(assignments: list[str], option: str = "--set") -> dict[str, Any]:
    """Read each NAME=VALUE. A value is a Python literal, true or false, or else text."""
    arguments: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals and text):
            raise InputError(f"{option} takes NAME=VALUE, as in alpha=0.5; got {assignment!r}.")
        if name in arguments:
            raise InputError(f"{option} gives {name} twice.")
        try:
            arguments[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            arguments[name] = {"true": True, "false": False}.get(text.lower(), text)
    return arguments


@contextmanager
def running_models() -> Iterator[None]:
    """Reuse compiled code, and keep whatever a user's model prints out of the result."""
    from ppl_crosscat.runner.code_cache import keeping_compiled_code

    with keeping_compiled_code(), redirect_stdout(sys.stderr):
        yield


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, if one is given."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install ppl-crosscat's extra 'dask'.") from None
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def check_plot(path: Path | None) -> None:
    from ppl_crosscat.data.storage import check_destination

    if path is not None:
        if path.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"Cannot save a plot to {path}: end its name in .png, .pdf or .svg.")
        check_destination(path)


def save_plot(path: Path | None, draw: Callable[[], Any]) -> None:
    if path is not None:
        import matplotlib

        from ppl_crosscat.data.storage import check_destination, write_whole

        matplotlib.use("Agg")
        draw().savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=200)
        write_whole(check_destination(path), lambda draft: draft.write_bytes(picture.getvalue()))


def reading_options(reading: list[str], known: tuple[str, ...], what: str) -> dict[str, Any]:
    """The values of --read, as the readers take them."""
    options = parse_assignments(reading, "--read")
    if unknown := sorted(set(options) - set(known)):
        hint = " Trials need --examples." if unknown[0] in _TRIALS else ""
        raise InputError(f"For {what}, --read takes {', '.join(known)}, not {unknown[0]!r}.{hint}")
    for name, value in options.items():
        if name in _HEADINGS and not isinstance(value, bool):
            options[name] = str(value)
        elif name in ("missing", "not_missing") and value is None:
            options[name] = "None"
        elif name in ("missing", "not_missing", "long") and isinstance(value, str):
            # The shell may have taken the quotes out of a list.
            options[name] = [part.strip() for part in value.strip("[]").split(",")]
    return options


def read_data(
    table: str,
    reading: list[str] | None,
    types: list[str] | None,
    examples: str | None = None,
    ends: tuple[float, float] | None = None,
) -> Any:
    """A table or, given examples, trials."""
    import ppl_crosscat as cc

    known, what = (_TABLES, "a table") if examples is None else (_TRIALS, "trials")
    options = reading_options(reading or [], known, what)
    if examples is not None:
        if types:
            raise InputError("--type applies to a table, and not to trials.")
        failing = options.pop("exclude", None)
        trials = cc.read_trials(table, examples, stimulus_range=ends, **options)
        return trials if failing is None else cc.exclude(trials, failing=failing).kept
    if ends:
        raise InputError("--range applies to trials, which need --examples.")
    pairs = [[part.strip() for part in each.rpartition("=")[::2]] for each in types or []]
    if not all(name for name, _ in pairs):
        raise InputError("--type takes COLUMN=TYPE, as in legs=number.")
    return cc.read_table(
        table,
        types={name: kind if "<" in kind else kind.lower() for name, kind in pairs},
        **options,
    )


def load_fit(saved: Path, model: str | None) -> Any:
    import ppl_crosscat as cc

    fit = cc.load(saved)
    return fit if model is None else fit.with_code(model)

"""What goes wrong because of the caller's input, as opposed to a bug of ours."""

import contextlib
import difflib
import traceback
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

_SUGGESTED_AMONG = 20_000  # names; a million would take a minute
# JAX's own messages for these speak of its internals.
_ADVICE = {
    "TracerBoolConversionError": "Python cannot branch on a sampled value. Use jnp.where.",
    "TracerArrayConversionError": "Use jax.numpy, not NumPy, on sampled values and in families.",
    "ConcretizationTypeError": "Keep sampled values and a family's attributes as JAX arrays: use "
    "jax.numpy and not math or float(). List an attribute that sets a shape in `static`.",
    "UnexpectedTracerError": "Pass a sampled value to the family's __init__, and keep it as an "
    "attribute.",
}


class InputError(ValueError):
    """A table, setting or saved file cannot be used. The message says why."""


class ProgramError(InputError):
    """A hypothesis cannot be run as written. The message names the site or argument."""

    @classmethod
    def raised_in(cls, program: str, error: BaseException) -> "ProgramError":
        """Describe an exception from a user's code, with the line of theirs that led to it."""
        ours = (str(Path(__file__).parent), "<frozen", contextlib.__file__)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
        where = f" at {Path(theirs[0].filename).name}, line {theirs[0].lineno}" if theirs else ""
        kind = type(error).__name__
        return cls(f"{program} failed{where}: {kind}: {_ADVICE.get(kind, error)}")


class NeedsGeneralSampler(ProgramError):
    """The fast samplers cannot run a program. The message can follow "as", and names the site."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. Its `fit` has the draws so far."""

    def __init__(self, fit: Any) -> None:
        super().__init__("The draws so far are in this error's .fit (sys.last_value.fit).")
        self.fit = fit


class ConvergenceWarning(UserWarning):
    """An answer was asked of a fit whose chains did not converge."""


class TruncationWarning(UserWarning):
    """A program's sticks may be too few for NumPyro's own tools to be accurate."""


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Report a failure in a user's code as theirs."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise ProgramError.raised_in(subject, error) from error


def checked_seed(seed: object) -> int:
    return whole_number("seed", seed, 0, 2**32 - 1)


def one_of(
    name: str, value: object, options: Collection[str], error: type[InputError] = ProgramError
) -> None:
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(options)
        raise error(f"{name} must be one of {listed}, not {value!r}.{suggestion(value, options)}")


def suggestion(name: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest known name, or nothing."""
    spelled = {each.casefold(): each for each in islice(known, _SUGGESTED_AMONG)}
    close = difflib.get_close_matches(str(name).casefold(), spelled, n=1, cutoff=cutoff)
    return f" Did you mean {spelled[close[0]]!r}?" if close else ""


def whole_number(name: str, value: object, least: int, most: int = 2**31 - 1) -> int:
    """Return `value` as an int, or refuse it by name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} can be at most {most:,}, not {value}.")
    return int(value)

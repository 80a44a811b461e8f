"""How the primitives tell a listening handler what they mean, and which sites are theirs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from numpyro.primitives import Messenger, apply_stack

from ppl_crosscat.errors import InputError, ProgramError, blaming

Message = dict[str, Any]
Statement = TypeVar("Statement")

STATEMENT = "ppl_crosscat_statement"
# NumPyro has one stack of handlers for all threads, and an executor may use several.
ONE_PROGRAM_AT_A_TIME = threading.RLock()
_AS_WRITTEN = "ppl_crosscat_as_written"


def announce(statement: Statement) -> Statement:
    """Send a statement up the handler stack. Only the engine's handler may replace it."""
    return apply_stack({"type": STATEMENT, "value": statement})["value"]


@contextmanager
def at_site(name: str) -> Iterator[None]:
    """Name the site in any complaint about it."""
    try:
        yield
    except InputError as error:
        raise ProgramError(f"Site {name!r}: {error}") from None


@contextmanager
def calling_family(site: str, family: object) -> Iterator[None]:
    """Name the site if a family's method fails, or makes a site itself."""
    subject = f"Site {site!r}: {type(family).__name__}"
    with blaming(subject), _NoSites(subject):
        yield


class _NoSites(Messenger):
    def __init__(self, subject: str) -> None:
        super().__init__()
        self.subject = subject

    def process_message(self, msg: Message) -> None:
        raise ProgramError(
            f"{self.subject} makes the site {msg.get('name')!r}. Sample it in the program, and "
            "pass the value to the family's __init__."
        )


class owned_sites(Messenger):
    """Marks the sites made inside it with what they were before outer handlers saw them."""

    def process_message(self, msg: Message) -> None:
        if msg["type"] in ("sample", "deterministic"):
            msg[_AS_WRITTEN] = _fingerprint(msg)

    def postprocess_message(self, msg: Message) -> None:
        # `block` and `do` stop a message on its way up, so it must be reported from here.
        if msg.get("stop") and _AS_WRITTEN in msg:
            announce(HiddenSite(msg["name"]))


class HiddenSite(str):
    """The name of a primitive's site that a handler kept from those outside it."""


def is_owned(msg: Message) -> bool:
    return _AS_WRITTEN in msg


def is_as_written(msg: Message) -> bool:
    """Whether no handler has fixed, scaled, masked, renamed or repeated the site."""
    return all(now is then for now, then in zip(_fingerprint(msg), msg[_AS_WRITTEN], strict=True))


def _fingerprint(msg: Message) -> tuple[object, ...]:
    in_plate = bool(msg.get("cond_indep_stack"))
    return msg["name"], msg.get("fn"), msg["value"], msg.get("scale"), in_plate


def require_type(site: str, what: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise ProgramError(
            f"Site {site!r}: {what} must be of type {kind.__name__}, {example}; "
            f"got {type(value).__name__}."
        )

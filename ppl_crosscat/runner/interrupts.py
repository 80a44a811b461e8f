"""Ctrl-C within an import leaves the module broken, and with it the means to keep a fit."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LOG = logging.getLogger(__name__)


@contextmanager
def noting_ctrl_c() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event. A second interrupts as usual."""
    pressed, usual = threading.Event(), signal.default_int_handler
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not usual:
        yield pressed
        return

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        pressed.set()
        _LOG.warning("Keeping the draws first. Press Ctrl-C again to stop at once.")

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)


@contextmanager
def delaying_ctrl_c() -> Iterator[None]:
    """The first Ctrl-C takes effect at the end."""
    with noting_ctrl_c() as pressed:
        yield
    if pressed.is_set():
        raise KeyboardInterrupt

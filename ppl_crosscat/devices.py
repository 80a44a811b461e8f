"""Where JAX works. It takes most of a GPU's memory at its first operation there, however small."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax


def devices(accelerate: bool = False) -> list[Any]:
    """The CPU, unless the work gains from an accelerator. A `jax.default_device` comes first."""
    if chosen := jax.config.jax_default_device:  # type: ignore[attr-defined]
        return jax.local_devices(backend=chosen) if isinstance(chosen, str) else [chosen]
    with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
        if not accelerate:
            return jax.local_devices(backend="cpu")
    return jax.local_devices()


@contextmanager
def computing(device: Any = None) -> Iterator[None]:
    """Double precision on one device, by default the CPU. It holds for this thread only."""
    with jax.enable_x64(True), jax.default_device(device or devices()[0]):
        yield

"""Compile functions ahead of their calls, so that compiling can be timed, shared and kept."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import jax

from ppl_crosscat.inference.code_cache import keeping_compiled_code

_LOCK = threading.Lock()
# On a CPU, sweeps then compile much sooner and run as fast. Later releases lack the second option.
_QUICKLY = (
    ("xla_backend_optimization_level", 1),
    *(("xla_cpu_use_fusion_emitters", False),) * (jax.__version_info__ < (0, 11)),
)


class Compiler:
    """Calls compiled functions from any thread, and adds up the time spent compiling them."""

    def __init__(self, device: Any = None, spent: list[float] | None = None) -> None:
        self.device, self._spent = device or _devices(accelerate=False)[0], spent or [0.0]

    @property
    def seconds(self) -> float:
        return self._spent[0]

    def for_chain(self, number: int, accelerate: bool) -> "Compiler":
        """Chains take the devices in turn, and share this clock."""
        devices = _devices(accelerate)
        return Compiler(devices[number % len(devices)], self._spent)

    def __call__(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        options = _QUICKLY if self.device.platform == "cpu" else ()
        compiled = self._code(function, arguments, static, options)
        with self.running():
            return jax.block_until_ready(compiled(*arguments))

    def prepare(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """The code for arguments like these, to be called while `running`."""
        return self._code(function, arguments, static, ())

    def _code(self, function: Callable, arguments: tuple, static: dict, options: tuple) -> Any:
        with self.running():
            leaves, tree = jax.tree.flatten(arguments)
            shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in map(jax.typeof, leaves))
            # Threads that need the same code wait for one compilation.
            with _LOCK:
                start = time.perf_counter()
                compiled = _compile(
                    function, tree, shapes, tuple(static.items()), self.device, options
                )
                self._spent[0] += time.perf_counter() - start
            return compiled

    def put(self, arrays: Any) -> Any:
        with self.running():
            return jax.device_put(arrays)

    @contextmanager
    def running(self) -> Iterator[None]:
        with jax.enable_x64(True), jax.default_device(self.device):
            yield

    def split(self, elapsed: float) -> dict[str, float]:
        """Divide elapsed seconds into compiling and all the rest."""
        return {"compile": self.seconds, "sampling": elapsed - self.seconds}


def _devices(accelerate: bool) -> list[Any]:
    """A user's `jax.default_device` comes first."""
    if chosen := jax.config.jax_default_device:  # type: ignore[attr-defined]
        return jax.local_devices(backend=chosen) if isinstance(chosen, str) else [chosen]
    with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
        if not accelerate:
            return jax.local_devices(backend="cpu")
    return jax.local_devices()


def one_to_a_core(n_jobs: int) -> ThreadPoolExecutor:
    """Threads are enough, as compiled code runs outside Python's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(min(n_jobs, cores or 1))


# Compiled code holds up to thousands of memory mappings, and Linux kills a process at 65,530.
@lru_cache(maxsize=40)
def _compile(
    function: Callable[..., Any],
    tree: Any,
    shapes: tuple,
    static: tuple,
    device: Any,
    options: tuple,
) -> Any:
    lowered = jax.jit(partial(function, **dict(static))).lower(*tree.unflatten(shapes))
    with keeping_compiled_code():
        return lowered.compile(dict(options))

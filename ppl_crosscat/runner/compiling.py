"""Compile functions ahead of their calls, so that compiling can be timed, shared and kept.

Whatever a user's code reads must take effect on their next call. So it is traced again for each
`Compiler`, which lasts no longer than a call, and JAX's cache on disk finds the compiled code by
what was traced. Only code that is all built in skips the tracing too.
"""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any

import jax

from ppl_crosscat.devices import computing, devices
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.runner.code_cache import keeping_compiled_code

_LOCK = threading.Lock()
# On a CPU, sweeps then compile much sooner and run as fast. Later releases lack the second option.
_QUICKLY = (
    ("xla_backend_optimization_level", 2),
    ("xla_cpu_prefer_vector_width", 512),
    *(("xla_cpu_use_fusion_emitters", False),) * (jax.__version_info__ < (0, 11)),
)
# Compiled code holds up to thousands of memory mappings, and Linux kills a process at 65,530.
_KEPT = 40


class Compiler:
    """Calls compiled functions from any thread, and adds up the time spent compiling them."""

    def __init__(self) -> None:
        self.device, self._spent = devices()[0], [0.0]
        self._compile = lru_cache(maxsize=_KEPT)(_compile_or_reuse)

    def __reduce__(self) -> tuple:
        """Compiled code does not travel."""
        return Compiler, ()

    @property
    def seconds(self) -> float:
        return self._spent[0]

    def for_chain(self, number: int, accelerate: bool) -> "Compiler":
        """Chains take the devices in turn, and share this clock and this code."""
        own, available = object.__new__(Compiler), devices(accelerate)
        vars(own).update(vars(self), device=available[number % len(available)])
        return own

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
                compiled = self._compile(
                    function, tree, tuple(static.items()), shapes, self.device, options
                )
                self._spent[0] += time.perf_counter() - start
            return compiled

    def put(self, arrays: Any) -> Any:
        with self.running():
            return jax.device_put(arrays)

    def running(self) -> AbstractContextManager[None]:
        return computing(self.device)

    def split(self, elapsed: float) -> dict[str, float]:
        """Divide elapsed seconds into compiling and all the rest."""
        return {"compile": self.seconds, "sampling": elapsed - self.seconds}


def _compile(
    function: Callable[..., Any],
    tree: Any,
    static: tuple,
    shapes: tuple,
    device: Any,
    options: tuple,
) -> Any:
    # A new partial each time, or JAX would reuse its own trace of the function.
    lowered = jax.jit(partial(function, **dict(static))).lower(*tree.unflatten(shapes))
    with keeping_compiled_code():
        return lowered.compile(dict(options))


_compile_built_in = lru_cache(maxsize=_KEPT)(_compile)


def _compile_or_reuse(function: Callable[..., Any], tree: Any, static: tuple, *rest: Any) -> Any:
    lasting = is_built_in((function, tree, static))
    return (_compile_built_in if lasting else _compile)(function, tree, static, *rest)

"""Compile functions ahead of their calls, so that compiling can be timed and shared."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import jax

_LOCK = threading.Lock()


class Compiler:
    """Calls compiled functions from any thread, and adds up the time spent compiling them."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __call__(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        with jax.enable_x64(True):
            leaves, tree = jax.tree.flatten(arguments)
            shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in map(jax.typeof, leaves))
            # Threads that need the same code wait for one compilation.
            with _LOCK:
                start = time.perf_counter()
                compiled = _compile(function, tree, shapes, tuple(static.items()))
                self.seconds += time.perf_counter() - start
            return jax.block_until_ready(compiled(*arguments))

    def split(self, elapsed: float) -> dict[str, float]:
        """Divide elapsed seconds into compiling and all the rest."""
        return {"compile": self.seconds, "sampling": elapsed - self.seconds}


def one_to_a_core(n_jobs: int) -> ThreadPoolExecutor:
    """Threads are enough, as compiled code runs outside Python's lock."""
    return ThreadPoolExecutor(min(n_jobs, os.cpu_count() or 1))


# Compiled code holds up to thousands of memory mappings, and Linux kills a process at 65,530.
@lru_cache(maxsize=40)
def _compile(function: Callable[..., Any], tree: Any, shapes: tuple, static: tuple) -> Any:
    return jax.jit(partial(function, **dict(static))).lower(*tree.unflatten(shapes)).compile()

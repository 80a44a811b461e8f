"""Compile functions ahead of their calls, so that compiling can be timed, shared and kept.

Whatever a user's code reads must take effect on their next call. So it is traced again for each
`Compiler`, which lasts no longer than a call, and JAX's cache on disk finds the compiled code by
what was traced. Only code that is all built in skips the tracing too, in this process and in later
ones, for as long as nothing that it can reach has changed.
"""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.stages import Compiled, Lowered
from jax.tree_util import PyTreeDef

from ppl_crosscat.devices import computing, devices
from ppl_crosscat.language.built_in import is_built_in
from ppl_crosscat.loops import WITH_SCATTERS, fusing
from ppl_crosscat.runner.code_cache import keeping_compiled_code, kept
from ppl_crosscat.runner.fingerprints import code_digest, files_digest, surroundings

_LOCK = threading.Lock()
# For a CPU. With the last, which later releases lack, code compiles sooner and runs as fast.
_QUICKLY = (
    ("xla_backend_optimization_level", 2),
    ("xla_cpu_prefer_vector_width", 512),
    *(("xla_cpu_use_fusion_emitters", False),) * (jax.__version_info__ < (0, 11)),
)
# Compiled code holds up to thousands of memory mappings, and Linux kills a process at 65,530.
_KEPT = 40
# JAX reuses its traces of inner functions, which may date from before or during a patch. It keeps
# apart those that were made under different values of this.
_tracing = jax.make_user_context()


class _Request(NamedTuple):
    function: Callable[..., Any]
    tree: PyTreeDef
    static: tuple[tuple[str, Any], ...]
    layouts: tuple[tuple[tuple[int, ...], Any], ...]  # each leaf's shape and dtype
    options: tuple[tuple[str, Any], ...]
    device: Any


class Compiler:
    """Calls compiled functions from any thread, and adds up the time spent compiling them."""

    def __init__(self) -> None:
        self.device, self._spent = devices()[0], [0.0]
        once = partial(_in_turn, lru_cache(maxsize=_KEPT)(_compile_or_reuse), self._spent)
        self._compile = lru_cache(maxsize=_KEPT)(once)  # so that a repeated call needs no lock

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
        with jax.enable_x64(True), jax.default_device(self.device):  # `running`, but quicker
            results = compiled(*arguments)
        return jax.block_until_ready(results)

    def prepare(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """The code for arguments like these, to be called while `running`."""
        return self._code(function, arguments, static, ())

    def _code(self, function: Callable, arguments: tuple, static: dict, options: tuple) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        layouts = tuple(map(_layout, leaves))
        return self._compile(
            _Request(function, tree, tuple(static.items()), layouts, options, self.device)
        )

    def put(self, arrays: Any) -> Any:
        with self.running():
            return jax.device_put(arrays)

    def running(self) -> AbstractContextManager[None]:
        return computing(self.device)

    def split(self, elapsed: float) -> dict[str, float]:
        """Divide elapsed seconds into compiling and all the rest."""
        return {"compile": self.seconds, "sampling": elapsed - self.seconds}


def _layout(leaf: Any) -> tuple[tuple[int, ...], Any]:
    try:
        return leaf.shape, leaf.dtype
    except AttributeError:  # a Python number
        return (), np.result_type(leaf)


def _in_turn(make: Callable[[_Request], Compiled], spent: list[float], asked: _Request) -> Compiled:
    """Threads that need the same code wait for one compilation."""
    with computing(asked.device), _LOCK:
        start = time.perf_counter()
        compiled = make(asked)
        spent[0] += time.perf_counter() - start
    return compiled


def _compile_or_reuse(asked: _Request) -> Compiled:
    code = asked.function, asked.tree, asked.static
    if is_built_in(code) and (digest := code_digest(code)) is not None:
        return _compile_built_in(asked, digest, surroundings(asked.device))
    lowered = _trace(asked)
    with keeping_compiled_code():
        return lowered.compile(dict(asked.options))


@lru_cache(maxsize=_KEPT)
def _compile_built_in(asked: _Request, digest: str, around: str) -> Compiled:
    source, in_tree = (
        (digest, files_digest(), asked.layouts),
        jax.tree.structure((_abstract(asked), {})),
    )
    # With every argument kept, the traced text says which of them the code takes.
    trace = partial(_trace, asked, keep_unused=True)
    with _tracing(digest):
        return kept(source, trace, in_tree, asked.device, dict(asked.options), around)


def _trace(asked: _Request, keep_unused: bool = False) -> Lowered:
    # A new partial each time, or JAX would reuse its own trace of the function.
    function = partial(asked.function, **dict(asked.static))
    with fusing(WITH_SCATTERS if asked.options else frozenset()):
        return jax.jit(function, keep_unused=keep_unused).lower(*_abstract(asked))


def _abstract(asked: _Request) -> tuple:
    return asked.tree.unflatten(jax.ShapeDtypeStruct(*layout) for layout in asked.layouts)

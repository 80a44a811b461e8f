"""Compiled code on disk, so that a later process need not compile it again."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


@contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Have JAX reuse its compilations across runs, unless the user has set that up already."""
    before = {name: jax.config.values[name] for name in (_FOLDER, _LEAST_SECONDS)}
    if ours := before[_FOLDER] is None:
        with suppress(OSError):  # a read-only home only costs time
            folder = platformdirs.user_cache_dir("ppl_crosscat", ensure_exists=True)
            _configure({_FOLDER: folder, _LEAST_SECONDS: 0.0})
    try:
        yield
    finally:
        if ours:
            _configure(before)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()

"""Compiled code on disk, so that a later process need not compile it again.

JAX keeps what it compiles under a key made from what was traced. Its own store is not used, as
that never replaces a damaged entry, and warns of it on every run. `kept` adds entries whose key
needs no tracing.
"""

import hashlib
import os
import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache  # the public module cannot be given a store
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered
from jax.tree_util import PyTreeDef

_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_MOST, _ENABLED = "jax_compilation_cache_max_size", "jax_enable_compilation_cache"
_DEFAULT_MOST = 2**30  # bytes
_ENDING = ".ppl_crosscat"
_DIGEST = 32  # bytes, at the start of an entry

_lock, _undo = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Have JAX reuse its compilations across runs. Uses may nest, and overlap across threads."""
    global _users
    with _lock:
        if _users == 0:
            _undo.enter_context(_store_in_use())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _undo.close()


def kept(
    source: object,
    trace: Callable[[], Lowered],
    in_tree: PyTreeDef,
    device: Any,
    options: dict[str, Any],
    around: object,
) -> Compiled:
    """What `trace` gives, compiled. Neither is done again for the same `source` and `around`.

    An entry for the source names the entry for what was traced, so an edit that leaves a trace
    as it was needs no compiling. Whatever fails in loading or storing only costs time.
    """

    def key(kind: str, *parts: object) -> str:
        return f"{kind}-{hashlib.sha256(repr((parts, options, around)).encode()).hexdigest()}"

    def load(code_key: str, out_tree: PyTreeDef) -> Compiled | None:
        with suppress(Exception):
            code = zlib.decompress(store.get(code_key) or b"")
            return deserialize_and_load(code, in_tree, out_tree, device.client, [device])
        return None

    with keeping_compiled_code():
        store: Any = compilation_cache._cache
        if not (isinstance(store, _Store) and jax.config.values[_ENABLED]):
            return trace().compile(options)
        with suppress(Exception):
            if found := load(*pickle.loads(store.get(key("source", source)) or b"")):
                return found
        lowered = trace()
        results, out_tree = jax.tree.flatten(lowered.out_info)
        code_key = key("code", lowered.as_text(), jax.tree.leaves(lowered.args_info), results)
        if (compiled := load(code_key, out_tree)) is None:
            # Code that JAX has loaded from its cache is saved without its kernels.
            with store.closed():
                compiled = lowered.compile(options)
            with suppress(Exception):
                store.put(code_key, zlib.compress(serialize(compiled)[0], 1))
        with suppress(Exception):
            store.put(key("source", source), pickle.dumps((code_key, out_tree)))
        return compiled


class _Store:
    """An entry that cannot be read or written only costs time, so nothing is said of it."""

    def __init__(self, folder: Path) -> None:
        self._path, self.grown = folder, False
        self._closed_to: set[int] = set()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """To this thread."""
        self._closed_to.add(threading.get_ident())
        try:
            yield
        finally:
            self._closed_to.remove(threading.get_ident())

    def get(self, key: str) -> bytes | None:
        if threading.get_ident() in self._closed_to:
            return None
        file = self._path / f"{key}{_ENDING}"
        try:
            entry = file.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(file)  # for `prune`
        code = entry[_DIGEST:]
        return code if hashlib.sha256(code).digest() == entry[:_DIGEST] else None

    def put(self, key: str, value: bytes) -> None:
        """It needs no lock, as an entry that is half written fails its digest."""
        if threading.get_ident() in self._closed_to:
            return
        file, self.grown = self._path / f"{key}{_ENDING}", True
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            file.write_bytes(hashlib.sha256(value).digest() + value)
        except OSError:
            with suppress(OSError):
                file.unlink()

    def prune(self, pattern: str, most: int) -> None:
        """Keep the entries that were used last, up to `most` bytes."""
        entries = []
        for file in self._path.glob(pattern):
            with suppress(OSError):  # another process may be pruning too
                entries.append((file.stat(), file))
        for stat, file in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            if (most := most - stat.st_size) < 0:
                with suppress(OSError):
                    file.unlink()


@contextmanager
def _store_in_use() -> Iterator[None]:
    before = {name: jax.config.values[name] for name in (_FOLDER, _LEAST_SECONDS)}
    if ours := before[_FOLDER] is None:
        folder = platformdirs.user_cache_dir("ppl_crosscat")
    elif not (folder := str(before[_FOLDER])) or "://" in folder:  # off, or JAX's to reach
        yield
        return
    store = _Store(Path(folder))
    _configure(store, {_FOLDER: folder, _LEAST_SECONDS: 0.0} if ours else {})
    try:
        yield
    finally:
        _configure(None, before)
        if store.grown:
            # A folder that the user named may hold other programs' files.
            most = jax.config.values[_MOST]
            store.prune("*" if ours else f"*{_ENDING}", _DEFAULT_MOST if most < 0 else most)


def _configure(store: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    compilation_cache._cache = store

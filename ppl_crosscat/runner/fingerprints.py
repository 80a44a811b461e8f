"""Name the code that tracing would give, without tracing.

The files on disk cannot say it, as a process may have patched a function or a constant, or
imported a file that has since been edited. So the live objects are followed, from a function to
every global that its code names and from a class to every attribute.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import jax
import jaxlib
import numpy as np
import numpyro
import scipy
from jax.tree_util import PyTreeDef

_PACKAGE = "ppl_crosscat"
_LIBRARIES = (jax, jaxlib, np, numpyro, scipy)
# What comes from these is known by its name and their version.
_TRUSTED = {*sys.stdlib_module_names, *(library.__name__ for library in _LIBRARIES)}
_TRUSTED |= {"pandas", "ml_dtypes"}
# Python's own records in a class, some of which change as it runs.
_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__orig_bases__",
    "__parameters__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}
# A class may compile things in one method and be traced in another. The compiler never is.
_COMPILER = f"{_PACKAGE}.runner.compiling"
_LOCKS = type(threading.Lock()), type(threading.RLock())
_CODE = ("code", "consts", "names", "varnames", "argcount", "kwonlyargcount", "flags")
_CACHE_OPTIONS = ("jax_compilation_cache_", "jax_persistent_cache_")


def code_digest(thing: object) -> str | None:
    """Of `thing` and all that it can reach; None if that is not all ours or our libraries'."""
    writer = _Writer(text := io.BytesIO())
    try:
        writer.dump(thing)
        for each in writer.reached:  # which grows meanwhile
            writer.dump(_class_parts(each) if isinstance(each, type) else _function_parts(each))
    except Exception:  # whatever cannot be described must be traced
        return None
    return hashlib.sha256(text.getvalue()).hexdigest()


@cache
def files_digest() -> str:
    """Of this package's source, for whatever code reads without naming it."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        with suppress(OSError):  # an editor's lock is a link to nothing
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def surroundings(device: Any) -> str:
    """All else that compiled code depends on."""
    versions = sys.version, device.client.platform_version, [x.__version__ for x in _LIBRARIES]
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    hardware = platform.machine(), features, device.platform, device.device_kind, device.id
    options = [x for x in sorted(jax.config.values.items()) if not x[0].startswith(_CACHE_OPTIONS)]
    validating = numpyro.distributions.Distribution._validate_args
    return repr((versions, hardware, options, validating, os.environ.get("XLA_FLAGS")))


class _Writer(pickle.Pickler):
    """Writes values as pickle does, and lists the functions and classes of ours among them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # or the text would depend on which equal values are one object
        self.reached: list[Any] = []
        self._places: dict[int, int] = {}

    def persistent_id(self, thing: Any) -> Any:
        if type(thing) in (str, int, tuple, bytes, list, dict):
            return None
        if isinstance(thing, type | FunctionType):
            return self._named(thing)
        if isinstance(thing, ModuleType):
            return thing.__name__
        if isinstance(thing, _LOCKS):
            return "lock"
        if isinstance(thing, ContextVar):  # ours are set only while something is being traced
            return thing.name
        if isinstance(thing, CodeType):
            return [getattr(thing, f"co_{part}") for part in _CODE]
        if isinstance(thing, PyTreeDef):
            return thing.node_data(), thing.children()
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, MappingProxyType):
            return dict(thing)
        if isinstance(thing, property):
            return thing.fget, thing.fset
        if isinstance(thing, cached_property):
            return [thing.func]
        if callable(thing) or isinstance(thing, classmethod):
            return _unwrapped(thing)
        return None

    def _named(self, thing: Any) -> Any:
        # Not a function's __module__, which functools.wraps copies to a user's wrapper.
        is_class = isinstance(thing, type)
        module = thing.__module__ if is_class else thing.__globals__.get("__name__", "")
        if (home := module.partition(".")[0]) in _TRUSTED or module == _COMPILER:
            wrapped = None if is_class else getattr(thing, "__wrapped__", None)
            return module, thing.__qualname__, wrapped
        if home != _PACKAGE and not home.startswith("namedtuple_"):
            raise pickle.PicklingError(f"{module}.{thing.__qualname__} is not built in")
        if id(thing) not in self._places:
            self._places[id(thing)] = len(self.reached)
            self.reached.append(thing)
        return module, thing.__qualname__, self._places[id(thing)]


def _unwrapped(thing: Any) -> Any:
    """A decorated function, which pickle would know only by its name."""
    if isinstance(thing, partial | MethodType):  # pickle shows what these have bound
        return None
    if hasattr(thing, "cache_info") and thing.__module__.startswith(_PACKAGE):
        raise pickle.PicklingError("It may remember what a patch gave")
    if isinstance(thing, jax.custom_jvp):
        return thing.fun, thing.jvp, thing.nondiff_argnums
    if isinstance(thing, jax.custom_vjp):
        return thing.fun, thing.fwd, thing.bwd, thing.nondiff_argnums
    return (type(thing), thing.__wrapped__) if hasattr(thing, "__wrapped__") else None


def _class_parts(kind: type) -> tuple:
    return kind.__bases__, {k: v for k, v in vars(kind).items() if k not in _BOOKKEEPING}


def _function_parts(function: FunctionType) -> tuple:
    names = list(dict.fromkeys(_names(function.__code__)))
    read = {name: function.__globals__[name] for name in names if name in function.__globals__}
    # Those that it imports as it runs.
    read |= {name: import_module(name) for name in names if name.startswith(f"{_PACKAGE}.")}
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [each for each in (*read.values(), *held) if isinstance(each, ModuleType)]
    members = []
    for module in modules:  # which grows by our own submodules
        members.append(own := {name: vars(module)[name] for name in names if name in vars(module)})
        if module.__name__.startswith(_PACKAGE):
            modules += [x for x in own.values() if isinstance(x, ModuleType) and x not in modules]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, vars(function), held, read, members


def _names(code: CodeType) -> Iterator[str]:
    """Of the globals and attributes that it and its inner functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)

"""Pickles that hold only numbers, text and records, and so can run no code.

A record is a NamedTuple or a dataclass, of this package or of the module of a sampler, its
`owner`. NumPy's own way of unpickling is not allowed, as it can build arrays of raw pointers.
"""

import dataclasses
import pickle
import sys
from typing import IO, Any

import jax
import numpy as np
from jax import Array

from ppl_crosscat.errors import ProgramError

_PLAIN = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset)


def dump(value: object, file: IO[bytes], owner: type) -> None:
    class Writer(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            return _reduce(value, owner)

    Writer(file, protocol=5).dump(value)


def load(file: IO[bytes], owner: type) -> Any:
    """Nothing is imported, and no record's own code is run."""

    def record(module: str, name: str, fields: dict[str, Any]) -> Any:
        if (kind := _record_type(module, name, owner)) is None:
            raise pickle.UnpicklingError(f"{module}.{name}")
        if issubclass(kind, tuple):
            return tuple.__new__(kind, [fields[name] for name in vars(kind)["_fields"]])
        built: Any = object.__new__(kind)
        for each in dataclasses.fields(built):
            object.__setattr__(built, each.name, fields[each.name])
        return built

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return {**_BUILDERS, "_record": record}[name]

    return Reader(file).load()


def _reduce(value: Any, owner: type) -> Any:
    kind = type(value)
    if kind in _PLAIN or any(value is builder for builder in _BUILDERS.values()):
        return NotImplemented
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _key, (np.asarray(jax.random.key_data(value)), str(jax.random.key_impl(value)))
    if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        value = np.asarray(value)
        order = "F" if value.flags.fnc else "C"
        flat = (value.T if order == "F" else value).ravel()
        return _array, (pickle.PickleBuffer(flat.data), value.dtype.str, value.shape, order)
    if isinstance(value, np.generic):
        return _scalar, (value.tobytes(), value.dtype.str)
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return _generator, (value.bit_generator.state,)
    if _record_type(kind.__module__, kind.__qualname__, owner) is not kind:
        raise ProgramError(
            f"The states and draws of {owner.__name__} must be plain data, and hold a "
            f"{kind.__name__}. A NamedTuple or dataclass must stand at the top of its module."
        )
    names = (
        kind._fields if isinstance(value, tuple) else [x.name for x in dataclasses.fields(value)]
    )
    return _record, (kind.__module__, kind.__qualname__, {x: getattr(value, x) for x in names})


def _record_type(module: str, name: str, owner: type) -> type | None:
    allowed = module.startswith("ppl_crosscat.") or module in (x.__module__ for x in owner.__mro__)
    kind = vars(sys.modules[module]).get(name) if allowed and module in sys.modules else None
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or "_fields" in vars(kind)):
        return kind
    return None


def _record(*_: Any) -> None:
    """Only a name in the file. `load` supplies the function."""


def _array(content: bytes, dtype: str, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def _scalar(content: bytes, dtype: str) -> np.generic:
    return np.frombuffer(content, dtype)[0]


def _generator(state: Any) -> np.random.Generator:
    generator = np.random.default_rng()
    generator.bit_generator.state = state
    return generator


def _key(data: Any, kind: str) -> Array:
    return jax.random.wrap_key_data(data, impl=kind)


# Saved fits hold these names, so they must never change.
_BUILDERS = {each.__name__: each for each in (_record, _array, _scalar, _generator, _key)}

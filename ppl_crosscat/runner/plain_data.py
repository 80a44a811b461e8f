"""Pickles that hold only numbers, text and records of listed classes, and so can run no code.

NumPy's own way of unpickling is not allowed, as it can build arrays of raw pointers.
"""

import pickle
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np


def dump(value: object, file: IO[bytes]) -> None:
    _Writer(file, protocol=5).dump(value)


def load(file: IO[bytes], records: Iterable[type]) -> Any:
    """A name in the file is only looked up among `records`. Nothing is imported."""
    known: list[Callable] = [*records, _array, _scalar, _generator]
    by_name = {(each.__module__, each.__qualname__): each for each in known}

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in by_name:
                raise pickle.UnpicklingError(f"{module}.{name}")
            return by_name[module, name]

    return Reader(file).load()


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            order = "F" if value.flags.fnc else "C"
            flat = (value.T if order == "F" else value).ravel()
            return _array, (pickle.PickleBuffer(flat.data), value.dtype.str, value.shape, order)
        if isinstance(value, np.generic):
            return _scalar, (value.tobytes(), value.dtype.str)
        if isinstance(value, np.random.Generator):
            return _generator, (value.bit_generator.state,)
        return NotImplemented


def _array(content: bytes, dtype: str, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def _scalar(content: bytes, dtype: str) -> np.generic:
    return np.frombuffer(content, dtype)[0]


def _generator(state: Any) -> np.random.Generator:
    generator = np.random.default_rng()
    generator.bit_generator.state = state
    return generator

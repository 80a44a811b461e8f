"""Arrays within tuples, lists, dicts and dataclasses. JAX's trees do not look into the last."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np


def map_arrays(change: Callable[..., Any], *values: Any) -> Any:
    def each(*leaves: Any) -> Any:
        if not _is_record(leaves[0]):
            return change(*leaves)
        record = copy.copy(leaves[0])
        for name in (field.name for field in dataclasses.fields(record)):
            parts = (getattr(leaf, name) for leaf in leaves)
            object.__setattr__(record, name, map_arrays(change, *parts))
        return record

    return jax.tree.map(each, *values)


def named_leaves(
    value: Any, name: str = "", within: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Each with its path. A list of numbers is one leaf."""
    parts: list[tuple[str, Any]]
    if id(value) in within or value is None:
        return
    if _is_record(value):
        parts = [(f".{x.name}", getattr(value, x.name, None)) for x in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        parts = sorted(((f"[{key!r}]", x) for key, x in value.items()), key=lambda part: part[0])
    elif isinstance(value, tuple) or (isinstance(value, list) and not all(map(np.isscalar, value))):
        parts = [(f"[{place}]", x) for place, x in enumerate(value)]
    else:
        yield name, value
        return
    for path, part in parts:
        yield from named_leaves(part, name + path, (*within, id(value)))


def numbers_in(value: Any) -> list[np.ndarray]:
    arrays = (np.asarray(leaf) for _, leaf in named_leaves(value) if not _is_key(leaf))
    return [array.astype(float) for array in arrays if array.dtype.kind in "biuf"]


def generators_in(value: Any) -> set[bytes | None]:
    """The states of NumPy's generators and JAX's keys. A raw key is a pair of uint32."""
    return {
        _content(leaf)
        for _, leaf in named_leaves(value)
        if isinstance(leaf, np.random.Generator)
        or _is_key(leaf)
        or (getattr(leaf, "dtype", None) == np.uint32 and leaf.shape[-1:] == (2,))
    }


def digest_of(value: Any) -> str:
    """Of the plain data in it. Functions and other objects are passed over."""
    digest = hashlib.sha256()
    for name, leaf in named_leaves(value):
        if (content := _content(leaf)) is not None:
            digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()


def _content(leaf: Any) -> bytes | None:
    if isinstance(leaf, np.random.Generator):
        return digest_of(leaf.bit_generator.state).encode()
    if isinstance(leaf, set | frozenset):
        return "".join(sorted(map(digest_of, leaf))).encode()
    if isinstance(leaf, int | range):  # it may be too large for NumPy
        return repr(leaf).encode()
    if isinstance(leaf, list):
        return b"".join(hashlib.sha256(_content(x) or b"").digest() for x in leaf)
    if isinstance(leaf, type) or not (np.isscalar(leaf) or hasattr(leaf, "__array__")):
        return None
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    if array.dtype == object:  # its bytes would be addresses
        return digest_of(array.tolist()).encode() if array.ndim else None
    return f"{array.dtype.str}{array.shape}".encode() + array.tobytes()


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)

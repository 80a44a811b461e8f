"""Telling our own code from a user's, which may read anything and so change between calls."""

import dataclasses
import inspect
from numbers import Number

from jax.tree_util import PyTreeDef

_LIBRARY_TYPES = (tuple, list, dict, type(None))


def is_built_in(thing: object) -> bool:
    """Whether it is made of nothing but plain values and this package's functions and classes.

    Such a thing traces to the same code for as long as it compares equal.
    """
    if thing is None or isinstance(thing, str | Number):
        return True
    if isinstance(thing, PyTreeDef):
        return is_built_in((thing.node_data(), *thing.children()))
    if isinstance(thing, tuple | list):  # JAX lists the keys of a dict
        return all(map(is_built_in, thing))
    if inspect.isfunction(thing):
        # Not by __module__, which functools.wraps copies to a user's wrapper.
        enclosed = tuple(cell.cell_contents for cell in thing.__closure__ or ())
        ours = _is_ours(thing.__globals__.get("__name__", ""))
        return ours and all(
            inspect.isfunction(x) and x is not thing and is_built_in(x) for x in enclosed
        )
    if isinstance(thing, type):
        return thing in _LIBRARY_TYPES or _is_ours(thing.__module__)
    if dataclasses.is_dataclass(thing) and is_built_in(type(thing)):
        compared = (field.name for field in dataclasses.fields(thing) if field.compare)
        return all(is_built_in(getattr(thing, name)) for name in compared)
    return False


def _is_ours(module: str) -> bool:
    return module.startswith("ppl_crosscat.")

"""Whether a computation uses labels for anything but to look values up.

Trials on random solutions would miss a rule for a rare kind of group, such as a lone member.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Literal

_FREE, _LABELS, _COMPUTED = range(3)  # of the labels; still labels; and anything else made of them
# They move labels about, or turn them into an index as `array[labels]` does.
_INDEXING = frozenset(
    """add broadcast_in_dim concatenate convert_element_type copy lt pad reshape rev select_n slice
    squeeze stack transpose""".split()  # noqa: SIM905
)


def only_looks_up(function: Callable[[Any], Any], labels: Any) -> Any:
    """The results of `function(labels)`, each replaced by whether that holds of it."""
    code, like = jax.make_jaxpr(function, return_shape=True)(labels)
    found = _follow(code.jaxpr, [_LABELS] * len(code.jaxpr.invars))
    return jax.tree.unflatten(jax.tree.structure(like), [kind == _FREE for kind in found])


def _follow(code: Any, given: list[int]) -> list[int]:
    kinds = dict(zip(code.invars, given, strict=True))

    def read(variables: list) -> list[int]:
        return [_FREE if isinstance(x, Literal) else kinds.get(x, _FREE) for x in variables]

    for operation in code.eqns:
        name, inputs = operation.primitive.name, read(operation.invars)
        kind = max(inputs, default=_FREE)
        if name == "jit" and kind:
            inner = operation.params["jaxpr"]
            results = _follow(getattr(inner, "jaxpr", inner), inputs)
        elif name in ("gather", "dynamic_slice") and kind < _COMPUTED:
            results = inputs[:1]
        else:
            results = [kind if name in _INDEXING or not kind else _COMPUTED] * len(
                operation.outvars
            )
        kinds.update(zip(operation.outvars, results, strict=True))
    return read(code.outvars)

"""What partition priors and cell families have in common."""

import inspect
from typing import Any, ClassVar, Self

import jax
import numpy as np

from ppl_crosscat.errors import ProgramError


class Part:
    """A piece of a hypothesis, whose attributes are numbers or arrays.

    Every subclass is a JAX pytree, so a new parameter value needs no new compilation. Text,
    functions and the attributes named in `static` are compiled in, and may set shapes.
    """

    static: ClassVar[tuple[str, ...]] = ()
    varies_by: ClassVar[str] = "feature"  # what an array of parameters runs over

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple]:
        fixed = {
            name: value
            for name, value in vars(self).items()
            if name in self.static or isinstance(value, str) or inspect.isfunction(value)
        }
        numbers = {name: value for name, value in vars(self).items() if name not in fixed}
        return list(numbers.values()), (tuple(numbers), tuple(fixed.items()))

    @classmethod
    def _unflatten(cls, layout: tuple, values: Any) -> Self:
        part = object.__new__(cls)
        vars(part).update(zip(layout[0], values, strict=True), **dict(layout[1]))
        return part

    def validate(self) -> None:
        """Refuse parameters that are out of range. Called again once computed ones are known."""

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("ppl_crosscat.")

    def is_concrete(self) -> bool:
        """Whether the parameters are known now, and not only when compiled code runs."""
        return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self))

    def require_positive(self, name: str, per_feature: bool = False) -> None:
        self.require(name, "a positive, finite number", lambda x: x > 0, int(per_feature))

    def require(self, name: str, what: str, test: Any = np.isfinite, most_axes: int = 0) -> None:
        """Refuse the attribute `name` unless it is finite and passes `test`."""
        value = getattr(self, name)
        where = f"{name} in {type(self).__name__}"
        if hasattr(value, "keys"):
            raise ProgramError(
                f"{where} has labels, which would be ignored. Give plain numbers in the order of "
                f"the table's features, as in [{name}[feature] for feature in table.features]."
            )
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            array = jax.numpy.asarray(value, float)
        else:
            given = np.asarray(value)
            if given.dtype.kind not in "iuf" or not np.all(np.isfinite(given) & test(given)):
                shown = np.array2string(given, threshold=6) if given.dtype.kind == "f" else value
                raise ProgramError(f"{where} must be {what}, not {str(shown).rstrip('.')}.")
            array = given.astype(float)  # type: ignore[assignment]
        if array.ndim > most_axes:
            allowed = f"one number or one per {self.varies_by}" if most_axes else "one number"
            raise ProgramError(f"{where} must be {allowed}; it has shape {array.shape}.")
        setattr(self, name, array)  # a list would not be a leaf of the pytree

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"

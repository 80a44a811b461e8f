"""What partition priors and cell families have in common."""

from typing import Any, Self

import jax
import numpy as np

from ppl_crosscat.errors import ProgramError


class Part:
    """A piece of a hypothesis whose attributes are all numbers or arrays.

    Every subclass is a JAX pytree, so a new parameter value needs no new compilation.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        return list(vars(self).values()), tuple(vars(self))

    @classmethod
    def _unflatten(cls, names: tuple[str, ...], values: Any) -> Self:
        part = object.__new__(cls)
        vars(part).update(zip(names, values, strict=True))
        return part

    def validate(self) -> None:
        """Refuse parameters that are out of range. Called again once computed ones are known."""

    def is_concrete(self) -> bool:
        """Whether the parameters are known now, and not only when compiled code runs."""
        return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self))

    def require_positive(self, name: str, per_feature: bool = False) -> None:
        value = getattr(self, name)
        where = f"{name} in {type(self).__name__}"
        if isinstance(value, jax.core.Tracer):
            return
        if hasattr(value, "keys"):
            raise ProgramError(
                f"{where} has labels, which would be ignored. Give plain numbers in the order of "
                f"the table's features, as in [{name}[feature] for feature in table.features]."
            )
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array > 0)):
            raise ProgramError(f"{where} must be a positive, finite number, not {value!r}.")
        if array.ndim > per_feature:
            allowed = "one number or one per feature" if per_feature else "one number"
            raise ProgramError(f"{where} must be {allowed}; it has shape {array.shape}.")
        setattr(self, name, array.astype(float))  # a list would not be a leaf of the pytree

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"

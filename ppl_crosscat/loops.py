"""Loop nests that XLA compiles to one kernel, and the pieces that they are written with.

By default each operation in a loop is dispatched by itself, which costs more than most of ours
do. Loops' bounds are values here, so one compilation serves many sizes and padding costs nothing.

Two habits keep such loops fast. A body does not both read a large array and write it, unless the
write needs all that was read: XLA would copy the array. And work that must be skipped depends on
its loop's count, or is under `when`: XLA lifts other work out, even from a loop that never runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import eval_jaxpr
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters.partial_eval import dce_jaxpr

Carry = TypeVar("Carry")
Arguments = ParamSpec("Arguments")

# XLA has its own code for these, or hands them to a library, and a kernel cannot call out.
_FUSIBLE = frozenset(
    """abs add add_any and argmax argmin asinh atan2 atanh bitcast_convert_type broadcast_in_dim
    ceil clamp clz closed_call concatenate cond convert_element_type copy cos cosh cumsum
    custom_jvp_call digamma div dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp exp2
    expm1 floor gather ge gt integer_pow iota is_finite jit le lgamma log log1p logistic lt max min
    mul ne neg not or pad population_count pow random_bits random_fold_in random_seed random_split
    random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape
    rev round rsqrt scan select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh slice split sqrt square squeeze stack stop_gradient sub tan
    tanh tile transpose unstack while xor""".split()  # noqa: SIM905
)
# Only the options with which we compile turn these into loops.
WITH_SCATTERS = _FUSIBLE | {"scatter", "scatter-add"}
_LIBRARY_SUM = 4096  # floats, from which a reduction is handed to a library

# The operations that a kernel may hold; none where nothing is to be fused, as within a kernel.
_allowed: ContextVar[frozenset[str]] = ContextVar("allowed", default=frozenset())


@contextmanager
def fusing(operations: frozenset[str] = _FUSIBLE) -> Iterator[None]:
    """Have `fused` take effect. It is off by default, as a caller's `vmap` could break a kernel."""
    token = _allowed.set(operations)
    try:
        yield
    finally:
        _allowed.reset(token)


def fused(function: Callable[Arguments, Carry]) -> Callable[Arguments, Carry]:
    """Compile it as one kernel. If some operation forbids that, the fused parts within it are."""

    @wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Carry:
        if not (allowed := _allowed.get()):
            return function(*arguments, **named)
        with fusing(frozenset()):
            code, like = jax.make_jaxpr(lambda: function(*arguments, **named), return_shape=True)()
        if not all(_is_fusible(each, allowed) for each in _operations(code.jaxpr)):
            return function(*arguments, **named)
        return jax.tree.unflatten(jax.tree.structure(like), _as_one_kernel(code))

    return call


def _as_one_kernel(code: Any) -> list[Array]:
    # XLA aborts on a kernel that does not read one of its inputs. So each is read, and barriers
    # keep XLA from dropping those reads, or copying a constant input into the kernel.
    def kernel(inputs: list[Any]) -> tuple[list[Array], list[Array]]:
        pairs = zip(inputs, code.consts, strict=True)
        every = [jnp.zeros(like.shape, like.dtype) if x is None else x for x, like in pairs]
        return eval_jaxpr(code.jaxpr, every), [x.ravel()[0] for x in inputs if x is not None]

    results = jax.jit(kernel)(
        lax.optimization_barrier([x if x.size else None for x in code.consts])
    )
    results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier(results)[0]


def pruned(function: Callable[[], Carry]) -> Carry:
    """Its result, without the operations that it does not need, which might keep a kernel apart."""
    code, like = jax.make_jaxpr(function, return_shape=True)()
    needed, _ = dce_jaxpr(code.jaxpr, [True] * len(code.jaxpr.outvars))
    return jax.tree.unflatten(jax.tree.structure(like), eval_jaxpr(needed, code.consts))


def _operations(code: Any) -> Iterator[Any]:
    for operation in code.eqns:
        yield operation
        for value in operation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if hasattr(inner, "eqns"):
                    yield from _operations(inner)


def _is_fusible(operation: Any, allowed: frozenset[str]) -> bool:
    if (name := operation.primitive.name).startswith("reduce_"):
        terms = operation.invars[0].aval
        if terms.size >= _LIBRARY_SUM and jnp.issubdtype(terms.dtype, jnp.floating):
            return False
    return name in allowed


def repeat(count: Any, step: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """`step(0, carry)`, and so on below `count`."""
    count = jnp.asarray(count, jnp.int32)
    start = jnp.int32(0), carry
    return lax.while_loop(lambda x: x[0] < count, lambda x: (x[0] + 1, step(*x)), start)[1]


def when(condition: Any, step: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """It may copy what it carries. For large arrays, `repeat` zero times or once."""
    return lax.cond(condition, step, lambda carry: carry, carry)


def get(array: Any, *index: Any) -> Array:
    """`array[index]`, for indices that are in range."""
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    part = lax.dynamic_slice(array, _corner(array, index), sizes, allow_negative_indices=False)
    return part.reshape(rest)


def row_of(array: Any, row: Any) -> Any:
    """`get`, for an array that may be None."""
    return None if array is None else get(array, row)


def put(array: Array, value: Any, *index: Any) -> Array:
    """`array.at[index].set(value)`, which XLA can then do in place."""
    value = jnp.broadcast_to(jnp.asarray(value, array.dtype), array.shape[len(index) :])
    return put_block(array, lax.expand_dims(value, range(len(index))), *index)


def put_block(array: Array, block: Array, *corner: Any) -> Array:
    start = _corner(array, corner)
    return lax.dynamic_update_slice(array, block, start, allow_negative_indices=False)


def add(array: Array, change: Any, *index: Any) -> Array:
    return put(array, get(array, *index) + change, *index)


def _corner(array: Any, index: tuple) -> list[Any]:
    # XLA clamps every index, which takes half the work without a sign.
    given = [lax.convert_element_type(i, np.uint32) for i in index]
    return given + [np.uint32(0)] * (array.ndim - len(index))


class Stream(NamedTuple):
    """Uniform numbers that can be read in any order, one at a time, in a few nanoseconds each.

    Each is a keyed hash of its number, so none depends on how large the arrays around it are.
    """

    low: Array
    high: Array

    @classmethod
    def of(cls, key: Array) -> Self:
        words = jax.random.key_data(key)
        return cls(words[0], words[1])

    def key(self) -> Array:
        return jax.random.wrap_key_data(jnp.stack(self), impl="threefry2x32")

    def part(self, number: Any) -> "Stream":
        """Another stream, independent of this one and of its other parts."""
        swapped = Stream(~self.high, self.low)
        return Stream(Stream(self.high, ~self.low)._word(number), swapped._word(number))

    def uniform(self, number: Any) -> Array:
        """Strictly between 0 and 1."""
        bits = min(jnp.finfo(jnp.result_type(float)).nmant - 1, 31)
        whole = (self._word(number) >> np.uint32(32 - bits)).astype(jnp.int32)
        return (whole.astype(float) + 0.5) * 2.0**-bits

    def logistic(self, number: Any) -> Array:
        uniform = self.uniform(number)
        return jnp.log(uniform / (1 - uniform))

    def below(self, limit: Any, number: Any) -> Array:
        return (self.uniform(number) * limit).astype(jnp.int32)

    def order(self, count: Any, room: int) -> Array:
        """A permutation of the first `count` of `room` places, by Fisher and Yates's shuffle."""

        def insert(item: Array, order: Array) -> Array:
            place = self.below(item + 1, item)
            return put(put(order, get(order, place), item), item, place)

        return repeat(count, insert, jnp.arange(room, dtype=jnp.int32))

    def _word(self, number: Any) -> Array:
        return _mix(_mix(jnp.asarray(number).astype(jnp.uint32) ^ self.low) + self.high)


def _mix(word: Array) -> Array:
    """Wellons's lowbias32: each bit of the input flips each bit of the output half the time."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        word = lax.mul(lax.bitwise_xor(word, word >> np.uint32(shift)), np.uint32(multiplier))
    return lax.bitwise_xor(word, word >> np.uint32(16))

"""Quadrature rules for a learner's gradient, made once from the examples and the test points.

An interval's posterior density f depends on its size w alone. So the mass of the intervals that
hold some points is the integral of f(w) m(w), where m is the room that they have to slide in.
f is interpolated on panels in log w, and each test point's m is integrated against the basis.
Unlike the closed form, this has no special cases, and no large terms that cancel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.polynomial import legendre
from scipy.special import expit, logit

from ppl_crosscat.data.trials import Examples
from ppl_crosscat.errors import InputError

ORDER = 16
SMALLEST = 1e-12  # size; below it, the density is continued as a power law
_EDGE = 1e-9  # how far an example at the end of its range is moved in
_SPAN = 18  # nats by which f may change across a panel
_NODES = legendre.leggauss(ORDER)[0]
_TO_BASIS = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1))
_FINE, _FINE_WEIGHTS = legendre.leggauss(ORDER + 4)
_CHUNK = 5000  # test points times panels


class Grid(NamedTuple):
    """For one set of examples. A second side is for the other category."""

    sizes: Float[Any, "sides panels order"]
    counts: Float[Any, " sides"]  # of examples
    weights: Float[
        Any, "sides test_points+1 panels order"
    ]  # the first row is for the examples alone
    point: Bool[
        Any, " sides"
    ]  # whether the examples coincide, so that sizes reach down to 0; or None
    inside: Bool[Any, "sides test_points"]  # whether each lies among the examples


def panels_needed(examples: Examples, two: str) -> int:
    """f is a sum of powers of w, from about 1 - examples up to phi."""
    if examples.other and two == "boundary":
        low, high = logit(_gap(examples))
        spans = [(high - low) * max(len(examples.target) + len(examples.other) + 2, 8)]
    else:
        both = bool(examples.other) and two == "independent"
        # Independent categories are compared where both are unlikely, which takes more digits.
        spans = [
            -np.log(max(side[-1] - side[0], SMALLEST)) * max(len(side) + 2, 8) * (1 + both)
            for side in examples[: 1 + both]
        ]
    return max(1, int(np.ceil(max(spans) / _SPAN)))


def build_grid(
    examples: Examples, at: np.ndarray, two: str, sides: int, panels: tuple[int, int]
) -> Grid:
    target, other = examples
    if other and two == "boundary":
        return _boundary(examples, at, sum(panels))
    low, high = 0.0, 1.0
    if other and two == "bounded":
        _require_apart(examples, "bounded", any(target[0] <= x <= target[-1] for x in other))
        low = max((x for x in other if x < target[0]), default=low)
        high = min((x for x in other if x > target[-1]), default=high)
    own = _interval(target, at, low, high, panels)
    if other and two == "bounded":
        own.weights[1:][((at <= low) & (low in other)) | ((at >= high) & (high in other))] = 0
    second = _interval(other, at, 0, 1, panels) if other and sides > 1 else own._replace(counts=0)
    return Grid(*map(np.stack, zip(*(own, second)[:sides], strict=True)))


def _interval(
    examples: tuple, at: np.ndarray, low: float, high: float, panels: tuple[int, int]
) -> Grid:
    margin = min(_EDGE, (high - low) / 4)
    first, last = np.clip([examples[0], examples[-1]], low + margin, high - margin)
    points = np.clip(at, low + margin / 1e6, high - margin / 1e6)
    left, right = np.minimum(first, [first, *points]), np.maximum(last, [last, *points])
    near, far = np.sort([left - low, high - right], axis=0)
    # The room rises with the size, stays level, and falls again.
    starts = (right - left)[:, None] + np.column_stack([0 * near, near, far])
    lengths = np.column_stack([near, far - near, near])
    levels = np.column_stack([0 * near, near, near])
    edges = np.linspace(np.log(max(last - first, SMALLEST)), np.log(high - low), panels[0] + 1)
    last_panel = edges[-1] - (edges[-1] - edges[-2]) * 0.25 ** np.arange(1, panels[1] + 1)
    edges = np.concatenate([edges[:-1], last_panel, edges[-1:]])
    pieces = starts, starts + lengths, levels, np.broadcast_to([1.0, 0.0, -1.0], starts.shape)
    weights = _integrate(pieces, edges, np.log, np.exp, lambda size: size)
    inside = (examples[0] <= at) & (at <= examples[-1])
    sizes = np.minimum(np.exp(_nodes(edges)), np.nextafter(1, 0))
    return Grid(sizes, len(examples), weights, last - first < SMALLEST, inside)


def _gap(examples: Examples) -> np.ndarray:
    left, right = sorted(examples)
    _require_apart(examples, "boundary", left[-1] >= right[0])
    return np.clip([left[-1], right[0]], _EDGE, 1 - _EDGE)


def _boundary(examples: Examples, at: np.ndarray, panels: int) -> Grid:
    (low, high), on_left = _gap(examples), examples.target[0] < examples.other[0]
    cut = np.clip([low if on_left else high, *at], low, high)[:, None]
    ends = (cut, high + 0 * cut) if on_left else (low + 0 * cut, cut)
    edges = np.linspace(logit(low), logit(high), panels + 1)
    weights = _integrate((*ends, 1 + 0 * cut, 0 * cut), edges, logit, expit, lambda x: x * (1 - x))
    sizes = expit(np.multiply.outer([1, -1] if on_left else [-1, 1], _nodes(edges)))
    counts, never = np.array(list(map(len, examples))), np.zeros((2, len(at)), bool)
    return Grid(sizes, counts, np.stack([weights, weights]), np.zeros(2, bool), never)


def _require_apart(examples: Examples, two: str, mingled: bool) -> None:
    if mingled:
        spans = (f"{side[0]:.3g} to {side[-1]:.3g}" for side in examples)
        raise InputError(
            f"With two={two} the categories' examples must not mingle, but on the unit scale they "
            f"span {' and '.join(spans)}. Use two=independent, or the gcm."
        )


def _nodes(edges: np.ndarray) -> np.ndarray:
    return edges[:-1, None] + np.diff(edges)[:, None] * (_NODES + 1) / 2


def _integrate(
    pieces: tuple, edges: np.ndarray, warp: Callable, unwarp: Callable, stretch: Callable
) -> np.ndarray:
    """Each basis function times a sum of linear pieces: (start, end, level at start, slope)."""
    rows, width = max(1, _CHUNK // len(edges)), np.maximum(np.diff(edges), 1e-300)[:, None]

    def some(start: Any, end: Any, level: Any, slope: Any) -> np.ndarray:
        lowest = unwarp(edges[0])
        a, b = (
            np.clip(warp(np.maximum(x, lowest)), edges[:-1, None], edges[1:, None])
            for x in (start, end)
        )
        places = a + (b - a) * (_FINE + 1) / 2
        sizes = unwarp(places)
        mass = (level + slope * (sizes - start)) * stretch(sizes) * (b - a) / 2 * _FINE_WEIGHTS
        local = np.clip(2 * (places - edges[:-1, None]) / width - 1, -1, 1)
        return np.einsum("qkpf,qkpfo->qpo", mass, legendre.legvander(local, ORDER - 1)) @ _TO_BASIS

    cuts = range(0, len(pieces[0]), rows)
    return np.concatenate([some(*(x[i : i + rows, :, None, None] for x in pieces)) for i in cuts])

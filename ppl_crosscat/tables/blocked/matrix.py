"""A table's statistics as one matrix, padded so that similar tables share compiled code."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import qr

from ppl_crosscat.arrays import padded
from ppl_crosscat.language.families.base import CellFamily, described
from ppl_crosscat.language.model import Model
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.blocked.linear import Columns, Linear
from ppl_crosscat.tables.posterior.scoring.plan import Plan, plans_of, usual_values

_LEAST_ROWS = 64
_ROWS_AT_ONCE = 4096
_LOCK = threading.Lock()
_MATRICES: "WeakKeyDictionary[Model, tuple[Matrix, dict]]" = WeakKeyDictionary()


class Layout(NamedTuple):
    """Each block's plan, and its number of features after padding."""

    plans: tuple[Plan, ...]
    widths: tuple[int, ...]

    def widened(self, families: tuple[CellFamily, ...], library: Any = np) -> list[CellFamily]:
        """With any arguments for each feature repeated for the padding."""

        def widen(n: int, width: int, leaf: Any) -> Any:
            if np.shape(leaf)[:1] != (n,):
                return leaf
            return library.pad(leaf, [(0, width - n)] + [(0, 0)] * (np.ndim(leaf) - 1), "edge")

        return [
            plan.conjugate(jax.tree.map(partial(widen, len(plan.columns), width), family))
            for plan, family, width in zip(self.plans, families, self.widths, strict=True)
        ]


class Matrix:
    """`rows` is (objects, columns): bytes if the statistics are small whole numbers."""

    def __init__(self, model: Model, call: Compiler) -> None:
        plans, values = plans_of(model), model.table.values
        # A family of the user's may hold arrays whose meaning only it knows.
        widths = [
            padded(len(plan.columns), 8, 4) if family.is_built_in else len(plan.columns)
            for plan, family in zip(plans, model.parts.families, strict=True)
        ]
        self.layout = Layout(plans, tuple(widths))
        self.places = np.empty(values.shape[1], int)  # of the table's features, in a mask
        for plan, start in zip(plans, np.cumsum([0, *widths]), strict=False):
            self.places[list(plan.columns)] = start + np.arange(len(plan.columns))
        n_columns = sum(plan.depth * n for plan, n in zip(plans, widths, strict=True))
        self.rows = np.zeros((padded(len(values), _LEAST_ROWS, 2), n_columns), np.int8)
        features = np.full(sum(widths), -1)
        features[self.places] = np.arange(len(self.places))
        blocks = zip(plans, np.split(features, np.cumsum(widths)[:-1]), strict=True)
        # Each column's feature, or -1 for padding.
        self.owners = np.concatenate([np.tile(own, plan.depth) for plan, own in blocks])
        self.constant, self._probes, start = 0.0, [], 0
        families = self.layout.widened(model.parts.families)
        for plan, family, width in zip(plans, families, widths, strict=True):
            own = slice(start, start := start + plan.depth * width)
            usual = usual_values(values, plan.columns, width)
            self._fill(own, family, _pieces(values, plan.columns, width), usual, call)
            statistics = self.rows[: len(values), own].reshape(len(values), plan.depth, width)
            self._probes.append(_probe(statistics, values, plan.columns, usual))

    @property
    def is_whole(self) -> bool:
        return self.rows.dtype == np.int8

    def columns(self, families: tuple[CellFamily, ...]) -> Columns:
        pairs = zip(self.layout.widened(families), self._probes, strict=True)
        return Columns(tuple(Linear(family, *probes) for family, probes in pairs))

    def mask(self, features: np.ndarray) -> np.ndarray:
        mask = np.zeros(sum(self.layout.widths), bool)
        mask[self.places] = features
        return mask

    def _fill(
        self, own: slice, family: CellFamily, pieces: Iterator, usual: np.ndarray, call: Compiler
    ) -> None:
        for start, piece in pieces:
            rows, constant, whole = call(_statistics, family, piece, usual)
            if self.is_whole and not whole:
                self.rows = self.rows.astype(float)
            room = self.rows[start : start + len(piece), own]
            room[:] = np.asarray(rows)[: len(room)]
            self.constant += float(constant)


def matrix_on(model: Model, call: Compiler) -> tuple[Matrix, Array]:
    """A model's matrix, and its rows on the caller's device. All chains share one copy."""
    with _LOCK:
        if model not in _MATRICES:
            _MATRICES[model] = Matrix(model, call), {}
        matrix, copies = _MATRICES[model]
        if call.device not in copies:
            copies[call.device] = call.put(matrix.rows)
        return matrix, copies[call.device]


def _pieces(values: np.ndarray, columns: tuple[int, ...], width: int) -> Iterator[tuple]:
    size = min(_ROWS_AT_ONCE, padded(len(values), _LEAST_ROWS, 2))
    for start in range(0, len(values), size):
        piece, some = np.full((size, width), np.nan), values[start : start + size, columns]
        piece[: len(some), : len(columns)] = some
        yield start, piece


def _statistics(family: CellFamily, values: Array, usual: Array) -> tuple[Array, Array, Array]:
    statistics, constants = described(family, values, usual)
    rows = statistics.swapaxes(0, 1).reshape(len(values), -1)
    constant = jnp.zeros(()) if constants is None else constants.sum()
    return rows, constant, (rows == rows.astype(jnp.int8)).all()


def _probe(
    statistics: np.ndarray, values: np.ndarray, columns: tuple[int, ...], usual: np.ndarray
) -> tuple[Any, Any, bool]:
    """The arguments of `Linear`."""
    _, depth, width = statistics.shape
    probes, chosen = np.tile(usual, (depth, 1)), np.zeros((width, depth, depth))
    counted = True
    for place, column in enumerate(columns):
        own = np.ascontiguousarray(statistics[:, :, place].T)
        counted = counted and bool((own * own == own).all() and own.sum(0).max() <= 1)
        # Counted statistics need no pivoting, which would be the slowest step of a start.
        rows = own.argmax(1) if counted else _pivots(own.astype(float))
        chosen[place, : len(rows)] = own[:, rows].T
        probes[: len(rows), place] = np.nan_to_num(values[rows, column], nan=usual[place])
    # Balanced first, or an outlier's square would swamp the digits of everything else.
    by_probe = _lengths(chosen, 2)
    by_statistic = _lengths(chosen / by_probe, 1)
    balanced = chosen / by_probe / by_statistic
    inverse = np.linalg.pinv(balanced, 1e-14)
    for _ in range(2):  # refinement makes its tiny entries accurate too
        inverse += inverse @ (np.eye(depth) - balanced @ inverse) @ balanced @ inverse
    return probes, inverse / (by_probe * by_statistic).swapaxes(1, 2), counted


def _pivots(statistics: np.ndarray) -> np.ndarray:
    """A typical cell, the largest, and then those that point furthest away from these.

    Extrapolating to the largest would lose digits, and so would relying on two outliers.
    """
    lengths = np.linalg.norm(statistics, axis=0)
    statistics /= np.where(lengths > 0, lengths, 1)
    if lengths.any():
        typical = np.argmax(lengths == np.quantile(lengths[lengths > 0], 0.5, method="lower"))
        statistics[:, typical] *= 4
        statistics[:, lengths.argmax()] *= 2
    return qr(statistics, mode="r", pivoting=True)[1][: len(statistics)]


def _lengths(array: np.ndarray, axis: int) -> np.ndarray:
    lengths = np.linalg.norm(array, axis=axis, keepdims=True)
    return np.where(lengths > 0, lengths, 1)

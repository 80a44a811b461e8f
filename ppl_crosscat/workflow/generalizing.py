"""One learner's generalization from given examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ppl_crosscat.data.read_trials import Range, checked_range
from ppl_crosscat.data.trials import Examples
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.generalization.learners.learner import Learner, unconstrained
from ppl_crosscat.generalization.learners.reading import read_learner
from ppl_crosscat.generalization.posterior.gradients import gradient, lay_out
from ppl_crosscat.generalization.setup import MOST_REFINED, NOT_SMOOTH
from ppl_crosscat.language.statements import Message
from ppl_crosscat.models.lookup import ModelLike, find_model, model_name
from ppl_crosscat.runner.compiling import Compiler

_TOLERANCE = 1e-8
_MAX_POINTS = 10_000


@dataclass(frozen=True, eq=False)
class Generalization:
    """`probability` says how likely each point of `at` is to be in the examples' category."""

    probability: np.ndarray
    at: np.ndarray
    examples: np.ndarray
    other: np.ndarray
    stimulus_range: Range
    learner: str
    settings: dict[str, Any]  # the arguments given, and the traits that the result depends on


def generalize(
    examples: ArrayLike,
    at: ArrayLike,
    learner: ModelLike = "mixed_sampling",
    arguments: Mapping[str, Any] | None = None,
    *,
    other: ArrayLike = (),
    stimulus_range: Range = (0.0, 1.0),
) -> Generalization:
    """How far a learner extends a category from its `examples`, given any of an `other` one.

    `arguments` set the program's arguments and traits. A trait that is not set takes the default
    at its site, or else its prior's mean.
    """
    low, high = ends = checked_range("stimulus_range", stimulus_range)
    given = [
        _points(*each, ends) for each in (("at", at), ("examples", examples), ("other", other))
    ]
    points, *sides = ((x - low) / (high - low) for x in given)
    if not 1 <= len(points) <= _MAX_POINTS:
        raise InputError(f"at must have 1 to {_MAX_POINTS:,} points.")
    program = find_model(learner)
    read, task = read_learner(program, arguments or {}), (Examples.of(*sides), tuple(points))
    with computing():
        individual = read.run(_default)
        traits = {name: float(site["value"]) for name, site in individual.sites.items()}
    settings = {**{name: traits[name] for name in individual.believing}, **(arguments or {})}
    # With the traits as arguments, other values need no new compilation.
    code, found = read_learner(program, read.arguments), np.full(len(points), np.inf)
    for refinement in range(MOST_REFINED + 2):
        layouts = lay_out([task], read.two, refinement)
        found, coarser = np.asarray(Compiler()(_gradient, layouts, traits, learner=code)), found
        if not np.isfinite(found).all():
            raise ProgramError(
                f"The learner's gradient is not defined with {settings}. Can its size prior hold "
                "these examples?"
            )
        if read.two is None or np.abs(found - coarser).max() < _TOLERANCE:
            name = model_name(learner)
            return Generalization(found, given[0], given[1], given[2], ends, name, settings)
    raise ProgramError(NOT_SMOOTH)


def _gradient(layouts: Any, traits: dict[str, Array], learner: Learner) -> Array:
    return gradient(learner.run(_default, traits).belief, jax.tree.map(itemgetter(0), layouts))


def _points(name: str, values: ArrayLike, ends: Range) -> np.ndarray:
    try:
        points = np.atleast_1d(np.array(values, float))
    except (TypeError, ValueError):
        points = np.zeros((0, 0))
    if points.ndim != 1:
        raise InputError(f"{name} must be a list of numbers, not {values!r:.60}.")
    if (wrong := ~((ends[0] <= points) & (points <= ends[1]))).any():
        raise InputError(
            f"{name} must be from {ends[0]:g} to {ends[1]:g}, but number {wrong.argmax() + 1} is "
            f"{points[wrong][0]:g}. For another scale, state the stimulus range."
        )
    return points


def _default(_: int, site: Message) -> Array:
    prior = site["fn"]
    try:
        value = prior.mean if site["infer"].get("default") is None else site["infer"]["default"]
    except NotImplementedError:
        value = np.nan
    return unconstrained(site, value) if np.isfinite(value) else np.zeros(())  # type: ignore[return-value]

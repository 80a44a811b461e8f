"""Each participant's trials as arrays of one shape, and their likelihood."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Int

from ppl_crosscat.data.trials import Trials
from ppl_crosscat.generalization.learners.learner import Individual
from ppl_crosscat.generalization.posterior.gradients import Task, gradient, lay_out


class People(NamedTuple):
    """Every array has participants first. A function below takes one participant's rows."""

    layouts: Any  # (tasks, ...)
    places: Int[Any, " trials"]  # among the test points of all their tasks
    responses: Any
    real: Bool[Any, " trials"]  # false for padding


def arrange(trials: Trials, two: str | None, refinement: int = 0) -> People:
    tasks: dict[Task, int] = {}
    frames = [frame for _, frame in trials.frame.groupby("participant", sort=False)]
    owned, spots = [], []
    for frame in frames:
        (which, seen), x = pd.factorize(frame["seen"]), frame["x"].to_numpy()
        point, own = np.zeros(len(x), int), []
        for number, examples in enumerate(seen):
            at, point[which == number] = np.unique(x[which == number], return_inverse=True)
            own.append(tasks.setdefault((trials.examples[examples], tuple(at)), len(tasks)))
        owned.append(own)
        spots.append((which, point))
    chosen, n_points = _padded(owned), max(len(at) for _, at in tasks)
    layouts = lay_out(list(tasks), two, refinement, chosen.size / len(tasks))
    counts = np.array(list(map(len, frames)))
    return People(
        jax.tree.map(lambda array: array[chosen], layouts),
        _padded([which * n_points + point for which, point in spots]),
        _padded([frame["response"].to_numpy() for frame in frames]),
        np.arange(counts.max()) < counts[:, None],
    )


def by_trial(trials: Trials, values: np.ndarray) -> np.ndarray:
    """From (..., participants, trials) to the order of the table."""
    who = trials.frame.groupby("participant", sort=False)
    return values[..., who.ngroup().to_numpy(), who.cumcount().to_numpy()]


def _padded(rows: list) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), "edge") for row in rows])


def predict(individual: Individual, person: People) -> Array:
    """The learner's probability on each trial."""
    gradients = jax.vmap(lambda layout: gradient(individual.belief, layout))(person.layouts)
    return gradients.ravel().at[person.places].get(mode="promise_in_bounds")


def trial_scores(individual: Individual, person: People) -> Array:
    return jnp.where(
        person.real, individual.respond(predict(individual, person)).log_prob(person.responses), 0
    )

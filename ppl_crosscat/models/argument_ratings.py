"""People's ratings of inductive arguments, as a noisy report of an account's strengths."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logit

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.questions.new_feature import checked_theta

_SUREST = 1 - 1e-6  # as a conclusion that is among its premises is certain


def argument_ratings(
    strengths: Callable[[Any], Any], scale: tuple[float, float], theta: float | None = None
) -> Callable[[Table], None]:
    """A program for a table with a row for each argument of `strengths`, in order.

    Each column is a rater, or a group's means, on the `scale` (lowest, highest). Ratings are linear
    in the log odds of the conclusion. `theta` is learned unless it is given.
    """
    fixed, (low, high) = None if theta is None else checked_theta(theta), scale
    if not low < high:
        raise InputError(f"scale must be (lowest, highest), not {scale!r}.")

    def ratings(table: Table) -> None:
        theta = numpyro.sample("theta", dist.Uniform(0, 1)) if fixed is None else fixed
        odds = logit(jnp.clip(strengths(theta), 1 - _SUREST, _SUREST))
        if len(odds) != len(table.objects):
            raise InputError(f"{len(odds)} arguments need as many rows, not {len(table.objects)}.")
        mean = numpyro.sample("mean", dist.Uniform(low, high))
        slope = numpyro.sample("slope", dist.HalfNormal((high - low) / 4))
        noise = numpyro.sample("noise", dist.HalfNormal((high - low) / 4))
        expected = mean + slope * (odds - odds.mean()) / jnp.sqrt(odds.var() + 1e-12)
        numpyro.sample("ratings", dist.Normal(expected[:, None], noise), obs=table.values)

    return ratings

"""The Generalized Context Model (Nosofsky 1986) on one dimension."""

import numpy as np
import numpyro
import numpyro.distributions as dist

from ppl_crosscat.data.trials import Examples
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.generalization.learners.beliefs import exemplars
from ppl_crosscat.generalization.learners.distributions import Respond, ratings


def gcm(examples: Examples, similarity: str = "exponential") -> Respond:
    """With specificity c, the similarity at distance d is exp(-c d), or exp(-(c d)^2)."""
    if similarity not in ("exponential", "gaussian"):
        raise ProgramError(f"similarity must be exponential or gaussian, not {similarity!r}.")
    hints = {"by_condition": True, "default": 10.0}
    c = numpyro.sample("specificity", dist.LogNormal(np.log(10), 1.0), infer=hints)
    bias = numpyro.sample("bias", dist.Uniform())
    noise = dist.Normal(0, 0.5**0.5 / c) if similarity == "gaussian" else dist.Laplace(0, 1 / c)
    exemplars("category", examples, noise, bias)
    return ratings()

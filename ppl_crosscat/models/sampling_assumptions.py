"""Learners who infer an interval (Navarro, Dry and Lee 2012; Vong et al. 2013).

Beta(phi, 2) on the size gives each interval a prior density in proportion to size^(phi - 1).
"""

from functools import partial

import numpyro
import numpyro.distributions as dist

from ppl_crosscat.data.trials import Examples
from ppl_crosscat.generalization.learners.beliefs import region
from ppl_crosscat.generalization.learners.distributions import MixedSampling, Respond, ratings


def weak_sampling(examples: Examples, two: str = "bounded") -> Respond:
    """Examples were chosen without regard to the category, and happened to be in it."""
    phi = numpyro.sample("phi", dist.Gamma(2.0, 1.0), infer={"default": 1.0})
    region("region", examples, dist.Beta(phi, 2.0), lambda left, right: dist.Uniform(0, 1), two)
    return ratings()


def strong_sampling(examples: Examples, two: str = "bounded") -> Respond:
    """Examples were drawn from the category."""
    phi = numpyro.sample("phi", dist.Gamma(2.0, 1.0), infer={"default": 1.0})
    region("region", examples, dist.Beta(phi, 2.0), dist.Uniform, two)
    return ratings()


def mixed_sampling(examples: Examples, two: str = "bounded") -> Respond:
    """Each example was sampled strongly with probability theta, and otherwise weakly."""
    theta = numpyro.sample("theta", dist.Uniform(), infer={"by_condition": True})
    phi = numpyro.sample("phi", dist.Gamma(2.0, 1.0), infer={"default": 1.0})
    region("region", examples, dist.Beta(phi, 2.0), partial(MixedSampling, theta), two)
    return ratings()


def conservative(examples: Examples, two: str = "bounded") -> Respond:
    """Mixed sampling, with each example counting for only a `weight` of itself."""
    theta = numpyro.sample("theta", dist.Uniform(), infer={"by_condition": True})
    phi = numpyro.sample("phi", dist.Gamma(2.0, 1.0), infer={"default": 1.0})
    weight = numpyro.sample("weight", dist.Uniform())
    region("region", examples, dist.Beta(phi, 2.0), partial(MixedSampling, theta), two, weight)
    return ratings()

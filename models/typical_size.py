"""A learner with another size prior: it expects a typical size, give or take a `spread`.

ppl-crosscat generalize --examples 0.4 0.5 --at 0.6 --learner models/typical_size.py
"""

from functools import partial

import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def typical_size(examples, spread=0.15, two="bounded"):
    theta = numpyro.sample("theta", dist.Uniform(), infer={"by_condition": True})
    typical = numpyro.sample("typical", dist.Beta(2, 2))
    size = dist.TruncatedNormal(typical, spread, low=0, high=1)
    cc.region("region", examples, size, partial(cc.MixedSampling, theta), two)
    return cc.ratings()

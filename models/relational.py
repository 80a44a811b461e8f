"""The infinite relational model (Kemp et al. 2006): the features are clustered too.

A kind of object has one rate for a whole cluster of features. `fit.same_group("cluster")` gives
the chance that two features share a cluster.

ppl-crosscat compare bugs_3_2 crosscat models/relational.py
"""

import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def relational(table, alpha=0.5, delta=0.25, sticks=12):
    prior = cc.DirichletProcess(alpha)
    kind = cc.partition("kind", table.objects, prior, sticks=sticks).assignments
    cluster = cc.partition("cluster", table.features, prior, sticks=sticks).assignments
    rate = numpyro.sample("rate", dist.Beta(delta, delta).expand([sticks, sticks]))
    numpyro.sample("cells", dist.Bernoulli(rate[kind[:, None], cluster]), obs=table.values)

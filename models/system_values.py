"""Each system has its own concentration and its own cell prior."""

import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def system_values(table, sticks=20):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5), sticks=sticks)
    with numpyro.plate("systems", sticks):
        alpha = numpyro.sample("alpha", dist.Gamma(1, 1))
        delta = numpyro.sample("delta", dist.Gamma(2, 4))
    prior = cc.DirichletProcess(alpha)
    categories = cc.partition("category", table.objects, prior, systems, sticks=sticks)
    cc.observe("cells", table, cc.ByType(delta[systems.assignments]), systems, categories)

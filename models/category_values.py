"""The categories of the first feature's system also explain a measurement of each object."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def category_values(table, sticks=20):
    sizes = np.linspace(-1, 1, len(table.objects))  # made up: put your own here
    prior = cc.DirichletProcess(0.5)
    systems = cc.partition("system", table.features, prior, sticks=sticks)
    categories = cc.partition("category", table.objects, prior, systems, sticks=sticks)
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([sticks]))
    sort = categories.assignments[systems.assignments[0]]
    numpyro.sample("size", dist.Normal(mean[sort], 0.5), obs=sizes)
    cc.observe("cells", table, cc.ByType(0.25), systems, categories)

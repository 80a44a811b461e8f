"""One concentration learned for both levels, and a delta learned for each feature.

ppl-crosscat fit bugs_3_2 --model models/learned_hyperparameters.py
"""

import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def learned_hyperparameters(table, typical_delta=0.25):
    alpha = numpyro.sample("alpha", dist.Gamma(2, 4))
    with numpyro.plate("features", len(table.features)):
        delta = numpyro.sample("delta", dist.Gamma(2, 2 / typical_delta))

    # NumPyro's own tools need a number of sticks that does not depend on alpha. A fit has no limit.
    prior = cc.DirichletProcess(alpha)
    systems = cc.partition("system", table.features, prior, sticks=30)
    categories = cc.partition("category", table.objects, prior, within=systems, sticks=30)
    cc.observe("cells", table, cc.ByType(delta), systems, categories)

"""Cells with no conjugate prior. The engine integrates the logit out by quadrature.

ppl-crosscat fit bugs_3_2 --model models/logit_normal.py --set scale=2
"""

import numpyro.distributions as dist

import ppl_crosscat as cc


class LogitNormal(cc.CellFamily):
    def __init__(self, mean, scale):
        self.mean, self.scale = mean, scale

    def prior(self):
        return {"logit": dist.Normal(self.mean, self.scale)}

    def likelihood(self, logit):
        return dist.Bernoulli(logits=logit)


def logit_normal(table, alpha=0.5, mean=0.0, scale=4.0):
    systems = cc.partition("system", table.features, cc.DirichletProcess(alpha))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), within=systems)
    cc.observe("cells", table, LogitNormal(mean, scale), systems, categories)

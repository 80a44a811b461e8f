"""A factor that depends on the assignments: the first two features tend to share a system.

ppl-crosscat fit bugs_3_2 --model models/soft_constraint.py --set strength=-3
"""

import numpyro

import ppl_crosscat as cc


def soft_constraint(table, strength=2.0, alpha=0.5, delta=0.25):
    systems = cc.partition("system", table.features, cc.DirichletProcess(alpha))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), within=systems)
    numpyro.factor("linked", strength * (systems.assignments[0] == systems.assignments[1]))
    cc.observe("cells", table, cc.BetaBernoulli(delta), systems, categories)

"""CrossCat with a concentration for each level, as a starting point for your own edits.

ppl-crosscat fit bugs_3_2 --model models/my_crosscat.py --set alpha_systems=2
"""

import ppl_crosscat as cc


def my_crosscat(table, alpha_systems=1.0, alpha_categories=0.5, delta=0.25):
    systems = cc.partition("system", table.features, cc.DirichletProcess(alpha_systems))
    prior = cc.DirichletProcess(alpha_categories)
    categories = cc.partition("category", table.objects, prior, within=systems)
    cc.observe("cells", table, cc.ByType(delta), systems, categories)

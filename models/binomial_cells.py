"""Each cell counts how many of several judges said yes (the paper's footnote 12).

ppl-crosscat fit counts.csv --model models/binomial_cells.py --set trials=4
"""

import ppl_crosscat as cc


def binomial_cells(table, trials=4, alpha=0.5, delta=0.25):
    systems = cc.partition("system", table.features, cc.DirichletProcess(alpha))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), within=systems)
    cc.observe("cells", table, cc.BetaBinomial(trials, delta), systems, categories)

"""Binary features beside measurements, each with its own cell family.

ppl-crosscat fit table.csv --model models/mixed_cells.py
"""

import ppl_crosscat as cc


def mixed_cells(table, alpha=0.5, delta=0.25):
    systems = cc.partition("system", table.features, cc.DirichletProcess(alpha))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), within=systems)

    frame = table.to_frame()
    binary = [name for name in frame if frame[name].dropna().isin([0, 1]).all()]
    if binary:
        cc.observe("flags", table, cc.BetaBernoulli(delta), systems, categories, features=binary)
    if len((rest := frame.drop(columns=binary)).columns):
        # A prior taken from the table suits any units, but flatters the evidence, as compare says.
        spread = rest.std(ddof=0).replace(0, 1).to_numpy()
        family = cc.Normal(rest.mean().to_numpy(), spread / 2, weight=0.25)
        cc.observe("sizes", table, family, systems, categories, features=list(rest))

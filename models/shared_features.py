"""A feature may depend on several systems, as "has blubber" does on mammal and on aquatic.

Features pick their systems from an Indian buffet, `systems_per_feature` of them on average. An
object has a feature only if its category in every one of those systems lets it.

ppl-crosscat compare bugs_3_2 crosscat models/shared_features.py
"""

import ppl_crosscat as cc


def shared_features(table, systems_per_feature=1.0, alpha=0.5, delta=0.25):
    systems = cc.overlap("system", table.features, cc.IndianBuffet(systems_per_feature))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), within=systems)
    cc.observe("cells", table, cc.NoisyAnd(delta), systems, categories)

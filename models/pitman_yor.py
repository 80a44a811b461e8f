"""Systems and categories with a long tail of small groups.

ppl-crosscat fit bugs_3_2 --model models/pitman_yor.py --set discount=0.5
"""

import ppl_crosscat as cc


def pitman_yor(table, alpha=0.5, discount=0.25, delta=0.25):
    prior = cc.PitmanYor(alpha, discount)
    systems = cc.partition("system", table.features, prior)
    categories = cc.partition("category", table.objects, prior, within=systems)
    cc.observe("cells", table, cc.ByType(delta), systems, categories)

"""One system is known in part: some of its features, and the categories of some objects.

`labels` are those of the table's first objects, with None for an unknown one. They hold in the
system of the first `shared` features, which are known to belong together.

ppl-crosscat fit bugs_3_2 --model models/known_labels.py --set "labels=['a', None, 'a', 'b']"
"""

import ppl_crosscat as cc


def known_labels(table, labels=("a", "a", None, "b"), shared=2, alpha=0.5, delta=0.25):
    if len(labels) > len(table.objects) or not 1 <= shared <= len(table.features):
        raise cc.InputError("labels and shared must fit within the table's objects and features.")
    together = dict.fromkeys(table.features[:shared], "taxonomy")
    named = dict(zip(table.objects, labels, strict=False))

    prior = cc.DirichletProcess(alpha)
    systems = cc.partition("system", table.features, cc.Known(together, prior))
    # Without feature=, the labels would hold in every system.
    partly_known = cc.Known(named, prior, feature=table.features[0])
    categories = cc.partition("category", table.objects, partly_known, within=systems)
    cc.observe("cells", table, cc.BetaBernoulli(delta), systems, categories)

"""Columns of labels that are answers from one list, which no one of them need use up."""

from collections.abc import Mapping

import numpy as np

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.parsing.cells import folded
from ppl_crosscat.data.scales import MAX_STEPS

_Labels = dict[str, str]  # each one's spelling, by what is left of it when folded


def shared_labels(columns: Mapping[str, Column]) -> dict[str, tuple[Column, np.ndarray]]:
    """For each column that shares its list, its type and the new code of each old one.

    A column joins a list that has most of its labels. One that has a single label, and joins
    none, gets the alternative to it, or that label would be certain.
    """
    lists: list[tuple[_Labels, list[str]]] = []
    for name in sorted(columns, key=lambda name: (-len(columns[name].labels), name)):
        own = {folded(label): label for label in columns[name].labels}
        for labels, members in lists:
            if 2 * len(own.keys() & labels) > len(own) and len(own | labels) <= MAX_STEPS + 1:
                labels.update(own | labels)
                members.append(name)
                break
        else:
            lists.append((own, [name]))
    found = {}
    for labels, members in lists:
        keys, spellings = sorted(labels), [labels[key] for key in sorted(labels)]
        if len(keys) == 1:
            spellings.append(f"not {spellings[0]}")
        elif len(members) == 1:
            continue
        shared = Column.labelled(spellings, own_levels=False)
        for name in members:
            found[name] = shared, np.array([keys.index(folded(x)) for x in columns[name].labels])
    return found

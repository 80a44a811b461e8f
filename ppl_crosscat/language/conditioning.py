"""Which of a model's data its evidence is of, and which it is conditional on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, ProgramError, suggestion
from ppl_crosscat.language.model import Block, Model
from ppl_crosscat.language.probing import changes_with
from ppl_crosscat.language.sites import Observed

ALL_CELLS = "cells"


class Explained(NamedTuple):
    """The data that an evidence is the probability of."""

    features: dict[str, bool]  # whether each is discrete
    sites: dict[str, Observed]


def site_names(given: Sequence[str] | str) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"given must be a list of the names of sites, not {given!r}.")
    return tuple(dict.fromkeys(names))


class Observing(Protocol):
    """A `Model`, or that of a general program."""

    @property
    def table(self) -> Table: ...
    @property
    def blocks(self) -> tuple[Block, ...]: ...
    @property
    def data_sites(self) -> tuple[str, ...]: ...
    @property
    def observed(self) -> dict[str, Observed]: ...


def data_sites(model: Observing) -> tuple[str, ...]:
    """Those that can be given."""
    blocks = (block.site for block in model.blocks)
    return tuple(dict.fromkeys([ALL_CELLS, *blocks, *model.data_sites]))


def discrete_features(table: Table, blocks: Sequence[Block]) -> dict[str, bool]:
    """Whether each of the blocks' features gets a probability, and not a density."""
    return {table.features[j]: block.discrete for block in blocks for j in block.columns}


def explained(model: Observing, given: Sequence[str] = ()) -> Explained:
    """All of a model's data, apart from the sites that are `given`."""
    known = data_sites(model)
    for name in given:
        if name not in known:
            raise InputError(
                f"given names {name!r}, which is not an observed site.{suggestion(name, known)} "
                f"The program observes: {', '.join(known)}."
            )
    blocks = [block for block in model.blocks if not {ALL_CELLS, block.site} & set(given)]
    features = discrete_features(model.table, blocks)
    for name in model.data_sites:
        if name not in given and name not in model.observed:
            raise ProgramError(
                f"Site {name!r} is scaled, or observes a value that depends on a sampled one, "
                "so it is not the probability of any data. Put the data itself in obs=; or "
                "make it part of the prior, with numpyro.factor or by naming it in given."
            )
    sites = {name: data for name, data in model.observed.items() if name not in given}
    if not features and not sites:
        raise InputError("Every observed site is given, which leaves no data to explain.")
    return Explained(features, sites)


def normaliser(model: Model, data: Explained) -> Model | None:
    """The model without that data, whose total weight the evidence is divided by.

    It is None if only normalised priors would be left, since their weight is 1.
    """
    table, own = model.table, model.own
    kept = [] if own is None else [name for name in own.observed if name not in data.sites]
    shown = [name for name in table.features if name not in data.features]
    if not kept and not shown:
        return None
    if own is not None and (shown or set(kept) & set(own.data_sites)):
        _require_unread(model, data, shown)
    without = replace(table, values=np.where(np.isin(table.features, shown), table.values, np.nan))
    if own is None or not (kept or model.has_values):
        return replace(model, table=without, own=None, quartiles=None, constrained=False)
    own = own.without(dict.fromkeys(data.sites, True))
    return replace(model, table=without, own=own, constrained=model.constrained and bool(kept))


def _require_unread(model: Model, data: Explained, shown: list[str]) -> None:
    """Dropping a site sums its values out only if nothing that is given was computed from them."""
    assert model.own is not None
    changes = changes_with(model, data.features, data.sites)
    readers = [name for name in changes.sites if name in model.own.data and name not in data.sites]
    if data.sites:
        by_sites = changes_with(model, (), data.sites)
        readers += [name for name in by_sites.features if name in shown]
        readers += [name for name in by_sites.sites if name not in model.own.observed]
    if readers:
        raise ProgramError(
            f"The distribution of {readers[0]!r} is computed from data that is not given, which "
            "cannot then be summed out. Give that data too, or leave both out of given."
        )

"""Fitting the accounts that are to be set against people."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.model import Model
from ppl_crosscat.models.lookup import ModelLike, find_model, model_name
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.tables.procedures.listed import listable
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.workflow.candidates import named, share_arguments
from ppl_crosscat.workflow.fitting import fit
from ppl_crosscat.workflow.hypotheses import Hypothesis
from ppl_crosscat.workflow.samplers import can_enumerate

Accounts = Sequence[ModelLike | Fit] | Mapping[str, ModelLike | Fit]

PEOPLE = "people"


def fit_accounts(
    table: Table,
    models: Accounts,
    arguments: Mapping[str, Any] | None,
    seed: int,
    max_systems: int | None,
    options: dict[str, Any],
    method: str = "auto",
) -> dict[str, TableFit]:
    """Every model is checked before any is run."""
    given = named(models, lambda model: model.settings.model if isinstance(model, Fit) else None)
    if PEOPLE in given:
        raise InputError(f"A model cannot be named {PEOPLE!r}.")
    for name, model in given.items():
        if isinstance(model, Fit):
            difference = table.difference(model.table)
            if difference or model.table.objects != table.objects:
                why = difference or "its objects are in another order"
                raise InputError(f"The fit {name!r} is not of this table: {why}.")
    found = {name: find_model(m) for name, m in given.items() if not isinstance(m, Fit)}
    plans: dict[str, Callable[[], Any]] = {}
    for name, candidate in share_arguments(found, arguments).items():
        hypothesis, limit = Hypothesis.of(table, *candidate), None
        if not isinstance(hypothesis.read, Model):
            exact = hypothesis.read is None and listable(table.shape)
        else:
            # A prior that is not exchangeable has a limit of its own.
            limit = max_systems if hypothesis.read.parts.systems.exchangeable() else None
            exact = limit is not None or can_enumerate(hypothesis.read)
        exact = method == "exact" or (method == "auto" and exact)
        how: dict[str, Any] = {"method": "exact", "max_systems": limit} if exact else options
        hypothesis = replace(hypothesis, name=model_name(given[name]))
        plans[name] = partial(fit, table, hypothesis, seed=seed, **how)
    return {name: plans[name]() if name in plans else model for name, model in given.items()}

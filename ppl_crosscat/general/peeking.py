"""Whether a general program takes anything from the cells besides observing them."""

from collections.abc import Collection
from dataclasses import replace

import jax

from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.tracing import Data, Script, Values
from ppl_crosscat.general.unconstrained import free_like
from ppl_crosscat.language.probing import with_other_cells


def reads_cells(model: GeneralModel, features: Collection[str]) -> bool:
    """Whether its terms compile to other code when those features have other cells."""

    def code(script: Script) -> str:
        def terms(values: Values, data: Data) -> list:
            return [site.log_density for site in script.at(values, data).sites.values()]

        return jax.jit(terms).lower(values, model.data).as_text()

    with computing():
        values = jax.eval_shape(
            lambda: model.script.run(lambda _, *x: free_like(*x), model.data).free
        )
        try:
            other = code(replace(model.script, table=with_other_cells(model.table, features)))
        except InputError:  # it cannot even run without those values
            return True
        return code(model.script) != other


def require_unread(
    model: GeneralModel, dropped: Collection[str], features: Collection[str]
) -> None:
    """Dropping a site sums its values out only if nothing that is kept was computed from them."""
    kept = [name for name, about in model.sites.items() if about.role and name not in dropped]
    readers = [name for name in kept if model.sites[name].reads & set(dropped)]
    if readers and model.sites[readers[0]].role == "factor":
        raise ProgramError(
            f"The factor {readers[0]!r} reads data, and a factor is part of the prior. Put that "
            "term in the distribution of the site that observes the data."
        )
    given = [name for name in kept if model.sites[name].role == "data"]
    if not readers and given and features and reads_cells(model, features):
        readers = given
    if readers:
        raise ProgramError(
            f"The distribution of {readers[0]!r} is computed from data that is not given, which "
            "cannot then be summed out. Give that data too, or leave both out of given."
        )

"""Read any program into the model that the general sampler runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.reading.blocks import with_blocks
from ppl_crosscat.general.reading.conjugates import with_conjugates
from ppl_crosscat.general.reading.probes import Probes
from ppl_crosscat.general.reading.sites import read_sites
from ppl_crosscat.general.reading.symmetries import with_symmetries
from ppl_crosscat.general.tracing import Script
from ppl_crosscat.language.arguments import bind_arguments
from ppl_crosscat.language.execution import Program, program_name

MAX_CELLS = 200_000
_MOST_TABULATED = 30_000_000  # terms, over all of a site's options
_STATES = 20


def read_general(
    program: Program, table: Table, arguments: Mapping[str, Any], reason: str
) -> GeneralModel:
    """`reason` says why the faster samplers cannot run it."""
    bind_arguments(program, arguments)
    if table.values.size > MAX_CELLS:
        raise InputError(
            f"This program needs the general sampler, as {reason}. That takes at most "
            f"{MAX_CELLS:,} cells, and the table has {table.values.size:,}."
        )
    with computing():
        model = read_sites(Script(program, table, dict(arguments)), reason)
        _require_room(model)
        probes = Probes(model)
        _vet(model, probes)
        model = with_conjugates(model, probes)
        model = replace(model, quartiles={x: probes.quartiles[x] for x in model.continuous})
        return with_blocks(with_symmetries(model, probes), probes)


def _require_room(model: GeneralModel) -> None:
    for name in model.discrete:
        n_options = model.sites[name].n_options
        size = n_options * (model.n_terms(model.readers(name)) + n_options * model.n_terms([name]))
        if size > _MOST_TABULATED:
            raise InputError(
                f"Site {name!r} has too many values ({n_options:,}) for the general sampler on a "
                "table of this size. Give it fewer sticks, or fit a part of the table."
            )


def _vet(model: GeneralModel, probes: Probes) -> None:
    """A sampler would quietly avoid what is out of range, and the evidence would lose its share."""
    for name, values in model.data.items():
        if model.sites[name].discrete and not model.sites[name].owned:
            _refuse(model, name, np.nan_to_num(values) % 1 != 0)
        _refuse(model, name, np.all([x.terms[name] == -np.inf for x in probes.prior], axis=0))
    for _ in range(_STATES):
        if problem := probes(probes.state()).error.get():
            name = program_name(model.script.program)
            raise ProgramError(f"{name} reads past the end of an array: {problem}")
    for drawn in probes.prior:
        model.require_in_range(drawn.in_range)
    for name in probes.prior[0].terms:
        if any(np.isnan(x.terms[name]).any() for x in probes.prior):
            raise ProgramError(
                f"Site {name!r} is NaN for some solutions. Guard the case, such as a division by "
                "0 when there is one group, with jnp.where."
            )


def _refuse(model: GeneralModel, name: str, wrong: np.ndarray) -> None:
    if not wrong.any():
        return
    values, table, about = model.data[name], model.table, model.sites[name]
    place, where = np.unravel_index(wrong.argmax(), wrong.shape), ""
    if name in model.cells:
        row, column = divmod(int(model.cells[name][place].ravel()[0]), len(table.features))
        where = f"In row {table.objects[row]!r}, column {table.features[column]!r}: "
    kind = getattr(about.family, "__name__", "").removesuffix("Probs").removesuffix("Logits")
    raise InputError(
        f"{where}{values[place].ravel()[0]:g} cannot come from {kind} at site {name!r}. Correct "
        "the data, or give it a distribution that allows such values."
    )

"""Trace a hypothesis and read from it the model that the engine runs."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.ops.provenance import eval_provenance
from numpyro.primitives import Messenger

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, ProgramError, TruncationWarning, suggestion
from ppl_crosscat.language.families import CellFamily
from ppl_crosscat.language.primitives import Observation, Partition
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.language.statements import (
    STATEMENT,
    HiddenSite,
    Message,
    is_as_written,
    is_owned,
)

Program = Callable[..., Any]


class Level(NamedTuple):
    """One of a model's two partitions."""

    site: str
    prior: PartitionPrior
    n_items: int
    n_sticks: int
    truncation_error: float  # of the program's sticks; the engine does not use them


@dataclass(frozen=True)
class Model:
    """All that a program says, with its parameters worked out."""

    table: Table
    systems: Level
    categories: Level
    cells_site: str
    family: CellFamily


def program_name(program: Program) -> str:
    return getattr(program, "__name__", type(program).__name__)


def parameters_of(program: Program) -> tuple[dict[str, Any], bool]:
    """The arguments after the table with their defaults, and whether any others are taken."""
    parameters = list(inspect.signature(program).parameters.values())[1:]
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return {p.name: p.default for p in named}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def bind_arguments(program: Program, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check a program's arguments by name, and fill in its defaults."""
    name, (defaults, takes_any) = program_name(program), parameters_of(program)
    unknown = [key for key in arguments if key not in defaults]
    if unknown and not takes_any:
        raise ProgramError(
            f"{name} has no argument {unknown[0]!r}.{suggestion(unknown[0], defaults)} "
            f"It takes: {', '.join(defaults) or 'nothing but the table'}."
        )
    try:
        inspect.signature(program).bind("table", **arguments)
    except TypeError as error:
        raise ProgramError(f"Cannot call {name}(table, ...): {error}.") from None
    return {**defaults, **arguments}


def read_program(program: Program, table: Table, arguments: Mapping[str, Any]) -> Model:
    """Run `program` abstractly and collect its statements. Any other site is refused."""
    bind_arguments(program, arguments)
    reader = _Reader()

    def parts(latent: jax.Array) -> tuple[PartitionPrior, PartitionPrior, CellFamily]:
        reader.start(latent)
        with reader, warnings.catch_warnings():
            warnings.simplefilter("ignore", TruncationWarning)
            _call(program, table, arguments)
        cells = reader.observation(table)
        return cells.systems.prior, cells.categories.prior, cells.family

    with jax.enable_x64(True):
        sources = eval_provenance(parts, latent=0.0)
        cells = reader.observation(table)
        sites = (cells.systems.name, cells.categories.name, cells.name)
        for site, source in zip(sites, sources, strict=True):
            if any(jax.tree.leaves(source)):
                raise ProgramError(
                    f"The parameters of site {site!r} depend on sampled values, which "
                    "the engine cannot run. Compute them from the program's arguments."
                )
        found = cells.systems.prior, cells.categories.prior, cells.family
        if not all(part.is_concrete() for part in found):
            found = jax.jit(parts)(0.0)
    system_prior, category_prior, family = jax.tree.map(lambda x: np.asarray(x, float), found)
    for part in (system_prior, category_prior, family):
        part.validate()
    systems = _level(cells.systems, system_prior)
    return Model(table, systems, _level(cells.categories, category_prior), cells.name, family)


def _level(statement: Partition, prior: PartitionPrior) -> Level:
    error = prior.truncation_error(statement.n_draws, statement.n_sticks)
    return Level(statement.name, prior, len(statement.items), statement.n_sticks, error)


def _call(program: Program, table: Table, arguments: Mapping[str, Any]) -> None:
    try:
        program(table, **arguments)
    except InputError:
        raise
    except Exception as error:
        raise ProgramError.raised_in(program_name(program), error) from error


class _Reader(Messenger):
    """Gives every site a stand-in value, and keeps the statements that pass by."""

    def start(self, latent: jax.Array) -> None:
        self.latent = latent
        self.statements: list[Partition | Observation] = []
        self.sites: set[str] = set()

    def process_message(self, msg: Message) -> None:
        if msg["type"] == STATEMENT:
            if isinstance(msg["value"], HiddenSite):
                raise _changed(msg["value"])
            self.statements.append(msg["value"])
        elif is_owned(msg):
            self._stand_in(msg)
        elif msg["type"] != "plate":
            raise ProgramError(
                f"Site {msg.get('name', msg['type'])!r} was not made by partition() or observe(), "
                "and the engine runs no other sites. Remove it, or make it an argument."
            )

    def _stand_in(self, msg: Message) -> None:
        if not is_as_written(msg):
            raise _changed(msg["name"])
        if msg["name"] in self.sites:
            raise ProgramError(f"Two sites are named {msg['name']!r}; rename one.")
        self.sites.add(msg["name"])
        if msg["value"] is None:
            dtype = int if msg["fn"].support.is_discrete else float
            msg["value"] = jnp.full(msg["fn"].shape(), self.latent).astype(dtype)

    def observation(self, table: Table) -> Observation:
        observations = [s for s in self.statements if isinstance(s, Observation)]
        if len(observations) != 1:
            names = ", ".join(repr(s.name) for s in observations) or "none"
            raise ProgramError(f"A program must call observe() once; this one has {names}.")
        (cells,) = observations
        for statement in self.statements:
            if statement not in (cells, cells.systems, cells.categories):
                raise ProgramError(
                    f"Partition {statement.name!r} does not reach observe() as it was made. "
                    "Pass it on unchanged, or remove it."
                )
        difference = table.difference(cells.table)
        if (cells.table.objects, cells.table.features) != (table.objects, table.features):
            difference = difference or "it reorders them"
        if difference:
            raise ProgramError(
                f"Site {cells.name!r} must observe the table that the program was given, but does "
                f"not describe the same cells: {difference}. Change the table before fitting."
            )
        return cells


def _changed(site: str) -> ProgramError:
    return ProgramError(
        f"Site {site!r} is changed by a handler or plate around it, which the engine cannot run. "
        "Remove the handler."
    )

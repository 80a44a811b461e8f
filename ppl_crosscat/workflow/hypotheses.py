"""A model set against some data. Its program is read here, once for a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import (
    InputError,
    NeedsGeneralSampler,
    ProgramError,
    checked_seed,
    whole_number,
)
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.reading.read import read_general
from ppl_crosscat.generalization.learners.learner import is_learner
from ppl_crosscat.generalization.setup import Setup
from ppl_crosscat.language.arguments import bind_arguments
from ppl_crosscat.language.conditioning import Explained, explained
from ppl_crosscat.language.execution import Program, program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.procedures import is_procedure
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import (
    BUILT_IN_MODELS,
    ModelLike,
    find_model,
    find_program,
    model_name,
)
from ppl_crosscat.runner.settings import Settings, plain


@dataclass(frozen=True, eq=False)
class Hypothesis:
    name: str  # as it was given
    program: Program
    arguments: dict[str, Any]
    data: Table | Trials
    # Of a program on a table, of a learner, or None for a procedure.
    read: Model | GeneralModel | Setup | None

    @classmethod
    def of(
        cls,
        data: Table | Trials,
        model: "ModelLike | Hypothesis | None",
        arguments: Mapping[str, Any] | None,
        generative: bool = False,
        general: bool = False,
    ) -> "Hypothesis":
        """With `generative`, it must give the data a probability, which a procedure does not.

        With `general`, it is read for the general sampler even if a faster one could run it.
        """
        if isinstance(model, Hypothesis):
            return model
        if model is None:
            model = "mixed_sampling" if isinstance(data, Trials) else "crosscat"
        program, name, arguments = find_model(model), model_name(model), dict(arguments or {})
        if generative and (other := find_program(program)) is not program:
            program, name = other, program_name(other)
        if isinstance(data, Trials):
            return cls(name, program, arguments, data, Setup.of(data, program, arguments))
        if is_learner(program):
            raise ProgramError(
                f"{program_name(program)} is a learner, which is fitted to trials and not to a "
                "table. Read them with read_trials, or give the command --examples."
            )
        read = None if is_procedure(program) else read_any(program, data, arguments, general)
        return cls(name, program, arguments, data, read)

    @property
    def model(self) -> Model:
        """For work that needs a program which the fast samplers can run."""
        if isinstance(self.read, GeneralModel):
            raise ProgramError(
                f"This cannot be done with {self.name}, which needs the general sampler as "
                f"{self.read.reason}."
            )
        assert isinstance(self.read, Model)
        return self.read

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model leaves its program behind when it travels, and here has it again."""
        vars(self).update(state)
        if isinstance(self.read, Model):
            vars(self)["read"] = replace(self.read, source=(self.program, self.arguments))

    def settings(self, method: Any, seed: int, chains: int) -> Settings:
        """All but the effort."""
        arguments = self.arguments
        if isinstance(self.data, Table):
            arguments = bind_arguments(self.program, arguments)
        return Settings(
            model=self.name,
            built_in=BUILT_IN_MODELS.get(program_name(self.program)) is self.program,
            arguments=plain(arguments),
            method=method,
            seed=checked_seed(seed),
            chains=whole_number("chains", chains, 1, 1000),
            draws=1,
            stopped="requested",
        )


def read_any(
    program: Program, table: Table, arguments: Mapping[str, Any], general: bool = False
) -> Model | GeneralModel:
    reason = "its moves were asked for"
    if not general:
        try:
            return read_program(program, table, arguments)
        except NeedsGeneralSampler as obstacle:
            reason = str(obstacle)
    return read_general(program, table, arguments, reason)


def read_data(source: "TableLike | Trials") -> Table | Trials:
    return source if isinstance(source, Trials) else read_table(source)


def explained_by(read: Any, given: Sequence[str] = ()) -> Explained:
    """The data that the evidence of a `Model`, `Setup` or `Learner` is the probability of."""
    if isinstance(read, Model | GeneralModel):
        return explained(read, given)
    if given:
        raise InputError("given applies to a program on a table, and not to trials.")
    return Explained({"response": getattr(read, "learner", read).discrete}, {})

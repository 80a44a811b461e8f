"""The one place that picks among samplers, and among what goes with each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, ProgramError
from ppl_crosscat.general import imputing  # noqa: F401  It adds itself to `impute`.
from ppl_crosscat.general.annealing import GeneralEstimator
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.result import GeneralFit
from ppl_crosscat.general.sampling.moves import general_moves, is_general_move
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.generalization.evidence import ImportanceEstimator
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.generalization.sampling.sampler import TraitSampler
from ppl_crosscat.generalization.setup import Setup
from ppl_crosscat.language.attention import Attention
from ppl_crosscat.language.execution import program_name
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.priors import IndianBuffet
from ppl_crosscat.models.lookup import recorded_model
from ppl_crosscat.runner.evidence import EvidenceEstimator
from ppl_crosscat.runner.result import Fit, read_record
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.sampler import Run, Sampler
from ppl_crosscat.runner.sampler_fit import SamplerFit
from ppl_crosscat.tables.attention.enumeration import AttentionEnumeration
from ppl_crosscat.tables.attention.posterior import AttentionPosterior
from ppl_crosscat.tables.blocked.reach import is_large, obstacle
from ppl_crosscat.tables.blocked.sampler import (
    BLOCKED_MOVES,
    BlockedSampler,
    blocked_moves,
    is_blocked_move,
)
from ppl_crosscat.tables.checking.parts import without_posterior
from ppl_crosscat.tables.collapsed.moves.catalogue import find_moves, with_system_values
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler, require_collapsible
from ppl_crosscat.tables.evidence.annealing import AnnealingEstimator, suits
from ppl_crosscat.tables.evidence.estimator import PinningEstimator
from ppl_crosscat.tables.evidence.pinning import Pinning
from ppl_crosscat.tables.exact.enumeration import Enumeration, enumerable
from ppl_crosscat.tables.overlap.draws import OverlapDraws
from ppl_crosscat.tables.overlap.pinning import OverlapPinning
from ppl_crosscat.tables.overlap.posterior import OverlapPosterior
from ppl_crosscat.tables.overlap.sampler import OverlapSampler, overlap_moves
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.procedures.result import ProcedureFit
from ppl_crosscat.tables.procedures.sampler import ProcedureDraws, ProcedureSampler
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sampler import TableSampler
from ppl_crosscat.workflow.hypotheses import Hypothesis

Moves = Sequence[Callable | str] | None


def choose_sampler(hypothesis: Hypothesis, moves: Moves = None) -> Sampler:
    read, name = hypothesis.read, program_name(hypothesis.program)
    if isinstance(read, Model):
        return table_sampler(read, moves)
    if isinstance(read, GeneralModel):
        return GeneralSampler(read, general_moves(moves))
    if moves is not None:
        raise InputError(f"moves does not apply to {name}, which is not a program on a table.")
    if isinstance(read, Setup):
        return TraitSampler(read)
    assert isinstance(hypothesis.data, Table)
    return ProcedureSampler(hypothesis.data, hypothesis.program, hypothesis.arguments)


def asks_for_general(moves: Moves) -> bool:
    return isinstance(moves, list | tuple) and any(map(is_general_move, moves))


def table_sampler(model: Model, moves: Moves = None) -> TableSampler:
    """That of the moves given; or else the blocked one, if the table is large and it can run."""
    asked = isinstance(moves, list | tuple) and any(map(is_blocked_move, moves))
    if asked or (moves is None and is_large(model.table)):
        if not (reason := blocked_obstacle(model)):
            return BlockedSampler(Posterior(model), blocked_moves(moves))
        if asked:
            raise ProgramError(f"The moves for large tables cannot run this program: {reason}.")
        require_collapsible(model.table, f"This program, as {reason},")
    return collapsed_sampler(model, moves)


def collapsed_sampler(model: Model, moves: Moves = None) -> CollapsedSampler:
    """Whatever the table's size. Pinning is built on these samplers' moves."""
    posterior = posterior_of(model)
    if isinstance(posterior, OverlapPosterior):
        return OverlapSampler(posterior, overlap_moves(moves))
    chosen = find_moves(moves, model.constrained)
    if model.by_system is not None:
        chosen = with_system_values(chosen, next(iter(model.by_system.rows)))
    return CollapsedSampler(posterior, chosen)


def every_sampler(model: Model) -> list[TableSampler]:
    """Those that the program can get by default, on a table of any size."""
    blocked = [] if blocked_obstacle(model) else [BlockedSampler(Posterior(model), BLOCKED_MOVES)]
    return [collapsed_sampler(model), *blocked]


def blocked_obstacle(model: Model) -> str:
    return obstacle(model) or without_posterior(model)


def posterior_of(model: Model) -> Posterior:
    if isinstance(model.parts.systems, IndianBuffet):
        return OverlapPosterior(model)
    return (AttentionPosterior if isinstance(model.parts.systems, Attention) else Posterior)(model)


def enumeration_of(model: Model, max_systems: int | None = None) -> Enumeration:
    posterior = posterior_of(model)
    kind = AttentionEnumeration if isinstance(posterior, AttentionPosterior) else Enumeration
    return kind(posterior, max_systems)


def can_enumerate(model: Model, max_systems: int | None = None) -> bool:
    return enumerable(posterior_of(model), max_systems)


def estimator_for(fit: Fit, options: RunOptions, method: str = "auto") -> EvidenceEstimator:
    if isinstance(fit, TrialsFit):
        return ImportanceEstimator(fit, options)
    if isinstance(fit, GeneralFit):
        return GeneralEstimator(fit, options)
    assert isinstance(fit, TableFit)
    if method == "annealing" or (method != "pinning" and suits(fit)):
        return AnnealingEstimator(fit, options)
    kind = OverlapPinning if isinstance(fit.code, OverlapSampler) else Pinning
    return PinningEstimator(fit, kind, options)


def result_of(sampler: Sampler, run: Run, options: RunOptions) -> Any:
    """The kind of fit that the sampler makes."""
    kinds = {TableSampler: TableFit, GeneralSampler: GeneralFit}
    kinds |= {ProcedureSampler: ProcedureFit, TraitSampler: TrialsFit}
    kind: Any = next((kinds[base] for base in kinds if isinstance(sampler, base)), SamplerFit)
    return kind.of(sampler, run, options, find_code)


def saved_fit(tree: xr.DataTree) -> TableFit | TrialsFit | SamplerFit:
    """The kind of fit that a file holds."""
    if "chains" in tree:
        return SamplerFit.from_tree(tree, find_code)
    if "trials" in tree:
        return TrialsFit.from_tree(tree, find_code)
    if "latent" in tree:
        return GeneralFit.from_tree(tree, find_code)
    if read_record(tree, "settings").get("procedure"):
        return ProcedureFit.from_tree(tree, find_code, draws_type=ProcedureDraws)
    draws_type = OverlapDraws if "members" in tree["assignments"] else Draws
    return TableFit.from_tree(tree, find_code, draws_type=draws_type)


def find_code(fit: Fit, model: Any, arguments: Mapping[str, Any] | None, moves: Moves) -> Sampler:
    """The sampler of a fit, from what `with_code` was given or else from the fit's own names."""
    settings = fit.settings
    if isinstance(fit, SamplerFit):
        if not isinstance(model, Sampler):
            raise InputError(f"Pass the sampler {settings.model} again, as with_code(sampler).")
        return model
    model = model or recorded_model(settings.model, settings.built_in)
    arguments = {**settings.arguments, **(arguments or {})}
    general = isinstance(fit, GeneralFit)
    hypothesis = Hypothesis.of(fit.table, model, arguments, not settings.procedure, general)
    kind = hypothesis.read is None, isinstance(hypothesis.read, GeneralModel)
    if kind != (settings.procedure, general):
        raise InputError(f"This is not the model that made the fit ({settings.model}).")
    if isinstance(hypothesis.read, Model) and not settings.moves:
        sampler: Sampler = CollapsedSampler(posterior_of(hypothesis.read), ())
    else:
        sampler = choose_sampler(hypothesis, moves or settings.moves or None)
    return sampler.refined(settings.refinement) if settings.refinement else sampler

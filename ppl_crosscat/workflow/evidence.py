"""The marginal likelihood of some data under a hypothesis, with an error that can be trusted."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from ppl_crosscat.data.read import TableLike
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.general.enumeration import Listing, obstacle_to_listing
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.peeking import reads_cells, require_unread
from ppl_crosscat.language.conditioning import Explained, normaliser, site_names
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.probing import priors_from_cells
from ppl_crosscat.models.lookup import ModelLike
from ppl_crosscat.runner.evidence import MAX_RELIABLE_ERROR, Evidence, estimate_evidence
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.sampler import Sampler
from ppl_crosscat.tables.collapsed.sampler import require_collapsible
from ppl_crosscat.workflow.fitting import fit_by_sampling, fit_exactly, fit_reduced
from ppl_crosscat.workflow.hypotheses import Hypothesis, explained_by, read_data
from ppl_crosscat.workflow.samplers import (
    can_enumerate,
    choose_sampler,
    collapsed_sampler,
    enumeration_of,
    estimator_for,
)

Method = Literal["auto", "exact", "estimate", "pinning", "annealing"]


@dataclass(frozen=True)
class EvidenceOptions:
    """As in `evidence`."""

    method: Method = "auto"
    target_error: float = 0.1
    seed: int = 0
    chains: int = 4
    max_sweeps: int | None = None

    def __post_init__(self) -> None:
        check_method(self.method)
        error = self.target_error
        if not (isinstance(error, int | float) and 0 < error <= MAX_RELIABLE_ERROR):
            raise InputError(
                f"target_error must be above 0 and at most {MAX_RELIABLE_ERROR}, not {error!r}."
            )
        whole_number("chains", self.chains, 3, 1000)
        if self.max_sweeps is not None:
            whole_number("max_sweeps", self.max_sweeps, 1)


def check_method(method: str) -> None:
    if method not in get_args(Method):
        raise InputError(
            f"method must be 'auto', 'exact', 'estimate', 'pinning' or 'annealing', not {method!r}."
        )


def evidence(
    table: "TableLike | Trials",
    model: ModelLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    given: Sequence[str] = (),
    method: Method = "auto",
    target_error: float = 0.1,
    seed: int = 0,
    chains: int = 4,
    max_sweeps: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Evidence:
    """Compute the marginal likelihood: exactly where that is quick, or else by estimate.

    It is the probability of the table's cells together with any data that the program observes.

    Args:
        table, model, arguments, seed, progress, executor: As in `fit`.
        given: Observed sites to condition on instead. "cells" is the whole table.
        method: "auto", or "exact" or "estimate" to force one. For a table, "pinning" and
            "annealing" also force the estimator.
        target_error: The standard error, in nats, at which an estimate stops.
        chains: The independent replicates of an estimate; at least 3.
        max_sweeps: Each chain's budget for converging. Estimating may then take as many again,
            or 60,000 if that is more.
    """
    options, data = RunOptions(progress, None, executor), read_data(table)
    asked = EvidenceOptions(method, target_error, seed, chains, max_sweeps)
    if isinstance(data, Table):
        require_collapsible(data, "The evidence")
    hypothesis = Hypothesis.of(data, model, arguments, generative=True)
    return evidence_of(hypothesis, site_names(given), asked, options)


def evidence_of(
    hypothesis: Hypothesis, given: tuple[str, ...], asked: EvidenceOptions, options: RunOptions
) -> Evidence:
    data = explained_by(hypothesis.read, given)
    if isinstance(read := hypothesis.read, Model | GeneralModel):
        if isinstance(read, Model):
            result = _of_table(hypothesis, data, asked, options)
            peeking = tuple(x for x in priors_from_cells(read) if x in data.features)
        else:
            result = _of_general(hypothesis, read, data, asked, options)
            peeking = tuple(data.features) if reads_cells(read, data.features) else ()
        note = f"{result.note} {_scope(data, given)}".strip()
        result = replace(result, note=note, given=given, priors_from_cells=peeking)
    elif asked.method not in ("auto", "estimate"):
        raise InputError(f"The evidence of trials is always an estimate, and not {asked.method!r}.")
    else:
        result = _estimated(hypothesis, choose_sampler(hypothesis), asked, options)
    return replace(result, seconds=time.perf_counter() - options.began)


def _of_table(
    hypothesis: Hypothesis, data: Explained, asked: EvidenceOptions, options: RunOptions
) -> Evidence:
    model = hypothesis.model
    if asked.method == "annealing" and model.departure:
        raise InputError(f"The method 'annealing' cannot run this program, as {model.departure}.")
    divisor = normaliser(model, data)
    if divisor is not None and not can_enumerate(divisor):
        # Two estimates share the error.
        asked = replace(asked, target_error=asked.target_error / 2**0.5)
    if uses_exact(model, asked.method):
        result = _exact(hypothesis, asked, options)
    else:
        result = _estimated(hypothesis, collapsed_sampler(model), asked, options)
    if divisor is None:
        return result
    if can_enumerate(divisor):
        return _divided(result, enumeration_of(divisor).probabilities().log_evidence, 0.0)
    reduced = fit_reduced(divisor, hypothesis.name, asked.seed, asked.chains, options)
    weight = estimate_evidence(estimator_for(reduced, options), reduced, asked.target_error)
    return _divided(result, weight.log_evidence if weight.reliable else np.nan, weight.error)


def _of_general(
    hypothesis: Hypothesis,
    model: GeneralModel,
    data: Explained,
    asked: EvidenceOptions,
    options: RunOptions,
) -> Evidence:
    if asked.method == "pinning":
        raise InputError(f"The method 'pinning' cannot run this program, as {model.reason}.")
    features = model.table.features
    dropped = [
        *data.sites,
        *(x.site for x in model.blocks if features[x.columns[0]] in data.features),
    ]
    weighed = [
        *model.with_role("factor"),
        *(x for x in model.with_role("data") if x not in dropped),
    ]
    if weighed:
        require_unread(model, dropped, data.features)
    listable = not obstacle_to_listing(model)
    if weighed and not listable:
        asked = replace(asked, target_error=asked.target_error / 2**0.5)
    if asked.method == "exact" or (asked.method == "auto" and listable):
        result = _exact(hypothesis, asked, options)
    else:
        result = _estimated(hypothesis, choose_sampler(hypothesis), asked, options)
    if not weighed:
        return result
    reduced = result.fit.code.without(dict.fromkeys(dropped, True))
    if listable:
        return _divided(result, Listing(reduced).log_evidence, 0.0)
    weight = _estimated(hypothesis, reduced, asked, options)
    return _divided(result, weight.log_evidence if weight.reliable else np.nan, weight.error)


def _exact(hypothesis: Hypothesis, asked: EvidenceOptions, options: RunOptions) -> Evidence:
    exact = fit_exactly(hypothesis, hypothesis.settings("exact", asked.seed, 4), options)
    value = exact.log_evidence
    assert value is not None
    return Evidence(value, 0.0, "exact", True, value, "Exact.", exact)


def _estimated(
    hypothesis: Hypothesis, sampler: Sampler, asked: EvidenceOptions, options: RunOptions
) -> Evidence:
    settings = hypothesis.settings("mcmc", asked.seed, asked.chains)
    sampled = fit_by_sampling(sampler, settings, options, max_sweeps=asked.max_sweeps)
    return estimate_evidence(
        estimator_for(sampled, options, asked.method), sampled, asked.target_error
    )


def _scope(data: Explained, given: tuple[str, ...]) -> str:
    if not data.sites and not given:
        return ""
    parts = [*(["the cells"] if data.features else []), *map(repr, data.sites)]
    condition = f", given {', '.join(map(repr, given))}" if given else ""
    return f"It is the probability of {' and '.join(parts)}{condition}."


def _divided(joint: Evidence, log_weight: float, error: float) -> Evidence:
    """Divide out the total weight of the factors and of what is given; NaN if it is not known."""
    if np.isnan(log_weight):
        note = (
            "Unreliable, with no bound: the total weight of the factors and the given sites was "
            "not found."
        )
        unbounded = replace(joint, log_evidence=-np.inf, lower_bound=-np.inf, reliable=False)
        # The runs estimated the undivided weight, which is not the evidence.
        return replace(unbounded, note=note, replicates=())
    bound = joint.lower_bound - log_weight - 3 * error
    return replace(
        joint,
        log_evidence=joint.log_evidence - log_weight if joint.reliable else bound,
        error=float(np.hypot(joint.error, error)),
        lower_bound=bound,
        replicates=tuple(value - log_weight for value in joint.replicates),
    )


def uses_exact(model: Model, method: str) -> bool:
    """Whether to enumerate."""
    return method == "exact" or (method == "auto" and can_enumerate(model))

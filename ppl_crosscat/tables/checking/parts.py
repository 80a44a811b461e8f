"""Testing a model's priors and cell families against their own generative sites."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ppl_crosscat.devices import computing
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.finding import Finding
from ppl_crosscat.language.execution import Parts
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.checking.families import check_marginal, check_posterior
from ppl_crosscat.tables.checking.priors import check_prior
from ppl_crosscat.tables.posterior.scoring.plan import plans_of


def check_parts(model: Model, seed: int) -> Iterator[Finding]:
    versions = _versions(model)
    for site, priors in _priors(model, versions):
        yield check_prior(site, priors, seed)
    for index, plan in enumerate(plans_of(model, True)):
        site, families = model.blocks[index].site, [parts.families[index] for parts in versions]
        yield from check_marginal(site, plan, families, seed)
        yield from check_posterior(site, plan, families, seed)


def require_consistent_parts(model: Model) -> None:
    """A user's own maths that contradicts itself would give converged and wrong numbers."""
    findings = [
        check_prior(site, priors, 0)
        for site, priors in _priors(model, [model.parts])
        if not priors[0].is_built_in
    ]
    plans = plans_of(model)
    for block, plan, family in zip(model.blocks, plans, model.parts.families, strict=True):
        if family.is_conjugate and not family.is_built_in:
            findings += check_marginal(block.site, plan, [family], 0, vague_passes=True)
    for subject, passed, detail in findings:
        if not passed:
            raise ProgramError(f"{subject}: {detail}")


def without_posterior(model: Model) -> str:
    """In words, a family of the user's whose parameters cannot be drawn; else nothing."""
    for block, plan, family in zip(
        model.blocks, plans_of(model), model.parts.families, strict=True
    ):
        if family.is_conjugate and not family.is_built_in:
            finding = next(check_posterior(block.site, plan, [family], 0), None)
            if finding is None or not finding.passed:
                return f"{type(family).__name__} has no posterior() that agrees with log_marginal()"
    return ""


def _versions(model: Model) -> list[Parts]:
    """The parts at the three quartiles of any learned values."""
    if model.own is None or model.quartiles is None or not model.has_values:
        return [model.parts]
    systems = (None, None) if model.by_system is None else model.by_system.quartiles[::2]
    with computing():
        each = zip(model.quartiles[::2], systems, strict=True)
        others = [model.own.evaluate(free, None, system).parts for free, system in each]
    return [model.parts, *jax.tree.map(lambda x: np.asarray(x, float), others)]


def _priors(model: Model, versions: list[Parts]) -> Iterator[tuple[str, list[PartitionPrior]]]:
    for index, level in enumerate((model.systems, model.categories)):
        priors: list[Any] = [parts[:2][index].exchangeable() for parts in versions]
        if priors[0] is not None:
            yield level.site, priors

"""What independent runs suggest when an evidence is not reliable. None of it is certified."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl_crosscat.runner.evidence import Evidence


class Estimate(NamedTuple):
    """A log evidence and the range of its runs. A reliable one stands for itself."""

    model: str
    estimate: float
    lowest: float
    highest: float
    runs: int  # that gave an estimate; 0 if the evidence is reliable


class EstimatedLead(NamedTuple):
    """Of the first of `models` over the second. It is neither a Bayes factor nor a bound."""

    lead: float
    order_in_doubt: bool  # whether another model's range reaches the first's
    models: tuple[Estimate, ...]  # highest first
    left_out: tuple[str, ...]  # as fewer than two of their runs gave an estimate

    def in_words(self) -> str:
        first, second, *_ = self.models
        ranges = [
            f"the {x.runs} runs of {x.model} gave {x.lowest:.1f} to {x.highest:.1f}"
            for x in self.models
            if x.runs
        ]
        sentences = [
            f"Not certified: by the estimates of independent runs, {first.model} is ahead of "
            f"{second.model} by about {self.lead:.1f} nats; {', and '.join(ranges)}."
        ]
        if self.order_in_doubt:
            sentences.append("The ranges overlap, so even the order is in doubt.")
        if self.left_out:
            sentences.append(f"There is no estimate for {', '.join(self.left_out)}.")
        return " ".join([*sentences, "Runs that miss a mode can all fall short."])


def estimated_lead(evidence: Mapping[str, Evidence]) -> EstimatedLead | None:
    """None unless two models have estimates, and one of those is not reliable."""
    found = {name: _estimate(name, result) for name, result in evidence.items()}
    models = sorted(filter(None, found.values()), key=lambda x: -x.estimate)
    if len(models) < 2 or not any(x.runs for x in models):
        return None
    first, second, *_ = models
    in_doubt = first.lowest <= max(max(x.highest, x.estimate) for x in models[1:])
    left_out = tuple(name for name in found if found[name] is None)
    return EstimatedLead(first.estimate - second.estimate, in_doubt, tuple(models), left_out)


def _estimate(name: str, result: Evidence) -> Estimate | None:
    if result.reliable:
        value, margin = float(result.log_evidence), 2 * float(result.error)
        return Estimate(name, value, value - margin, value + margin, 0)
    runs = [float(run) for run in result.replicates if np.isfinite(run)]
    if len(runs) < 2:
        return None
    # One wild run cannot move the median, and no estimate may lie below what is certain.
    estimate = float(max(np.median(runs), result.lower_bound))
    return Estimate(name, estimate, min(runs), max(runs), len(runs))

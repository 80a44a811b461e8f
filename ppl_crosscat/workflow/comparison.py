"""Ranking hypotheses by marginal likelihood."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_crosscat.data.parsing.records import Source
from ppl_crosscat.data.read import TableLike
from ppl_crosscat.data.sorts import Sorts, read_sorts
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.evidence import Evidence
from ppl_crosscat.runner.executors import Executor, run_all
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.collapsed.sampler import require_collapsible
from ppl_crosscat.workflow.candidates import Models, line_up, require_same_data, share_given
from ppl_crosscat.workflow.evidence import EvidenceOptions, evidence_of
from ppl_crosscat.workflow.hypotheses import Hypothesis, explained_by, read_data
from ppl_crosscat.workflow.people.accounts import Accounts
from ppl_crosscat.workflow.people.evidence import SortsEvidence, evidence_of_sorts
from ppl_crosscat.workflow.uncertified import EstimatedLead, estimated_lead

_NAMED = 3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Named results of `evidence`, which must all describe the same data."""

    evidence: Mapping[str, Evidence]

    def __post_init__(self) -> None:
        if not self.evidence:
            raise InputError("A comparison needs at least one model.")
        if not all(isinstance(result, Evidence) for result in self.evidence.values()):
            raise InputError("A Comparison is made from results of evidence(); or use compare().")
        first = next(iter(self.evidence))
        for name, result in self.evidence.items():
            difference = self.table.difference(result.fit.table)
            if difference:
                raise InputError(
                    f"{first} and {name} do not describe the same cells ({difference}), so their "
                    "evidence cannot be compared."
                )
        results = self.evidence.items()
        people = [x.people if isinstance(x, SortsEvidence) else None for _, x in results]
        if any(each != people[0] for each in people):
            raise InputError("These are not evidences of the same sorts, so cannot be compared.")
        if not self.of_sorts:
            require_same_data({n: explained_by(x.fit.read_model, x.given) for n, x in results})

    @property
    def of_sorts(self) -> bool:
        """Whether it is people's sorts that the models explain, given the table."""
        return isinstance(next(iter(self.evidence.values())), SortsEvidence)

    @property
    def table(self) -> Table | Trials:
        return next(iter(self.evidence.values())).fit.table

    def ranking(self) -> pd.DataFrame:
        """One row a model, highest first. What rests on an unreliable estimate is NaN.

        Bayes factors are against the first row, and probabilities assume equal prior odds.
        """
        columns = ["log_evidence", "error", "method", "reliable", "lower_bound", "note"]
        rows = {name: [getattr(e, c) for c in columns] for name, e in self.evidence.items()}
        frame = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("model")
        frame = frame.sort_values("log_evidence", ascending=False, kind="stable")
        top = frame.iloc[0]
        known = frame["reliable"] & top["reliable"]
        errors = np.hypot(frame["error"], top["error"]) * (frame.index != top.name)
        return frame.assign(
            log_bayes_factor=(frame["log_evidence"] - top["log_evidence"]).where(known),
            bayes_factor_error=errors.where(known),
            probability=softmax(frame["log_evidence"])
            if known.all() and top["log_evidence"] > -np.inf
            else np.nan,
        )

    @property
    def uncertified(self) -> EstimatedLead | None:
        """Where an evidence is not reliable, the lead that its independent runs suggest."""
        return estimated_lead(self.evidence)

    @property
    def verdict(self) -> str:
        """What the figures establish, in words."""
        peeking = {name: result.priors_from_cells for name, result in self.evidence.items()}
        estimated = lead.in_words() if (lead := self.uncertified) else ""
        return " ".join(filter(None, [self._outcome(), estimated, who_is_flattered(peeking)]))

    def _outcome(self) -> str:
        top, *rest = self.ranking().itertuples()
        if not rest:
            return f"{top.Index} is the only model."
        doubtful = [str(row.Index) for row in rest if not row.reliable]
        if doubtful:
            return (
                f"No winner is established: the evidence for {', '.join(doubtful)} is only "
                "bounded from below, and could be higher than any other."
            )
        if not top.reliable:
            margin = top.log_evidence - max(row.log_evidence + 2 * row.error for row in rest)
            if margin <= 0:
                return f"No winner is established: the evidence for {top.Index} is only a bound."
            return (
                f"{top.Index} leads by at least {margin:.1f} nats. Its evidence is only bounded "
                "from below, so the Bayes factor itself is not known."
            )
        second = rest[0]
        if second.log_evidence == -np.inf:
            alone = f"Only {top.Index} gives" if top.log_evidence > -np.inf else "No model gives"
            return f"{alone} the data any probability."
        if -second.log_bayes_factor <= max(2 * second.bayes_factor_error, 1e-9):
            return f"{top.Index} and {second.Index} are level, within the error of the figures."
        error = f" ± {second.bayes_factor_error:.2f}" if second.bayes_factor_error else ""
        return f"{top.Index} leads {second.Index} by {-second.log_bayes_factor:.2f}{error} nats."

    def _repr_html_(self) -> str:
        return as_html(self.ranking().drop(columns=["lower_bound", "note"]), self.verdict)

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.evidence)}. {self.verdict}>"


def who_is_flattered(peeking: Mapping[str, Sequence[str]]) -> str:
    """From the features whose prior each model takes from the cells, who is favoured by that."""
    common = set.intersection(*map(set, peeking.values()))
    own = {name: [x for x in features if x not in common] for name, features in peeking.items()}
    sentences = []
    for name, features in own.items():
        if features:
            shown = ", ".join(map(repr, features[:_NAMED]))
            more = f" and {len(features) - _NAMED:,} more" if len(features) > _NAMED else ""
            rival = next(other for other in own if features[0] not in own[other])
            sentences.append(
                f"{name} takes its prior for {shown}{more} from the cells and {rival} does not, "
                f"which flatters {name}."
            )
    if sentences:
        sentences.append("Cross-validation is free of that.")
    return " ".join(sentences)


def compare(
    table: "TableLike | Trials",
    models: Models | Accounts,
    arguments: Mapping[str, Any] | None = None,
    *,
    given: Sequence[str] = (),
    sorts: "Source | Sorts | None" = None,
    executor: Executor | None = None,
    **options: Any,
) -> Comparison:
    """Rank hypotheses by their evidence on one table.

    `models` is a list, or a dict from names to models. Each of `arguments` reaches every model
    that takes it, and each site that is `given` every model that observes it. An `executor` gets
    a job for each model. The `options` are those of `evidence`.

    With people's `sorts`, the evidence is of those, given the table. Procedures and finished fits
    can then take part, and the arguments `noise` and `pile_alpha` are the noise model's.
    """
    if sorts is not None:
        if given or not isinstance(data := read_data(table), Table):
            raise InputError("sorts go with a table, and not with trials or with given.")
        run = with_evidence_options(partial(_of_sorts, executor=executor), **options)
        return Comparison(run(data, read_sorts(sorts), models, arguments or {}))
    hypotheses = line_up(comparable_data(table), cast(Models, models), arguments)
    own, run = share_given(hypotheses, given), with_evidence_options(evidence_job, **options)
    jobs = (partial(run, hypotheses[name], own[name]) for name in hypotheses)
    return Comparison(dict(zip(hypotheses, run_all(jobs, executor), strict=True)))


def _of_sorts(*given: Any, asked: EvidenceOptions, **options: Any) -> Mapping[str, Evidence]:
    table, sorts, models, arguments = given
    return evidence_of_sorts(table, sorts, models, arguments, asked, options)


def comparable_data(source: "TableLike | Trials") -> Table | Trials:
    if isinstance(data := read_data(source), Table):
        require_collapsible(data, "The evidence")
    return data


def with_evidence_options(job: Callable, progress: bool | None = None, **options: Any) -> Callable:
    if unknown := set(options) - {each.name for each in fields(EvidenceOptions)}:
        raise InputError(f"There is no option {min(unknown)!r}. A model's go in arguments.")
    return partial(job, asked=EvidenceOptions(**options), progress=progress)


def evidence_job(
    hypothesis: Hypothesis, given: tuple[str, ...], asked: EvidenceOptions, progress: bool | None
) -> Evidence:
    return evidence_of(hypothesis, given, asked, RunOptions(progress))

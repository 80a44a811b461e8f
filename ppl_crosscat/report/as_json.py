"""Results as strict JSON: no NaN and no infinity."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.report.stability import findings_to_report, lacks_convergence
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.runner.settings import plain
from ppl_crosscat.tables.questions.spread import error_between_chains
from ppl_crosscat.tables.questions.stability import StableFindings
from ppl_crosscat.tables.result import TableFit

if TYPE_CHECKING:  # a command imports only its own workflow
    from ppl_crosscat.workflow.checking import Check
    from ppl_crosscat.workflow.comparison import Comparison
    from ppl_crosscat.workflow.cross_validation import CrossValidation
    from ppl_crosscat.workflow.experiments import Experiment
    from ppl_crosscat.workflow.generalizing import Generalization
    from ppl_crosscat.workflow.people.agreement import Agreement
    from ppl_crosscat.workflow.simulation import Simulation
    from ppl_crosscat.workflow.sweeps import Sweep

_MAX_SAME_CATEGORY, _MAX_TOP_SORTS = 500, 10_000  # objects


def fit_json(fit: TableFit | TrialsFit) -> str:
    common = {
        "learned": _records(fit.learned().reset_index()),
        "diagnostics": _diagnostics(fit),
        "seconds": fit.seconds,
        **_provenance(fit),
    }
    if isinstance(fit, TrialsFit):
        own = {"participants": _records(fit.traits().reset_index()), "divergences": fit.divergences}
        return json.dumps({**own, "remarks": fit.table.remarks, **common}, allow_nan=False)
    content = {
        "objects": fit.table.objects,
        "features": fit.table.features,
        "best": asdict(fit.best),
        "n_systems": {str(n): p for n, p in fit.n_systems().items()},
        "same_system": fit.same_system().to_numpy().tolist(),
        "log_evidence": fit.log_evidence,
        "path": fit.settings.path,
        "stable": [_findings(found) for found in findings_to_report(fit)],
        **common,
    }
    if len(fit.table.objects) <= _MAX_TOP_SORTS:
        content["top_sorts"] = [sort._asdict() for sort in fit.top_sorts()]
    if len(fit.table.objects) <= _MAX_SAME_CATEGORY:
        content["same_category"] = fit.same_category().to_numpy().tolist()
    content["errors"] = _errors(fit, content) if lacks_convergence(fit) else None
    return json.dumps(content, allow_nan=False)


def _errors(fit: TableFit, shown: dict[str, Any]) -> dict[str, Any]:
    """Of the probabilities that are shown, and in their shapes."""
    error = partial(error_between_chains, fit)
    found: dict[str, Any] = {"n_systems": {str(n): x for n, x in error(TableFit.n_systems).items()}}
    for question in (TableFit.same_system, TableFit.same_category):
        if question.__name__ in shown:
            found[question.__name__] = error(question).to_numpy().tolist()
    if "top_sorts" in shown:
        found["top_sorts"] = error(_ranked_sorts).tolist()[: len(shown["top_sorts"])]
    return found


def _ranked_sorts(fit: TableFit) -> pd.Series:
    sorts, probability = fit.sorts()
    found = pd.Series(probability, [sort.tobytes() for sort in sorts])
    return found.sort_values(ascending=False, kind="stable")


def _findings(found: StableFindings) -> dict[str, Any]:
    risks = {"risk": found.risk, "risk_bound": found.risk_bound}
    return {**vars(found), "pairs": _records(found.pairs.reset_index()), **risks}


def diagnostics_json(fit: Fit) -> str:
    return json.dumps({**_diagnostics(fit), **_provenance(fit)}, allow_nan=False)


def comparison_json(comparison: Comparison, held_out: CrossValidation | None) -> str:
    models = _records(comparison.ranking().reset_index())
    for model in models:
        result = comparison.evidence[model["model"]]
        model["given"], model["priors_from_cells"] = result.given, result.priors_from_cells
        model["replicates"] = [_finite(value) for value in result.replicates]
        model["seconds"], model["settings"] = result.seconds, asdict(result.fit.settings)
        if comparison.of_sorts and result.by_participant is not None:
            model["by_participant"] = _records(result.by_participant.reset_index())
    content = {"models": models, "verdict": comparison.verdict, "table": _about(comparison.table)}
    content["uncertified"] = None
    if (lead := comparison.uncertified) is not None:
        content["uncertified"] = {**lead._asdict(), "models": [x._asdict() for x in lead.models]}
    if held_out is not None:
        content["cross_validation"] = _records(held_out.ranking().reset_index())
    return json.dumps(content, allow_nan=False)


def sweep_json(sweep: Sweep) -> str:
    content = {"parameters": sweep.parameters, "baseline": sweep.baseline, "remark": sweep.remark}
    results = {"results": _records(sweep.results), "table": _about(sweep.table)}
    return json.dumps({**content, **results}, allow_nan=False)


def agreement_json(result: Agreement) -> str:
    differences = _records(result.differences.reset_index())
    content = {
        "correlations": _records(result.correlations.reset_index()),
        "ceilings": _records(result.ceilings.reset_index(names="measure")),
        "differences": [
            {**row, "pairs": result.different_pairs[row["model"]]} for row in differences
        ],
        "items": {
            kind: [
                {"item": item, "values": row}
                for item, row in zip(frame.index.tolist(), _records(frame), strict=True)
            ]
            for kind, frame in result.items.items()
        },
        "notes": result.notes,
        "settings": {name: asdict(fit.settings) for name, fit in result.fits.items()},
        "table": _about(result.table),
    }
    return json.dumps(content, allow_nan=False)


def check_json(check: Check) -> str:
    findings = [finding._asdict() for finding in check.findings]
    content = {"model": check.model, "passed": check.passed, "findings": findings}
    return json.dumps({**content, "path": check.path, "table": _about(check.table)})


def simulation_json(simulation: Simulation) -> str:
    content = {
        "model": simulation.model,
        "kind": simulation.kind,
        "converged": simulation.converged,
        "objects": simulation.table.objects,
        "features": simulation.table.features,
        "tables": simulation.cells.tolist(),
        "checks": _records(simulation.checks.reset_index()),
        "table": _about(simulation.table),
    }
    return json.dumps(content, allow_nan=False)


def generalization_json(result: Generalization) -> str:
    arrays = {name: getattr(result, name).tolist() for name in ("probability", "at")}
    return json.dumps({**arrays, "learner": result.learner, "settings": plain(result.settings)})


def experiment_json(experiment: Experiment) -> str:
    trials, truth = experiment
    content = {"trials": _records(trials.to_frame()), "truth": _records(truth.reset_index())}
    return json.dumps({**content, "table": _about(trials)}, allow_nan=False)


def table_json(table: Table) -> str:
    content = {"objects": table.objects, "features": table.features, "table": _about(table)}
    return json.dumps(content)


def answers_json(fit: TableFit, found: dict[str, Any]) -> str:
    content = {
        name: _records(x.reset_index()) if isinstance(x, pd.DataFrame) else x
        for name, x in found.items()
    }
    verdict = {"converged": fit.diagnostics.converged, "verdict": fit.diagnostics.verdict}
    return json.dumps({**content, **verdict, "table": _about(fit.table)}, allow_nan=False)


def _about(table: Table | Trials | None) -> dict[str, Any] | None:
    if table is None:
        return None
    about = {"name": table.name, "note": table.note, "remarks": table.remarks}
    if isinstance(table, Trials):
        return about
    types = {name: column.kind for name, column in table.columns.items()}
    return {**about, "types": types, "left_out": table.left_out}


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{key: _finite(value) for key, value in row.items()} for row in frame.to_dict("records")]


def _provenance(fit: Fit) -> dict[str, Any]:
    found: dict[str, Any] = {"table": _about(fit.table), "settings": asdict(fit.settings)}
    if isinstance(fit, TableFit):
        found["truncation"] = {"error": fit.truncation.error, **asdict(fit.truncation)}
    return found


def _diagnostics(fit: Fit) -> dict[str, Any]:
    diagnostics = fit.diagnostics
    quantities = _records(diagnostics.quantities.reset_index(names="name"))
    figures = {name: value for name, value in vars(diagnostics).items() if name != "traces"}
    ending = {"stopped": fit.settings.stopped, "in_separate_modes": fit.in_separate_modes}
    return {**figures, "quantities": quantities, **ending}


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""A fit as strict JSON: no NaN and no infinity."""

import json
import math
from dataclasses import asdict
from typing import Any

from ppl_crosscat.analysis.result import Fit

_MAX_SAME_CATEGORY = 500


def fit_json(fit: Fit) -> str:
    content = {
        "objects": fit.table.objects,
        "features": fit.table.features,
        "best": asdict(fit.best),
        "n_systems": {str(n): p for n, p in fit.n_systems().items()},
        "same_system": fit.same_system().to_numpy().tolist(),
        "top_sorts": [sort._asdict() for sort in fit.top_sorts()],
        "log_evidence": fit.log_evidence,
        "diagnostics": _diagnostics(fit),
        "seconds": fit.seconds,
        **_provenance(fit),
    }
    if len(fit.table.objects) <= _MAX_SAME_CATEGORY:
        content["same_category"] = fit.same_category().to_numpy().tolist()
    return json.dumps(content, allow_nan=False)


def diagnostics_json(fit: Fit) -> str:
    return json.dumps({**_diagnostics(fit), **_provenance(fit)}, allow_nan=False)


def _provenance(fit: Fit) -> dict[str, Any]:
    return {
        "table": {"name": fit.table.name, "note": fit.table.note},
        "settings": asdict(fit.settings),
        "truncation": {"error": fit.truncation.error, **asdict(fit.truncation)},
    }


def _diagnostics(fit: Fit) -> dict[str, Any]:
    diagnostics = fit.diagnostics
    rows = diagnostics.quantities.reset_index(names="name").to_dict("records")
    quantities = [{key: _finite(value) for key, value in row.items()} for row in rows]
    return {**vars(diagnostics), "quantities": quantities, "stopped": fit.settings.stopped}


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value

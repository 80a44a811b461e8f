"""The missing cells of a general program's table, from tables drawn from its posterior."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_crosscat.data.columns import MAX_LEVELS
from ppl_crosscat.errors import checked_seed, whole_number
from ppl_crosscat.general.predicting import new_tables, require_cells
from ppl_crosscat.general.result import GeneralFit
from ppl_crosscat.runner.memory import require_memory
from ppl_crosscat.tables.questions.average import Average
from ppl_crosscat.tables.questions.cells import cell_index, gaps_of, impute, shown
from ppl_crosscat.tables.questions.predictive import check_fit
from ppl_crosscat.tables.questions.reasons import reasons

_WORK = 5e7  # cells that are drawn
_LEAST, _MOST = 400, 20_000  # tables


@impute.register
def _impute(
    fit: GeneralFit,
    objects: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    check_fit(fit, depth=4)
    checked_seed(seed)
    table, sampler = fit.table, fit.verified().code
    rows, columns = gaps_of(table, objects, features)
    wanted = np.zeros(table.shape, bool)
    wanted[rows, columns] = True
    require_cells(sampler.model, wanted)
    usual = int(np.clip(_WORK / table.values.size, _LEAST, _MOST))
    n_chains, n_draws = fit.run.draws.log_joint.shape
    each = 2 * -(-(usual if draws is None else whole_number("draws", draws, 1)) // (2 * n_chains))
    require_memory(
        24 * n_chains * each * len(rows),
        f"An answer for {len(rows):,} cells",
        "Ask about fewer at a time.",
    )
    some = fit.run.draws[:, np.arange(each) * n_draws // each].flat()
    cells = np.concatenate([x[:, rows, columns] for x in new_tables(sampler, some, 0, "gaps")])
    discrete = {j for block in sampler.model.blocks if block.discrete for j in block.columns}
    listed = np.array(
        [
            j in discrete and 0 < len(x.levels) <= MAX_LEVELS
            for j, x in enumerate(table.columns.values())
        ]
    )
    answers, values = [], np.zeros(len(rows))
    for i, (own, j) in enumerate(zip(cells.T, columns, strict=True)):
        column, answer = (
            table.columns[table.features[j]],
            dict.fromkeys(["probability", "error", "low", "high"], np.nan),
        )
        chances = {}
        if listed[j]:
            outcomes = np.union1d(column.levels, own)
            hits = (own[:, None] == outcomes).reshape(2 * n_chains, each // 2, -1).mean(1)
            average = Average(2 * n_chains, len(outcomes), mixed=fit.diagnostics.converged)
            for batch, shares in enumerate(hits):
                average.add(batch, shares)
            mean, error = average.mean()
            values[i], best = outcomes[mean.argmax()], mean.argmax()
            answer |= {"probability": mean[best], "error": error[best]}
            chances = {shown(column, x): p for x, p in zip(outcomes, mean.tolist(), strict=True)}
        else:
            values[i], low, high = np.quantile(own, [0.5, 0.05, 0.95], method="inverted_cdf")
            answer |= {"low": low, "high": high}
        answers.append({"value": shown(column, values[i]), **answer, "chances": chances})
    frame = pd.DataFrame(
        answers, columns=["value", "probability", "error", "low", "high", "chances"]
    )
    slots = fit.best_draw.categories[fit.best_draw.systems[columns], rows]
    why = reasons(fit, listed, columns, slots, values)
    frame = (
        frame.astype({"value": object})
        .drop(columns="chances")
        .join(why)
        .assign(chances=frame["chances"])
    )
    return frame.set_axis(cell_index(table, rows, columns))

"""The chains' traces and ranks."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ppl_crosscat.errors import InputError
from ppl_crosscat.report.wording import literal, plot_title
from ppl_crosscat.runner.result import Fit

_ROWS, _BINS = 5, 10


def plot_traces(fit: Fit) -> Figure:
    """The log joint and the quantities that mix worst. Chains that agree have flat ranks."""
    diagnostics = fit.diagnostics
    if not diagnostics.traces:
        raise InputError(f"There are no traces to plot. {diagnostics.verdict}")
    worst = diagnostics.worst_first()
    is_pair = worst.index.str.startswith("same_")
    names = sorted(
        [*worst.index[~is_pair][: _ROWS - 1], *worst.index[is_pair][:1]], key="log_joint".__ne__
    )
    figure, panels = plt.subplots(
        len(names),
        2,
        figsize=(10, 0.9 + 1.6 * len(names)),
        layout="constrained",
        squeeze=False,
        width_ratios=(2, 1),
        sharex="col",
    )
    for name, (left, right) in zip(names, panels, strict=True):
        trace, row = diagnostics.traces[name], worst.loc[name]
        # Ties are broken at random, or a count's ranks would never be flat.
        order = np.lexsort((np.random.default_rng(0).random(trace.size), trace.ravel()))
        ranks = (np.argsort(order).reshape(trace.shape) + 0.5) / trace.size
        for chain, (values, own) in enumerate(zip(trace, ranks, strict=True)):
            left.plot(values, linewidth=0.6, alpha=0.7, label=f"chain {chain}")
            right.hist(own, _BINS, range=(0, 1), density=True, histtype="step", linewidth=1.3)
        right.axhline(1, color="grey", linestyle=":")
        left.set_title(literal(name[:80]), fontsize="medium", loc="left")
        figures = f"R-hat {row.r_hat:.3f}, ESS {row.ess:,.0f}" + (
            ": fails" if not row.passed else ""
        )
        right.set_title(figures, fontsize="medium", color="black" if row.passed else "C3")
    left.set_xlabel("draw")
    right.set_xlabel("rank among all the chains' draws")
    handles, labels = left.get_legend_handles_labels()
    figure.legend(handles[:8], labels[:8], loc="outside lower center", ncols=8, frameon=False)
    data = "" if fit.table is None else f" on {plot_title(fit.table)}"
    figure.suptitle(f"{literal(fit.settings.model)}{data}")
    return figure

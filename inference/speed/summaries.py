"""Markdown tables of the runs of real_tables.py."""

import pandas as pd

from .sides import LACE

TIMES = ["Table", "Side", "Cache", "CPU s", "Wall s", "CPU / Lace's"]


def median(runs, column, digits=1, unit=1):
    """It is only a lower bound if half of the runs were cut short."""
    runs = runs[runs["outcome"] != "failed"]
    if runs.empty or pd.isna(unit):
        return ""
    bound = "> " if (runs["outcome"] == "capped").mean() >= 0.5 else ""
    return f"{bound}{runs[column].median() / unit:,.{digits}f}"


def count(passed, runs):
    """Out of all the seeds, including those that gave no answer."""
    others = runs["outcome"].value_counts().drop("finished", errors="ignore")
    return ", ".join([f"{passed} of {len(runs)}", *(f"{n} {why}" for why, n in others.items())])


def answers(runs):
    """What the finished runs found, by seed."""
    finished = runs[runs["outcome"] == "finished"]
    return pd.DataFrame(list(finished.get("answer", [])), finished["seed"])


def fit_cells(runs, _):
    found = answers(runs)
    if "converged" not in found:
        return {"Converged": "" if len(found) == len(runs) else count(0, runs), "Sweeps": ""}
    return {
        "Converged": count(found["converged"].sum(), runs),
        "Sweeps": f"{found['sweeps'].median():,.0f}",
    }


def compare_cells(runs, _):
    """The range of the reliable estimates or, if there are none, of the lower bounds."""
    cells = {}
    for model, results in answers(runs).sort_index(axis=1).items():
        found = pd.DataFrame(results.tolist())
        reliable = found[found["reliable"]]
        values = (found if reliable.empty else reliable)["log_evidence"].astype(float)
        span = f"{values.min():.1f} to {values.max():.1f}"
        cells[f"`{model}` reliable"] = count(len(reliable), runs)
        cells[f"`{model}` log evidence"] = (
            f"at least {span}" if reliable.empty else f"{span}, ± {reliable['error'].median():.2f}"
        )
    return cells or {"`crosscat` reliable": count(0, runs)}


def held_out_cells(runs, lace):
    """Mean losses. Sides share each seed's hidden cells, so the differences are paired."""
    cells, found, theirs = fit_cells(runs, lace), answers(runs), answers(lace)
    for kind in found.columns.intersection(["labels", "numbers"]):
        cells[f"Loss on {kind}"] = f"{found[kind].mean():.3f}"
        if kind in theirs and runs["side"].iloc[0] != LACE:
            gap = (found[kind] - theirs[kind]).dropna()
            error = f" ± {gap.sem():.3f}" if len(gap) > 1 else ""
            cells[f"On {kind}, less Lace's"] = f"{gap.mean():+.3f}{error}" if len(gap) else ""
    return cells


CELLS = {"fit": fit_cells, "compare": compare_cells, "held_out": held_out_cells}


def rows(records, command):
    for table, runs in records.groupby("table", sort=False):
        like = "fit" if command == "compare" else command
        lace = runs[(runs["side"] == LACE) & (runs["command"] == like)]
        unit = lace.loc[lace["outcome"] == "finished", "cpu"].median()
        for (side, cache), own in runs[runs["command"] == command].groupby(["side", "cache"]):
            times = median(own, "cpu"), median(own, "wall"), median(own, "cpu", 2, unit)
            cells = dict(zip(TIMES, (f"`{table}`", side, cache, *times), strict=True))
            yield cells | CELLS[command](own, lace)


def report(records):
    """One table for each command, of medians over seeds."""
    records = pd.DataFrame(records)
    for command in CELLS:
        cells = pd.DataFrame(rows(records, command)).fillna("")
        if len(cells):
            print(f"\n## {command}\n")
            for line in (cells.columns, ["---"] * cells.shape[1], *cells.to_numpy()):
                print(f"| {' | '.join(line)} |")

"""What the parts of the study share."""

import os
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd

ACCOUNTS = ["crosscat", "single_system", "subset_attention", "subset_search", "recategorization"]


class Claim(NamedTuple):
    subject: str
    paper: str
    ours: str
    agrees: bool | None  # None where it cannot be tested
    cause: str = ""  # of a disagreement


def section(title, note, claims):
    verdicts = {True: "yes", False: "**no**", None: "not testable"}
    rows = [
        (*claim[:3], verdicts[claim.agrees if claim.agrees is None else bool(claim.agrees)])
        for claim in claims
    ]
    causes = [f"- **{c.subject}.** {c.cause}" for c in claims if c.cause and not c.agrees]
    table = markdown(["Claim", "Paper", "Ours", "Agrees"], rows)
    return "\n\n".join(filter(None, [f"## {title}", note, table, "\n".join(causes)]))


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def public(name):
    if "PPL_CROSSCAT_DATA" not in os.environ:
        raise SystemExit("Set PPL_CROSSCAT_DATA to the folder of public data (docs/tables.md).")
    return Path(os.environ["PPL_CROSSCAT_DATA"]) / name


def public_frame(name):
    return pd.read_csv(public(name), index_col=0)


def save(figure, path):
    figure.savefig(path, dpi=150)
    plt.close(figure)


def doubt(fit):
    return "" if fit.diagnostics.converged else " (not converged)"

"""What the studies share."""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import matplotlib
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


def run(parts, description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path, help="a folder for the figures and claims.md")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    matplotlib.use("Agg")
    options.out.mkdir(parents=True, exist_ok=True)
    sections = []
    for name in options.parts or parts:
        for section in parts[name](options.out):
            print(section, end="\n\n", flush=True)
            sections.append(section)
            (options.out / "claims.md").write_text("\n\n".join(sections) + "\n", "utf-8")

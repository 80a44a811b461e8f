"""Regenerate the model results of Shafto et al. (2011), as figures and a table of claims.

    python inference/cross_categorization/run.py OUT [PART ...]

The parts animals, instruments and people read public data from PPL_CROSSCAT_DATA.
"""

import argparse
from pathlib import Path

import bugs
import domains
import extensions
import matplotlib
import people

PARTS = {
    "bugs": bugs.study,
    "dimensions": extensions.dimensions,
    "limits": extensions.limits,
    "animals": domains.animals,
    "instruments": domains.instruments,
    "people": people.study,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path, help="a folder for the figures and claims.md")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    matplotlib.use("Agg")
    options.out.mkdir(parents=True, exist_ok=True)
    sections = []
    for name in options.parts or PARTS:
        for section in PARTS[name](options.out):
            print(section, end="\n\n", flush=True)
            sections.append(section)
            (options.out / "claims.md").write_text("\n\n".join(sections) + "\n", "utf-8")


if __name__ == "__main__":
    main()

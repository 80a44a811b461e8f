"""What users wait for: the default commands on real tables, as whole processes, beside Lace.

    PPL_CROSSCAT_DATA=FOLDER python inference/real_tables.py [TABLE...] [--lace-python PATH]

Commands
    fit       `ppl-crosscat fit TABLE`. Lace runs 8 states for 1,000 iterations of `sams`, on a file
              of the cells and types that we read.
    compare   `ppl-crosscat compare TABLE crosscat single_system`, set against the same Lace run.
    held_out  Either side's fit, saved, with a tenth of the cells hidden. A second process fills
              them, off the clock, and they are scored as in imputation.py.

Caches of compiled code
    empty     A new folder.
    others    What the same command left on the other tables of this run, with seed 0.
    repeat    What the very same command left.

The runs that warm a cache start from an empty one, and are reported as such. Each run is added to
--results as a line of JSON, and the same command goes on from there. Runs that failed, or that met
a lower cap, are made again. Warmed caches lie beside that file until you delete them.

A side that is given no Python is installed into a temporary environment, except this checkout.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from speed.held_out import hide, losses
from speed.sides import LACE, baseline_sides, checkout_sides, install_lace, lace_side
from speed.summaries import report

import ppl_crosscat as cc

# A file in the folder of public data, or a built-in name.
TABLES = {
    "bugs_3_2": "bugs_3_2",
    "animals": "animals",
    "zoo": "zoo/zoo.csv",
    "penguins": "penguins/penguins.csv",
    "votes": "house_votes84/votes.csv",
    "kemp": "kemp_animals/animals.csv",
    "instruments": "leuven/instruments_exemplar_features.csv",
    "instruments_category": "leuven/instruments_category_features.csv",
    "animals_category": "leuven/animals_category_features.csv",
    "satellites": "satellites/satellites.csv",
    "nltcs": "nltcs/train.csv",
    "plants": "plants/train.csv",
    "kinship": "kinship/features.csv",
    "animals_exemplar": "leuven/animals_exemplar_features.csv",
}
READING = {"instruments": {"threshold": 2}}
# Nothing is tuned on these, so they run only when they are named.
KEPT_ASIDE = ("kinship", "animals_exemplar")
# Chains cannot converge on these, so they are judged by prediction too.
UNCONVERGING = ("satellites", "animals_category", "animals_exemplar")
COMMANDS = ("fit", "compare", "held_out")
CACHES = ("empty", "others", "repeat")
MODELS = ("crosscat", "single_system")
HIDDEN = 0.1


class Run(NamedTuple):
    side: str
    command: str
    table: str
    seed: int
    cache: str


def source(name):
    file = TABLES[name]
    return Path(os.environ["PPL_CROSSCAT_DATA"], file) if file.endswith(".csv") else file


def stated_type(column):
    """So that hiding cells changes no type, and shortens no scale."""
    if column.kind == "ordinal":
        return f"{column.levels[0]:g}..{column.levels[-1]:g}"
    return column.kind


def arguments(run, table, hidden, folder):
    """The words of a run's command. Writes the file of coded cells, if it needs one."""
    seed, file = ["--seed", run.seed], folder / "cells.csv"
    if run.side != LACE and hidden is None:
        words = [run.command, source(run.table), *(MODELS if run.command == "compare" else ())]
        for option, value in READING.get(run.table, {}).items():
            words += ["--read", f"{option}={value}"]
        return [*words, *seed, "--json"]
    cells = table.to_frame() if hidden is None else table.to_frame().mask(hidden)
    cells.to_csv(file, index_label="name")
    words = ["fit", file, *seed, *([] if hidden is None else ["--out", folder / "fit.nc"])]
    if run.side == LACE:
        return [*words, "--numbers", *table.of_kind("number")]
    types = [f"--type={name}={stated_type(column)}" for name, column in table.columns.items()]
    return [*words, *types, "--json"]


def sweeps(settings):
    return settings["warmup"] + settings["draws"] * settings["thin"] if settings["moves"] else 0


def answer(command, printed):
    """What is kept of a command's JSON."""
    if command == "compare":
        kept = "log_evidence", "error", "reliable", "method", "note"
        return {
            model["model"]: {key: model[key] for key in kept}
            | {"sweeps": sweeps(model["settings"])}
            for model in printed["models"]
        }
    kept = {key: printed["diagnostics"][key] for key in ("converged", "stopped")}
    return kept | {"sweeps": sweeps(printed["settings"]), "chains": printed["settings"]["chains"]}


def measure(side, run, cache, cap):
    """The record of one run."""
    table = cc.read_table(source(run.table), **READING.get(run.table, {}))
    hidden = hide(table, run.seed, HIDDEN) if run.command == "held_out" else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timing = side.run(arguments(run, table, hidden, folder), cache, cap)
        record = {"outcome": timing.outcome, "cpu": timing.cpu, "wall": timing.wall, "cap": cap}
        if timing.outcome != "finished":
            return record | {"stderr": timing.stderr[-1000:]}
        found = {}
        if side.name != LACE:
            printed = json.loads(timing.stdout)
            found = answer(run.command, printed)
            record["verdict"] = printed.get("diagnostics", printed)["verdict"]
        if hidden is not None:
            cells, filled = [folder / "cells.csv"] if side.name == LACE else [], folder / "all.csv"
            words = ["impute", folder / "fit.nc", *cells, "--filled", filled]
            filling = side.run(words, folder / "cache")
            if filling.outcome != "finished":
                return record | {"outcome": "failed", "stderr": filling.stderr[-1000:]}
            record["filling_cpu"] = filling.cpu
            own = losses(table, hidden, pd.read_csv(filled, index_col=0))
            found |= own.groupby("kind").mean().to_dict()
        return record | {"answer": found}


def read_records(file):
    """The last record of each run."""
    records = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return {Run(*(record[key] for key in Run._fields)): record for record in records}


class Benchmark:
    """Makes the runs that its file lacks, and those that warm their caches."""

    def __init__(self, file, tables, cap):
        self.file, self.tables, self.cap = file, tables, cap
        self.done = {
            run
            for run, record in read_records(file).items()
            if record["outcome"] == "finished"
            or (record["outcome"] == "capped" and record["cap"] >= cap)
        }
        self.tried = set()

    def cache_of(self, run):
        name = re.sub(r"[^\w.]+", "_", f"{run.side} {run.command} {run.table} {run.seed}")
        return self.file.with_name(f"{self.file.name}.caches") / name

    def warmed(self, side, run):
        """The folder that a run left, having started from an empty one."""
        if run not in self.tried and not (run in self.done and self.cache_of(run).exists()):
            self.make(side, run)
        return self.cache_of(run)

    def warmers(self, run):
        if run.cache == "repeat":
            return [run._replace(cache="empty")]
        if run.cache == "others":
            command = "fit" if run.command == "held_out" else run.command
            return [Run(run.side, command, x, 0, "empty") for x in self.tables if x != run.table]
        return []

    def make(self, side, run):
        warmers = self.warmers(run)
        with tempfile.TemporaryDirectory() as cache:
            for warmer in warmers:
                shutil.copytree(self.warmed(side, warmer), cache, dirs_exist_ok=True)
            before = set(Path(cache).rglob("*"))
            record = run._asdict() | measure(side, run, cache, self.cap)
            record["newly_cached"] = len(set(Path(cache).rglob("*")) - before)
            if run.cache == "empty":
                shutil.copytree(cache, self.cache_of(run), dirs_exist_ok=True)
        line = json.dumps(record | {"warmed_on": [warmer.table for warmer in warmers]})
        with self.file.open("a") as results:
            results.write(line + "\n")
        print(line, file=sys.stderr)
        self.tried.add(run)

    def time(self, side, command, table, seed, caches):
        if side.name == LACE:
            command, caches = "fit" if command == "compare" else command, [""]
        for cache in caches:
            run = Run(side.name, command, table, seed, cache)
            if run not in self.done and run not in self.tried:
                self.make(side, run)
        if seed:  # only seed 0 warms other tables
            own = self.cache_of(Run(side.name, command, table, seed, "empty"))
            shutil.rmtree(own, ignore_errors=True)


def make_sides(options, folder):
    sides = []
    if "lace" in options.sides:
        sides.append(lace_side(options.lace_python or install_lace(folder / "lace")))
    if "checkout" in options.sides:
        # In one place for every run, as traced code is not found again if the package moves.
        copy = options.results.resolve().with_name(f"{options.results.name}.caches") / "checkout"
        shutil.rmtree(copy, ignore_errors=True)
        sides += checkout_sides(copy, options.python)
    if "baseline" in options.sides:
        sides += baseline_sides(folder / "baseline", options.baseline_python, options.baseline)
    if len({side.name for side in sides}) < len(sides):
        sys.exit("Two Pythons of one side have the same JAX. Give each its own --results.")
    return sides


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, sides = parser.add_argument, ("checkout", "baseline", "lace")
    usual = [name for name in TABLES if name not in KEPT_ASIDE]
    add("tables", nargs="*", metavar="TABLE", help=f"{usual}; and only if named, {KEPT_ASIDE}")
    add("--commands", nargs="+", choices=COMMANDS, help=f"all, with held_out on {UNCONVERGING}")
    add("--caches", nargs="+", choices=CACHES, default=["others"], help="by default others")
    add("--sides", nargs="+", choices=sides, default=sides, help="by default all")
    add("--seeds", type=int, default=5, help="how many, from 0; by default 5")
    add("--cap", type=int, default=1800, help="CPU seconds for one run; by default 1800")
    add("--python", nargs="+", default=[sys.executable], help="each runs this checkout")
    add("--baseline", default="4e405be", metavar="COMMIT", help="by default 4e405be")
    add("--baseline-python", nargs="+", help="each has the baseline's dependencies")
    add("--lace-python", help="of an environment that has pylace")
    add("--results", type=Path, default="real_tables.jsonl", help="by default real_tables.jsonl")
    add("--report", action="store_true", help="run nothing, and report what --results holds")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table is named {min(unknown)}; choose from {', '.join(TABLES)}")
    if options.report:
        return options
    options.tables = list(dict.fromkeys(options.tables)) or usual
    if min(options.seeds, options.cap) < 1:
        parser.error("--seeds and --cap must be at least 1")
    if "others" in options.caches and len(options.tables) < 2 and set(options.sides) != {"lace"}:
        parser.error("one table has no others to warm its cache; give --caches empty or repeat")
    for name in options.tables:
        if TABLES[name].endswith(".csv") and not (
            "PPL_CROSSCAT_DATA" in os.environ and source(name).exists()
        ):
            parser.error(f"PPL_CROSSCAT_DATA must name a folder that has {TABLES[name]}")
    return options


def run_all(options):
    """Sides take turns, so that a change in the machine's load falls on all of them."""
    options.results.parent.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(options.results, options.tables, options.cap)
    caches = [cache for cache in CACHES if cache in options.caches]
    with tempfile.TemporaryDirectory() as folder:
        sides = make_sides(options, Path(folder))
        for seed, table, command, side in product(
            range(options.seeds), options.tables, options.commands or COMMANDS, sides
        ):
            if options.commands or command != "held_out" or table in UNCONVERGING:
                benchmark.time(side, command, table, seed, caches)


def main():
    options = parse()
    if not options.report:
        run_all(options)
    records = read_records(options.results).values()
    shown = [x for table in options.tables or TABLES for x in records if x["table"] == table]
    if not shown:
        sys.exit(f"{options.results} has no runs of these tables.")
    report(shown)


if __name__ == "__main__":
    main()

"""The package keeps to its design, and to the names that it has documented."""

import ast
import graphlib
import json
from pathlib import Path

import pytest
from folders import TESTS

import ppl_crosscat as cc

PACKAGE = Path(cc.__file__).parent
# Each may import only from those before it.
LAYERS = [
    "data",
    "language",
    "runner",
    "tables",
    "general",
    "generalization",
    "models",
    "workflow",
    "report",
    "cli",
]
# A move now takes its library as a parameter.
WITHDRAWN = {("Target", "library")}


def imports():
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.rglob("*.py")
    }
    found = {}
    for module, file in files.items():
        nodes = [x for x in ast.walk(ast.parse(file.read_text())) if isinstance(x, ast.ImportFrom)]
        named = {y for x in nodes for a in x.names for y in (x.module, f"{x.module}.{a.name}")}
        found[module] = named & set(files)
    return found


def layer(module):
    return LAYERS.index(name) if (name := module.split(".")[1]) in LAYERS else -1


def test_imports_run_one_way():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
    assert not [(x, y) for x in graph for y in graph[x] if layer(y) > layer(x)]


@pytest.mark.parametrize("file", sorted(TESTS.glob("released/*/names.json")))
def test_every_documented_name_is_still_there(file):
    for name, members in json.loads(file.read_text()).items():
        kinds = getattr(getattr(cc, name), "__mro__", ())
        known = {x for kind in kinds for x in (*vars(kind), *vars(kind).get("__annotations__", ()))}
        assert {(name, member) for member in set(members) - known} <= WITHDRAWN


@pytest.mark.parametrize(
    ("call", "runs"),
    [
        (lambda program: cc.fit("bugs_3_2", program, method="exact"), 1),
        # The second run is on other cells, to find the priors that are taken from them.
        (lambda program: cc.evidence("bugs_3_2", program), 2),
        (lambda program: cc.compare("bugs_3_2", [program, "independent"]), 2),
    ],
    ids=["fit", "evidence", "compare"],
)
def test_a_program_is_read_once_for_a_call(call, runs):
    tables = []
    call(lambda table: tables.append(table) or cc.crosscat(table))
    assert len(tables) == runs

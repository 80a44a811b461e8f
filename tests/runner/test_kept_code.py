"""Built-in code is found on disk without being traced, and is never stale."""

import os
import subprocess
import sys
import threading
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_settings import jax_setting

from ppl_crosscat.runner import compiling
from ppl_crosscat.runner.compiling import Compiler

# A module that counts as the package's own, and reads a 1 in each way that code can.
SOURCE = """
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

CONSTANT, ARRAY, TABLE, INNER = 1, np.ones(2), {"entry": 1}, 1

class Result(NamedTuple):
    total: float
    default: int = 1

@dataclass
class Base:
    def method(self):
        return 1

class Part(Base):
    attribute = 1

    @property
    def derived(self):
        return self.attribute

def helper(value=1):
    return value

def other():
    return 2

BOUND = partial(helper, 1)

@jax.jit
def inner(x):
    return x * INNER

def work(x, scale=1):
    from ppl_crosscat.made_up.imported import LATE

    ones = CONSTANT, ARRAY[0], TABLE["entry"], Part().method(), Part().derived, helper(), BOUND()
    ones += LATE, Result(0).default
    return Result(scale * jnp.abs(inner(x)) * np.prod(ones))

def first(a, b):
    return a + 1

def second(a, b):
    return b + 1

@cache
def remembered():
    return CONSTANT

def remembering(x):
    return x * remembered()
"""


@pytest.fixture
def ours(monkeypatch, tmp_path):
    module, imported = (ModuleType(f"ppl_crosscat.made_up{end}") for end in ("", ".imported"))
    for each in (module, imported):
        monkeypatch.setitem(sys.modules, each.__name__, each)
    exec(SOURCE, vars(module))
    module.imported, imported.LATE = imported, 1
    with jax_setting("jax_compilation_cache_dir", str(tmp_path)):
        yield module


@pytest.fixture
def traced(monkeypatch):
    calls, trace = [], compiling._trace
    monkeypatch.setattr(compiling, "_trace", lambda *a, **k: calls.append(a) or trace(*a, **k))
    return calls


def call(function, *arguments, **static):
    return jax.tree.map(np.asarray, Compiler()(function, *arguments, **static))


def afresh(function, *arguments, **static):
    """As in a new process."""
    compiling._compile_built_in.cache_clear()
    return call(function, *arguments, **static)


def test_code_is_traced_once_for_each_kind_of_call(ours, traced):
    calls = [(3.0, 1), (3.0, 2), (3, 1), (np.float32(3), 1), (np.full(1, 3.0), 1)]
    for x, scale in 2 * calls:
        result = afresh(ours.work, x, scale=scale)
        assert isinstance(result, ours.Result) and result.total == 3 * scale
    assert len(traced) == len(calls)


PATCHES = {
    "constant": lambda patch, m: patch.setattr(m, "CONSTANT", 2),
    "array": lambda patch, m: patch.setattr(m, "ARRAY", np.full(2, 2.0)),
    "entry": lambda patch, m: patch.setitem(m.TABLE, "entry", 2),
    "inside jit": lambda patch, m: patch.setattr(m, "INNER", 2),
    "imported late": lambda patch, m: patch.setattr(m.imported, "LATE", 2),
    "attribute": lambda patch, m: patch.setattr(m.Part, "attribute", 2),
    "inherited method": lambda patch, m: patch.setattr(m.Base, "method", lambda _: 2),
    "default": lambda patch, m: patch.setattr(m.helper, "__defaults__", (2,)),
    "field": lambda patch, m: patch.setattr(m.Result.__new__, "__defaults__", (2,)),
    "bound": lambda patch, m: patch.setattr(m, "BOUND", m.partial(m.helper, 2)),
    "by our function": lambda patch, m: patch.setattr(m, "helper", m.other),
    "by a user's function": lambda patch, m: patch.setattr(m, "helper", lambda: 2),
    "library": lambda patch, m: patch.setattr(jnp, "abs", lambda x: 2 * x),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_takes_effect_and_leaves_nothing_behind(ours, name):
    assert call(ours.work, 3.0).total == 3
    with pytest.MonkeyPatch.context() as patch:
        PATCHES[name](patch, ours)
        assert call(ours.work, np.full(2, 3.0)).total[0] == 6
        assert call(ours.work, 3.0).total == 6
    assert call(ours.work, 3.0).total == afresh(ours.work, 3.0).total == 3
    assert afresh(ours.work, np.full(2, 3.0)).total[0] == 3


def test_what_jax_traced_during_a_patch_is_not_kept(ours):
    with pytest.MonkeyPatch.context() as patch, Compiler().running():
        patch.setattr(ours, "INNER", 2)
        assert ours.inner(np.full(1, 3.0)) == 6
    assert afresh(ours.work, np.full(1, 3.0)).total == 3


def test_a_users_patch_is_traced_every_time(ours, monkeypatch):
    monkeypatch.setattr(ours, "helper", lambda: int(os.environ["FACTOR"]))
    for factor in (2, 5):
        monkeypatch.setenv("FACTOR", str(factor))
        assert call(ours.work, 1.0).total == factor


def test_code_that_reads_a_memory_of_ours_is_traced_every_time(ours, traced):
    assert afresh(ours.remembering, 3.0) == afresh(ours.remembering, 3.0) == 3
    assert len(traced) == 2


def test_code_may_hold_a_lock_and_name_the_compiler(ours, traced):
    ours.Part.lock, ours.Part.compiler = threading.RLock(), Compiler
    assert afresh(ours.work, 3.0).total == afresh(ours.work, 3.0).total == 3
    assert len(traced) == 1


def test_functions_that_differ_only_in_the_argument_that_they_use(ours):
    assert (afresh(ours.first, 1.0, 5.0), afresh(ours.second, 1.0, 5.0)) == (2, 6)


def test_other_settings_are_traced_again(ours, traced, monkeypatch):
    afresh(ours.work, 3.0)
    with jax.threefry_partitionable(False):
        afresh(ours.work, 3.0)
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=2")
    afresh(ours.work, 3.0)
    assert len(traced) == 3


def test_an_edit_elsewhere_is_traced_again_and_not_compiled_again(ours, traced, monkeypatch):
    afresh(ours.work, 3.0)
    monkeypatch.setattr(compiling, "files_digest", lambda: "edited")
    monkeypatch.setattr("jax._src.compiler.backend_compile_and_load", pytest.fail)
    assert afresh(ours.work, 3.0).total == afresh(ours.work, 3.0).total == 3
    assert len(traced) == 2


@pytest.mark.parametrize("kind", ["source", "code"])
def test_a_damaged_entry_is_replaced_and_never_unpickled(ours, traced, tmp_path, kind):
    afresh(ours.work, 3.0)
    (entry,) = tmp_path.glob(f"{kind}-*")
    entry.write_bytes(entry.read_bytes()[:32] + b"cppl_crosscat.made_up\nopened\n)R.")
    ours.opened = lambda: pytest.fail("unpickled")
    assert afresh(ours.work, 3.0).total == afresh(ours.work, 3.0).total == 3
    assert len(traced) == 2


def test_nothing_is_kept_when_the_cache_is_off(ours, tmp_path):
    with jax_setting("jax_enable_compilation_cache", False):
        assert afresh(ours.work, 3.0).total == 3
    assert not list(tmp_path.iterdir())


FIT = """
import sys
from ppl_crosscat.cli.main import app
from ppl_crosscat.runner import compiling

def refuse(asked, **_):
    sys.exit(f"traced {asked.function}")

if sys.argv[1] == "2":
    compiling._trace = refuse
app("fit bugs_3_2 --warmup 200 --draws 50".split(), standalone_mode=False)
assert not {"arviz", "h5py", "matplotlib", "distributed"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_repeated_command_traces_nothing_and_imports_no_plots():
    def run(number):
        environment = {**os.environ, "PYTHONHASHSEED": number}
        command = [sys.executable, "-c", FIT, number]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("1") == run("2")
